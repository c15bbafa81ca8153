//! The stages that judge a call. They are functions of plain data, with no I/O, clock or randomness.
//!
//! [`prepare`] runs the checks that need only the call, and names the signals that the rest need. The gateway
//! fetches those and calls [`Prepared::decide`]. A store then commits the decision's [`Charge`]s atomically.

mod action;
pub mod admittance;
pub mod classification;
mod decision;
pub mod grant;
pub mod interrogation;
mod rules;

use warden_model::{Label, Mode, Risk, Scope, Stage, Stages, json::Json};

pub use action::{Action, Definition};
use admittance::Offer;
pub use decision::{Cause, Decision, Finding};
pub use rules::limits::{Charge, Counter, Quota, spend};

/// Who is calling, and what they may use.
#[derive(Clone, Copy)]
pub struct Authority<'a> {
    pub agent: &'a str,
    pub user: Option<User<'a>>,
    /// The id of the task that this one descends from, or its own.
    pub root_task: &'a str,
    pub grant: &'a Scope,
    pub task_scope: Option<&'a Scope>,
    pub stages: Stages,
}

#[derive(Clone, Copy)]
pub struct User<'a> {
    pub issuer: &'a str,
    pub name: &'a str,
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub authority: Authority<'a>,
    pub action: &'a Action,
    pub arguments: Json<'a>,
    pub offer: Offer,
    /// This is a later round of a call that has been counted already.
    pub continues: bool,
}

pub struct Prepared<'a> {
    call: Call<'a>,
    decision: Decision<'a>,
}

/// What the gateway does about drift before deciding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriftNeed {
    None,
    /// Add the call to the task's trajectory, but do not wait.
    Later,
    Now,
}

/// The task as it stands, and the signals that were asked for.
#[derive(Clone, Copy, Default)]
pub struct Signals {
    pub seen: Label,
    pub drift: Option<f32>,
}

pub fn prepare(call: Call<'_>) -> Prepared<'_> {
    let mut decision = Decision::new(call.authority.stages);
    decision.run(Stage::Admittance, || admittance::check(&call.authority, call.action, call.offer));
    decision.run(Stage::Interrogation, || interrogation::check(&call));
    if decision.refusal().is_none() {
        match grant::derive(call.action, call.arguments) {
            Ok(grant) => decision.grant = grant,
            // The sandbox is no stage, so no stage's mode lifts this.
            Err(finding) => decision.findings.push(finding),
        }
    }
    Prepared { call, decision }
}

impl<'a> Prepared<'a> {
    pub fn drift_need(&self) -> DriftNeed {
        let Call { action, authority, continues, .. } = self.call;
        if self.decision.refusal().is_some() || continues || authority.stages.interrogation == Mode::Disabled {
            DriftNeed::None
        } else if action.risk == Risk::Read && !action.rules.reads_drift() {
            DriftNeed::Later
        } else {
            DriftNeed::Now
        }
    }

    /// For a signal that could not be had.
    pub fn add(&mut self, finding: Finding) {
        self.decision.add(finding);
    }

    pub fn decide(self, signals: Signals) -> Decision<'a> {
        let Self { call, mut decision } = self;
        // A stage that is not enforcing must not refuse a call through the facts that it gives to policy.
        let enforcing = |stage| call.authority.stages.mode(stage) == Mode::Enforce;
        let signals = Signals {
            seen: if enforcing(Stage::Classification) { signals.seen } else { Label::default() },
            drift: signals.drift.filter(|_| enforcing(Stage::Interrogation)),
        };
        decision.run(Stage::Rules, || rules::check(&call, signals));
        if decision.refusal().is_none() && !call.continues && call.authority.stages.rules != Mode::Disabled {
            decision.charges = call.action.quotas.iter().map(|quota| quota.charge(&call.authority)).collect();
        }
        decision
    }
}

#[cfg(test)]
mod tests;
