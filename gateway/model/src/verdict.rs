use serde::{Deserialize, Serialize};

/// Greater is stricter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Verdict {
    Allow,
    /// The call needs a person's approval.
    StepUp,
    Deny,
}
