//! `warden policy replay`.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use serde::Serialize;
use warden_model::{
    Label, Mode, Risk, Stage, Verdict,
    json::{Document, Json},
};
use warden_policy::{Facts, Past, Rules};

use super::{spell, verdict_of};
use crate::{
    catalog::Rulebook,
    commands::{
        output::Style,
        receipts::source::{Assessment, Receipt, Source, is_obscured},
    },
    terminal::printable,
};

/// A root task, and an action.
type Key = (String, String);

struct Replay<'a> {
    rulebook: &'a Rulebook,
    /// Calls and successes as they were recorded, of the actions that policies ask about.
    history: HashMap<Key, (u64, u64)>,
    /// By their decisions' ids.
    running: HashMap<String, Key>,
    report: Report,
}

#[derive(Default, Serialize)]
struct Report {
    /// By what happened to them, in words.
    changed: BTreeMap<String, Calls>,
    undecided: BTreeMap<String, Calls>,
    unchanged: u64,
    unreached: u64,
}

#[derive(Serialize)]
struct Calls {
    count: u64,
    /// Its receipt's id.
    first: String,
}

pub fn run(config: &Path, source: &Source, rulebook: &Rulebook, style: Style) -> miette::Result<()> {
    let (history, running, report) = Default::default();
    let mut replay = Replay { rulebook, history, running, report };
    source.read_with_drift(config, |receipt| replay.add(&receipt))?;
    style.show(&replay.report, print_report)
}

fn print_report(report: &Report) {
    for (title, lines) in [("Changed", &report.changed), ("Undecided", &report.undecided)] {
        println!("{title}: {}", lines.values().map(|calls| calls.count).sum::<u64>());
        for (line, Calls { count, first }) in lines {
            println!("  {count:>6}  {} (first: {})", printable(line), printable(first));
        }
    }
    println!("Unchanged: {}", report.unchanged);
    println!("Refused before any policy, or no longer pinned: {}", report.unreached);
}

