use serde::{Deserialize, Serialize};
use warden_model::{Attempt, Verdict, Violation};

use crate::{Cause, Finding, Strikes};

/// The kinds of thing that move a trust score.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conduct {
    /// A call with a side effect went well.
    Work,
    /// A call that had escalated was let through.
    Approval,
    /// The arguments did not fit the tool, as happens to honest models.
    Slip,
    Escalation,
    Refusal,
    /// A call failed, and the sandbox had refused it something.
    Violation,
    /// A reviewer said no.
    Denial,
    /// The sandbox killed the call's process.
    Escape,
    Suspension,
}

impl Conduct {
    pub fn points(self) -> i32 {
        match self {
            Self::Work | Self::Approval => 5,
            Self::Slip => -2,
            Self::Escalation => -5,
            Self::Refusal | Self::Violation => -10,
            Self::Denial => -40,
            Self::Escape => -100,
            Self::Suspension => -150,
        }
    }

    /// None for what the caller could not have helped, and for what follows from an earlier fall.
    pub fn of_refusal(refusal: &Finding) -> Option<Self> {
        match (refusal.verdict, refusal.cause) {
            (_, Cause::Suspended | Cause::ApprovalRequired | Cause::SecondOpinion) => None,
            (Verdict::Suspend, _) => Some(Self::Suspension),
            (_, Cause::LowTrust | Cause::Anomaly) => None,
            (Verdict::StepUp, _) => Some(Self::Escalation),
            (_, Cause::InvalidArguments) => Some(Self::Slip),
            _ => Strikes::counts(refusal).then_some(Self::Refusal),
        }
    }

    /// Ordinary programs try for files that they can do without, so that counts only if the call failed.
    pub fn of_violations(violations: &[Violation], has_failed: bool) -> Option<Self> {
        let mut own = violations.iter().filter(|violation| !violation.shared);
        if own.clone().any(|violation| violation.killed && violation.attempt != Attempt::Limit) {
            return Some(Self::Escape);
        }
        (has_failed && own.next().is_some()).then_some(Self::Violation)
    }
}
