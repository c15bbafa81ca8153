use std::time::Duration;

use crate::Scope;

/// A cap on how often some tools may be called, together.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub tools: Scope,
    pub max: u64,
    pub per: Per,
    /// Always there for `Per::User` and `Per::Agent`.
    pub window: Option<Duration>,
    /// Where it stands in the config, so that a refusal can point to it.
    pub line: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    Task,
    User,
    Agent,
}