impl Replay<'_> {
    fn add(&mut self, receipt: &Receipt) {
        if let Some(outcome) = &receipt.outcome
            && let Some(key) = receipt.decision.as_ref().and_then(|decision| self.running.remove(decision))
        {
            self.history.entry(key).or_default().1 += u64::from(outcome == "ok");
        }
        if !receipt.is_decision() {
            return;
        }
        let stopped =
            receipt.findings.iter().any(|it| it.enforced && it.stage != Stage::Rules && it.verdict.is_final());
        let Some(action) = receipt.action.as_ref().filter(|name| !stopped && self.rulebook.tiers.contains_key(*name))
        else {
            self.report.unreached += 1;
            return;
        };
        let rules = self.rulebook.policies.rules(action);
        if receipt.continues.is_none() {
            self.compare(receipt, action, &rules);
        }
        if rules.is_recalled && receipt.verdict.is_some_and(Verdict::forwards) {
            let key = (receipt.root_task().to_owned(), action.clone());
            self.history.entry(key.clone()).or_default().0 += u64::from(receipt.continues.is_none());
            self.running.insert(receipt.id.clone(), key);
        }
    }

    fn compare(&mut self, receipt: &Receipt, action: &str, rules: &Rules) {
        let by_policy = receipt.findings.iter().filter(|finding| finding.rule.is_some());
        let before = by_policy.map(|finding| finding.verdict).max().unwrap_or(Verdict::Allow);
        let (lines, line) = match self.judge(receipt, rules) {
            Ok((verdict, _, false)) if verdict == before => return self.report.unchanged += 1,
            Ok((verdict, rule, _)) => (
                &mut self.report.changed,
                format!("{action}: {} → {}", before.as_str(), spell(verdict, rule.as_deref())),
            ),
            Err(why) => (&mut self.report.undecided, format!("{action}: {why}")),
        };
        lines.entry(line).or_insert_with(|| Calls { count: 0, first: receipt.id.clone() }).count += 1;
    }

    /// The verdict, its rule, and whether other arguments would be forwarded. The error says what the receipt lacks.
    fn judge(&self, receipt: &Receipt, rules: &Rules) -> Result<(Verdict, Option<String>, bool), String> {
        let sent = receipt.original.as_deref().unwrap_or(receipt);
        let parse = |form: &Receipt| Document::parse(form.arguments.as_ref().map_or("{}", |json| json.get()));
        let (args, judged) = parse(sent).ok().zip(parse(receipt).ok()).ok_or("its arguments cannot be read")?;
        let past = |action: &str| self.history.get(&(receipt.root_task().to_owned(), action.to_owned())).copied();
        let history = rules.recalls().map(|action| (action, past(action).unwrap_or_default()));
        let history: Vec<_> = history.map(|(action, (calls, successes))| Past { action, calls, successes }).collect();
        let is_enforced = |stage| receipt.stages.mode(stage) == Mode::Enforce;
        let drift = receipt.drift.as_ref().filter(|_| is_enforced(Stage::Interrogation)).map(|drift| drift.score);
        let provenance = receipt.provenance.as_ref().filter(|_| is_enforced(Stage::Interrogation));
        let nowhere = Assessment::default();
        let Assessment { reads, writes, hosts } = receipt.assessment.as_ref().unwrap_or(&nowhere);
        let tier = receipt.action.as_ref().and_then(|action| self.rulebook.tiers.get(action)).copied();
        let facts = Facts {
            agent: &receipt.agent,
            user: receipt.user.as_deref(),
            trust: receipt.trust,
            anomaly: receipt.anomaly,
            args: Some(args.root()),
            risk: tier.filter(|_| !is_enforced(Stage::Classification)).unwrap_or(receipt.risk),
            seen: if is_enforced(Stage::Classification) { receipt.seen } else { Label::default() },
            drift,
            drift_level: drift.map(|score| self.rulebook.config.drift.level(score)),
            origin: provenance.map(|provenance| provenance.integrity).unwrap_or_default(),
            reads,
            writes,
            hosts,
            history: &history,
            plan: receipt.plan.as_ref().map(|plan| plan.standing).unwrap_or_default(),
            is_unamended: false,
        };
        let amendment = rules.amend(&facts);
        let last = amendment.as_ref().map_or(&args, |amendment| &amendment.arguments).root();
        let differs = last.canonical() != judged.root().canonical();

        let is_read = receipt.risk == Risk::Read;
        let paths = reads.iter().chain(writes).map(|path| path.to_string_lossy());
        let is_place_obscured =
            receipt.assessment_truncated || paths.chain(hosts.iter().map(Into::into)).any(|place| is_obscured(&place));
        for keys in rules.dependencies() {
            let is_known = match keys.split_first() {
                Some((&"args", inner)) => is_shown(args.root(), inner, sent.arguments_truncated),
                Some((&("reads" | "writes" | "hosts"), _)) => {
                    let is_measured = !is_read || receipt.assessment.is_some();
                    is_measured && !differs && !is_place_obscured && !receipt.is_withheld()
                }
                Some((&"origin", _)) => !differs && (!is_read || receipt.provenance.is_some()),
                Some((&("drift" | "drift_level"), _)) => {
                    !differs && receipt.drift.as_ref().map_or(!is_read, |drift| !drift.before)
                }
                Some((&"plan", _)) => !differs || receipt.plan.is_none(),
                _ => true,
            };
            if !is_known {
                return Err(format!("`context.{}` is masked, cut or not recorded", keys.join(".")));
            }
        }
        let ruling = rules.evaluate(&Facts { args: Some(last), ..facts });
        let (verdict, rule) = verdict_of(amendment.as_ref(), &ruling);
        // With Rules only observing, the receipt has no changed form to compare with.
        Ok((verdict, rule.map(Into::into), differs && verdict.forwards() && is_enforced(Stage::Rules)))
    }
}

/// Whether the receipt shows the value at `keys`, or its absence, as the call had it.
fn is_shown(value: Json<'_>, keys: &[&str], is_cut: bool) -> bool {
    let Some((key, rest)) = keys.split_first().filter(|_| value.is_object()) else {
        return !is_cut && !is_obscured(value.raw());
    };
    let is_last = value.entries().last().is_some_and(|(last, _)| last == *key);
    match value.get(key) {
        Some(inner) => is_shown(inner, rest, is_cut && is_last),
        None => !is_cut && !value.entries().any(|(name, _)| is_obscured(&name)),
    }
}
