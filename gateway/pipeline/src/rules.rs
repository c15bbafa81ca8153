//! Rules: the operator's policies, approvals and limits.

pub(crate) mod limits;

use warden_model::Stage;
use warden_policy::{Facts, Ruling};

use crate::{Call, Cause, Finding, Signals};

pub(crate) fn check(call: &Call<'_>, signals: Signals) -> Result<(), Finding> {
    let Call { authority, action, .. } = call;
    let facts = Facts {
        agent: authority.agent,
        user: authority.user.map(|user| user.name),
        args: Some(call.arguments),
        risk: action.risk,
        seen: signals.seen,
        drift: signals.drift,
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
