//! A task with a plan, and no gateway.

use std::{path::Path, sync::Arc, time::Duration};

use serde_json::Value;
use warden_model::{Label, Risk, Scope, Stages, ToolId, json::Document};
use warden_pipeline::{
    Action, Authority, Call, Counters, Decision, Definition, Signals,
    admittance::Offer,
    plan::{Fit, Plan, Report, Standing, success},
    prepare, spend,
};
use warden_policy::Policies;

const ROOT: &str = "root";

pub struct Task {
    plan: Arc<Plan>,
    grant: Scope,
    pub counters: Counters,
}

pub struct Attempt(pub Action, Document);

impl Attempt {
    pub fn new(tool: &str, arguments: &str) -> Self {
        let definition = format!(r#"{{"name":"{tool}","inputSchema":{{"type":"object"}}}}"#);
        let (definition, name) = (Definition::new(Document::parse(definition).unwrap()).unwrap(), format!("s/{tool}"));
        let described = warden_policy::Action {
            server: "s",
            name: &name,
            input_schema: definition.input_schema(),
            output_schema: None,
        };
        let action = Action {
            rules: Policies::load(&[], &[described], &["coder"]).unwrap().rules(&name),
            name,
            server: "s".into(),
            tool: Some(ToolId::new("s", tool)),
            definition,
            risk: Risk::Read,
            label: Label::default(),
            is_risk_stated: false,
            is_remote: false,
            opens_any_host: false,
            is_own: false,
            needs_approval: false,
            quotas: Vec::new(),
            reach: None,
        };
        Self(action, Document::parse(arguments).unwrap())
    }
}

impl Task {
    pub fn new(plan: Value) -> Self {
        let (plan, grant) = (serde_json::from_value(plan).unwrap(), Scope(vec!["*".parse().unwrap()]));
        Self { plan, grant, counters: Counters::new() }
    }

    /// Judges a call by `seen`, which may be out of date.
    pub fn judge<'a>(&'a self, Attempt(action, arguments): &'a Attempt, seen: &'a Counters) -> Decision<'a> {
        let (grant, stages, arguments) = (&self.grant, Stages::default(), arguments.root());
        let authority =
            Authority { agent: "coder", user: None, root_task: ROOT, grant, cards: &[], task_scope: None, stages };
        let call = Call {
            authority,
            action,
            arguments,
            amendment: None,
            counts: seen,
            offer: Offer::AsPinned,
            continues: false,
        };
        let mut prepared = prepare(call);
        prepared.follow(Fit::new(&self.plan, action, arguments, &|paths| paths.resolve(Path::new("/work"), |_| None)));
        prepared.decide(Signals::default())
    }

    /// Commits what a gateway would. None if the call was overtaken.
    pub fn run(&mut self, attempt: &Attempt, seen: &Counters, succeeds: bool) -> Option<Standing> {
        let mut counters = self.counters.clone();
        let decision = self.judge(attempt, seen);
        let placement = decision.plan.clone().unwrap();
        let afterwards = if decision.verdict().forwards() {
            spend(&mut counters, &decision.charges, Duration::ZERO).ok()?;
            placement.counted_at().filter(|_| succeeds).map(|step| success(ROOT, step)).into_iter().collect()
        } else {
            placement.stop(ROOT, &attempt.0.name, &counters)
        };
        drop(decision);
        spend(&mut counters, &afterwards, Duration::ZERO).unwrap();
        self.counters = counters;
        Some(placement.standing)
    }

    pub fn call(&mut self, tool: &str, arguments: &str) -> Standing {
        self.run(&Attempt::new(tool, arguments), &self.counters.clone(), true).unwrap()
    }

    pub fn report(&self) -> Report {
        self.plan.report(ROOT, &self.counters)
    }
}
