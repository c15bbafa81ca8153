use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A tool's tier, by how hard its effect is to take back. Greater is worse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    /// Changes nothing, and sends nothing to a place that the caller chooses.
    Read,
    /// Has an effect that can be undone.
    Reversible,
    /// Has an effect that lasts or leaves. Also the tier of a tool that nothing is known about.
    #[default]
    Irreversible,
}

impl Risk {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Reversible => "reversible",
            Self::Irreversible => "irreversible",
        }
    }
}
