//! Rules: the operator's policies, approvals and limits.

pub(crate) mod limits;

use warden_model::{Label, Mode, Stage};
use warden_policy::{Facts, Ruling};

use crate::{Call, Cause, Decision, Finding, Signals};

pub(crate) fn check(
    call: &Call<'_>,
    decision: &Decision<'_>,
    seen: Label,
    signals: Signals<'_>,
) -> Result<(), Finding> {
    let (Call { authority, action, .. }, assessment) = (call, &decision.assessment);
    // A stage that is not enforcing must not refuse a call through the facts that it gives to policy.
    let enforcing = |stage| authority.stages.mode(stage) == Mode::Enforce;
    let drift = signals.drift.filter(|_| enforcing(Stage::Interrogation));
    let attribution = decision.attribution.as_ref().filter(|_| enforcing(Stage::Interrogation));
    let facts = Facts {
        agent: authority.agent,
        user: authority.user.map(|user| user.name),
        args: Some(call.arguments),
        risk: if enforcing(Stage::Classification) { assessment.risk } else { action.risk },
        seen: if enforcing(Stage::Classification) { seen } else { Label::default() },
        drift: drift.map(|(score, _)| score),
        drift_level: drift.map(|(_, level)| level),
        origin: attribution.map(|attribution| attribution.integrity).unwrap_or_default(),
        reads: &assessment.footprint.reads,
        writes: &assessment.footprint.writes,
        hosts: &assessment.footprint.hosts,
    };
    match action.rules.evaluate(&facts) {
        Ruling::Deny { rule, reason } => Err(Finding::new(Stage::Rules, Cause::Policy, format!("{reason} ({rule})"))),
        Ruling::Allow if action.needs_approval => {
            let reason = format!(
                "it needs a person's approval, and no reviewer is configured (`approval: always` at `mcpServers.{}.tools.{}`)",
                action.server,
                action.definition.name()
            );
            Err(Finding::new(Stage::Rules, Cause::ApprovalRequired, reason))
        }
        Ruling::Allow => Ok(()),
    }
}
