//! `warden policy test`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use miette::{IntoDiagnostic, bail, ensure, miette};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use warden_config::Transport;
use warden_model::{Integrity, Label, Risk, Sensitivity, Verdict, json::Document};
use warden_policy::{Facts, Past, Standing};
use warden_provenance::{Effect, Footprint};

use super::{spell, verdict_of};
use crate::{
    catalog::Rulebook,
    commands::{exit, output::Style},
    terminal::printable,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    agent: String,
    action: String,
    #[serde(default)]
    args: Map<String, Value>,
    user: Option<String>,
    #[serde(default)]
    trust: warden_policy::Trust,
    #[serde(default)]
    anomaly: warden_policy::Severity,
    risk: Option<Risk>,
    #[serde(default)]
    integrity: Integrity,
    #[serde(default)]
    sensitivity: Sensitivity,
    #[serde(default)]
    origin: Integrity,
    drift: Option<f32>,
    #[serde(default)]
    history: BTreeMap<String, Counts>,
    #[serde(default)]
    plan: Standing,
    verdict: Verdict,
    rule: Option<String>,
    final_args: Option<Value>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Counts {
    calls: u64,
    successes: u64,
}

#[derive(Serialize)]
struct Outcome<'a> {
    name: &'a str,
    /// None if it passed.
    problem: Option<String>,
}

pub fn run(rulebook: &Rulebook, file: &Path, style: Style) -> miette::Result<()> {
    let cases: Vec<Case> = warden_config::read_cases(file)?;
    if cases.is_empty() {
        return Err(exit::invalid(miette!("{} holds no cases", file.display())));
    }
    let mut failed = 0;
    for case in &cases {
        let outcome = Outcome { name: &case.name, problem: case.check(rulebook).err().map(|it| it.to_string()) };
        failed += usize::from(outcome.problem.is_some());
        style.show(&outcome, |Outcome { name, problem }| match problem {
            None => println!("ok    {}", printable(name)),
            Some(problem) => println!("FAIL  {}: {}", printable(name), printable(problem)),
        })?;
    }
    ensure!(failed == 0, "{failed} of {} cases failed", cases.len());
    if !style.json {
        println!("All {} cases pass.", cases.len());
    }
    Ok(())
}

impl Case {
    fn check(&self, rulebook: &Rulebook) -> miette::Result<()> {
        let tier =
            |name: &str| rulebook.tiers.get(name).copied().ok_or_else(|| miette!("there is no pinned action `{name}`"));
        self.history.keys().try_for_each(|name| tier(name).map(drop))?;
        let tier = tier(&self.action)?;
        ensure!(rulebook.config.agents.contains_key(&self.agent), "there is no configured agent `{}`", self.agent);
        // A misspelt argument would leave a case passing for the wrong reason.
        if let Some(declared) = rulebook.arguments.get(&self.action).filter(|declared| !declared.is_empty())
            && let Some(stray) = self.args.keys().find(|key| !declared.contains(key))
        {
            bail!("`{}` has no argument `{stray}`, only {}", self.action, declared.join(", "));
        }

        let rules = rulebook.policies.rules(&self.action);
        let past = |action| {
            let Counts { calls, successes } = self.history.get(action).copied().unwrap_or_default();
            Past { action, calls: calls.max(successes), successes }
        };
        let history: Vec<_> = rules.recalls().map(past).collect();
        let given = Document::parse(serde_json::to_string(&self.args).into_diagnostic()?).into_diagnostic()?;
        let facts = Facts {
            agent: &self.agent,
            user: self.user.as_deref(),
            trust: self.trust,
            anomaly: self.anomaly,
            args: Some(given.root()),
            risk: self.risk.unwrap_or(tier),
            seen: Label { integrity: self.integrity, sensitivity: self.sensitivity },
            drift: self.drift,
            drift_level: self.drift.map(|score| rulebook.config.drift.level(score)),
            origin: self.origin,
            history: &history,
            plan: self.plan,
            ..Facts::default()
        };
        let amendment = rules.amend(&facts);
        let args = amendment.as_ref().map_or(&given, |amendment| &amendment.arguments);
        let Footprint { reads, writes, hosts, .. } = &self.footprint(rulebook, args, tier);
        let ruling = rules.evaluate(&Facts { args: Some(args.root()), reads, writes, hosts, ..facts });

        let (verdict, rule) = verdict_of(amendment.as_ref(), &ruling);
        let is_named =
            |wanted: &str| rule.is_some_and(|rule| rule == wanted || rule.ends_with(&format!(" ({wanted})")));
        let expected = spell(self.verdict, self.rule.as_deref());
        let reason =
            ruling.strictest().filter(|it| it.0 == verdict).map(|it| format!(": {}", it.2)).unwrap_or_default();
        ensure!(
            verdict == self.verdict && self.rule.as_deref().is_none_or(is_named),
            "expected {expected}, got {}{reason}",
            spell(verdict, rule)
        );
        let forwarded: Value = serde_json::from_str(args.root().raw()).into_diagnostic()?;
        ensure!(self.final_args.as_ref().is_none_or(|wanted| *wanted == forwarded), "its arguments became {forwarded}");
        Ok(())
    }

    /// Links are not followed, so that a case means the same on every machine.
    fn footprint(&self, rulebook: &Rulebook, args: &Document, tier: Risk) -> Footprint {
        let (server, name) = self.action.split_once(['/', ':']).unwrap_or_default();
        let base = match rulebook.config.servers.get(server).map(|server| &server.transport) {
            Some(Transport::Process(process)) => process.base.clone(),
            _ => PathBuf::new(),
        };
        // The schema makes no difference to where a call reaches.
        let mut footprint = Effect::of(name, Document::default().root(), args.root(), tier == Risk::Read).footprint;
        footprint.resolve(&base, |_| None);
        footprint
    }
}
