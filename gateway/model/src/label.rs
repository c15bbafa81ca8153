use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How far content can be trusted not to steer the agent. Greater is weaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Integrity {
    /// Written by the person that the agent works for.
    #[default]
    Principal,
    /// Computed by a tool, with no outsider's text in it.
    Tool,
    /// From a body of documents that the organisation controls.
    Corpus,
    /// Anyone could have written it.
    External,
    /// Recalled, and its origin is unknown.
    Memory,
}

/// How much harm content does if it leaves. Greater is worse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sensitivity {
    #[default]
    Public,
    Internal,
    Confidential,
    Secret,
}

/// The default is the best label: that of a task which has seen nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label {
    pub integrity: Integrity,
    pub sensitivity: Sensitivity,
}

impl Label {
    pub const WORST: Self = Self { integrity: Integrity::Memory, sensitivity: Sensitivity::Secret };

    /// Whether it is no worse than `bound` on either axis.
    pub fn is_within(self, bound: Self) -> bool {
        self.join(bound) == bound
    }

    /// The better of the two, on each axis.
    #[must_use]
    pub fn meet(self, other: Self) -> Self {
        Self { integrity: self.integrity.min(other.integrity), sensitivity: self.sensitivity.min(other.sensitivity) }
    }

    /// The worse of the two, on each axis.
    #[must_use]
    pub fn join(self, other: Self) -> Self {
        Self { integrity: self.integrity.max(other.integrity), sensitivity: self.sensitivity.max(other.sensitivity) }
    }
}

impl Integrity {
    pub const ALL: [Self; 5] = [Self::Principal, Self::Tool, Self::Corpus, Self::External, Self::Memory];

    /// Text that steers is external at best, whoever returned it.
    #[must_use]
    pub fn if_it_steers(self, steers: bool) -> Self {
        if steers { self.max(Self::External) } else { self }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Principal => "principal",
            Self::Tool => "tool",
            Self::Corpus => "corpus",
            Self::External => "external",
            Self::Memory => "memory",
        }
    }
}

impl Sensitivity {
    pub const ALL: [Self; 4] = [Self::Public, Self::Internal, Self::Confidential, Self::Secret];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Public => "public",
            Self::Internal => "internal",
            Self::Confidential => "confidential",
            Self::Secret => "secret",
        }
    }
}
