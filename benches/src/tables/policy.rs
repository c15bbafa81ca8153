//! The four stages on one call, under many policies.

use std::time::Instant;

use warden_model::{Label, Risk, Scope, Stages, ToolId, Verdict, json::Document};
use warden_pipeline::{Action, Authority, Call, Counters, Definition, Signals, Task, admittance::Offer, prepare};
use warden_policy::{Policies, Source};
use warden_provenance::Dossier;

use super::Bench;
use crate::{
    Result,
    load::median,
    report::{self, figure, micros},
};

const TOOLS: usize = 500;
const SCHEMA: &str = r#"{"type":"object","required":["title","count"],"properties":{"title":{"type":"string"},"count":{"type":"integer"}}}"#;
const ALLOWED: &str = r#"{"title":"Quarterly figures","count":3}"#;
const FORBIDDEN: &str = r#"{"title":"Quarterly figures","count":1000000}"#;

pub fn print(bench: &Bench) -> Result {
    let columns = ["Policies", "Of which cover every tool", "Loading", "A read", "A side effect"];
    report::heading("A decision over 500 tools, in a task that has read nothing", &columns);
    for (total, general) in [(0, 0), (1000, 0), (1000, 20)] {
        let started = Instant::now();
        let policies = load(total, general)?;
        let loading = figure(started.elapsed().as_secs_f64() * 1e3, 0, " ms");
        let [read, effect] = [Risk::Read, Risk::Reversible].map(|risk| time(bench, &policies, risk, total > 0));
        report::row(&[&total.to_string(), &general.to_string(), &loading, &micros(read?), &micros(effect?)]);
    }
    Ok(())
}

fn load(total: usize, general: usize) -> Result<Policies> {
    let policy = |number: usize| {
        let scope =
            if number < general { "action".into() } else { format!("action == Action::\"s/t{}\"", number % TOOLS) };
        let condition =
            format!("context.args.count > {} || context.args.title like \"*secret{number}*\"", 100 + number);
        format!("forbid (principal, {scope}, resource) when {{ {condition} }};\n")
    };
    let source = Source { name: "team.cedar".into(), text: (0..total).map(policy).collect() };
    let (schema, names) = (Document::parse(SCHEMA)?, (0..TOOLS).map(|tool| format!("s/t{tool}")).collect::<Vec<_>>());
    let actions = names.iter().map(|name| warden_policy::Action {
        server: "s",
        name,
        input_schema: schema.root(),
        output_schema: None,
    });
    Ok(Policies::load(&[source], &actions.collect::<Vec<_>>(), &["bench"])?)
}

/// In microseconds. Calls go to each tool in turn, and match no policy, so every one that applies is evaluated.
fn time(bench: &Bench, policies: &Policies, risk: Risk, forbids: bool) -> Result<Option<f64>> {
    let actions = (0..TOOLS).map(|tool| action(&format!("t{tool}"), risk, policies)).collect::<Result<Vec<_>>>()?;
    let (grant, counts, mut dossier) = (Scope(vec!["*".parse()?]), Counters::new(), Dossier::new([0; 16]));
    let stages = Stages::default();
    let authority =
        Authority { agent: "bench", user: None, root_task: "t", grant: &grant, cards: &[], task_scope: None, stages };
    let mut pass = |arguments: &Document, expected: Verdict| -> Result {
        for action in &actions {
            let (arguments, offer) = (arguments.root(), Offer::AsPinned);
            let call = Call { authority, action, arguments, amendment: None, counts: &counts, offer, continues: false };
            let mut prepared = prepare(call);
            prepared.examine(Task { dossier: &mut dossier, objective: None, seen: Label::default(), outputs: &[] });
            if prepared.decide(Signals::default()).verdict() != expected {
                return Err(format!("`{}` did not get {}", action.name, expected.as_str()).into());
            }
        }
        Ok(())
    };
    pass(&Document::parse(FORBIDDEN)?, if forbids { Verdict::Deny } else { Verdict::Allow })?;
    let (allowed, mut rounds) = (Document::parse(ALLOWED)?, Vec::new());
    for _ in 0..bench.rounds {
        let (started, mut calls) = (Instant::now(), 0);
        while calls == 0 || started.elapsed() < bench.round {
            pass(&allowed, Verdict::Allow)?;
            calls += TOOLS;
        }
        rounds.push(started.elapsed().as_secs_f64() * 1e6 / calls as f64);
    }
    Ok(median(rounds))
}

fn action(tool: &str, risk: Risk, policies: &Policies) -> Result<Action> {
    let definition = Document::parse(format!(r#"{{"name":"{tool}","inputSchema":{SCHEMA}}}"#))?;
    Ok(Action {
        name: format!("s/{tool}"),
        server: "s".into(),
        tool: Some(ToolId::new("s", tool)),
        definition: Definition::new(definition).ok_or("not a tool")?,
        risk,
        is_risk_stated: false,
        is_remote: true,
        opens_any_host: false,
        is_own: false,
        label: Label::default(),
        needs_approval: false,
        rules: policies.rules(&format!("s/{tool}")),
        quotas: Vec::new(),
        reach: None,
    })
}
