use std::time::Duration;

use crate::Scope;

/// A rule about the calls to some tools, taken together.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub tools: Scope,
    pub bound: Bound,
    pub per: Per,
    /// Always there for `Per::User` and `Per::Agent`.
    pub window: Option<Duration>,
    /// Where it stands in the config, so that a refusal can point to it.
    pub line: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Bound {
    Calls(u64),
    /// `max` is scaled by [`crate::number::PLACES`].
    Sum {
        argument: Vec<String>,
        max: u64,
    },
    /// One of these must have succeeded.
    After(Scope),
    /// None of these may have been forwarded.
    NeverAfter(Scope),
}

/// How many distinct refusals, within how long, suspend a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    pub refusals: usize,
    pub window: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    Task,
    User,
    Agent,
}

impl Limit {
    /// The tools whose calls come first, for a sequence rule.
    pub fn earlier(&self) -> Option<&Scope> {
        match &self.bound {
            Bound::After(earlier) | Bound::NeverAfter(earlier) => Some(earlier),
            Bound::Calls(_) | Bound::Sum { .. } => None,
        }
    }
}
