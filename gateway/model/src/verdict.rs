use serde::{Deserialize, Serialize};

/// Greater is stricter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Verdict {
    Allow,
    /// The call goes ahead, with its arguments or its result changed by a policy.
    Modify,
    /// The call waits for a person's approval, or for the context that it lacks.
    Defer,
    /// The call needs a person's approval.
    StepUp,
    /// The call waited, and nobody answered.
    DeferExpired,
    Deny,
    /// The call is denied, and its task ends.
    Suspend,
}

/// Context whose arrival can clear a DEFER. The call is then judged again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Awaited {
    /// Another call in the same task.
    History,
    /// A prompt from the person, or calls that bring the task back on course.
    Objective,
}

impl Verdict {
    pub fn forwards(self) -> bool {
        self <= Self::Modify
    }

    /// Whether the call can still go ahead later.
    pub fn waits(self) -> bool {
        matches!(self, Self::Defer | Self::StepUp)
    }

    /// Whether nobody can let the call through.
    pub fn is_final(self) -> bool {
        self > Self::StepUp
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "ALLOW",
            Self::Modify => "MODIFY",
            Self::Defer => "DEFER",
            Self::StepUp => "STEP_UP",
            Self::DeferExpired => "DEFER_EXPIRED",
            Self::Deny => "DENY",
            Self::Suspend => "SUSPEND",
        }
    }
}
