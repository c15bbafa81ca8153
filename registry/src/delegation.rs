//! What a task may hand on, and for how long. The gateway and the offline verifier apply these same rules.

mod chain;
mod token;

use std::time::Duration;

pub use chain::{Chain, ChainError, Link, SignedLink, VerifiedChain};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
pub use token::{SlotKey, Token, TokenSecret};
use warden_model::{Pattern, Scope};

/// No config allows more levels below a root.
pub const DEEPEST: usize = 32;
/// A root and the open tasks below it.
pub const LARGEST_FAMILY: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caps {
    /// Levels below a root.
    pub depth: usize,
    /// Open tasks directly below one task.
    pub children: usize,
}

/// What a task holds, or asks for. None sets no bound beyond its parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds<'a> {
    pub tools: Option<&'a Scope>,
    pub expires: Option<Timestamp>,
}

/// The life of a task that does not simply share its parent's. It never gets shorter, so a child that once fitted
/// within it always does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    pub expires: Timestamp,
    pub is_extended: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Excess {
    #[error("`{0}` is more than the parent task's `tools` allows")]
    Tools(Pattern),
    #[error("it would outlive the parent task, which expires at {0}")]
    Life(Timestamp),
    #[error("tasks may be delegated {0} levels deep at most (`delegation.depth`)")]
    Depth(usize),
    #[error("a task may have {0} open children at most (`delegation.children`)")]
    Children(usize),
}

impl Caps {
    pub const WIDEST: Self = Self { depth: DEEPEST, children: usize::MAX };

    /// Whether a task at `depth` that has this many children may have another.
    pub fn admit(self, depth: usize, children: usize) -> Result<(), Excess> {
        if depth >= self.depth {
            return Err(Excess::Depth(self.depth));
        }
        if children >= self.children { Err(Excess::Children(self.children)) } else { Ok(()) }
    }
}

impl Bounds<'_> {
    /// What a child that asks for `wanted` gets.
    pub fn narrow(self, wanted: Self) -> Result<Self, Excess> {
        if let Some(excess) = self.tools.zip(wanted.tools).and_then(|(held, wanted)| held.first_excess(wanted)) {
            return Err(Excess::Tools(excess.clone()));
        }
        match self.expires.zip(wanted.expires) {
            Some((held, wanted)) if wanted > held => Err(Excess::Life(held)),
            _ => Ok(Self { tools: wanted.tools.or(self.tools), expires: wanted.expires.or(self.expires) }),
        }
    }
}

impl Term {
    pub fn new(now: Timestamp, ttl: Duration) -> Self {
        Self { expires: after(now, ttl), is_extended: false }
    }

    pub fn is_over(self, now: Timestamp) -> bool {
        now >= self.expires
    }

    /// `ceiling` is when its parent expires. A term that is over stays over.
    pub fn renewed(self, now: Timestamp, ttl: Duration, ceiling: Option<Timestamp>) -> Option<Self> {
        let wanted = after(now, ttl).min(ceiling.unwrap_or(Timestamp::MAX));
        (!self.is_over(now)).then_some(Self { expires: self.expires.max(wanted), ..self })
    }
}

/// Gives a held task its one extension. `line` is its term and then those above it, each of which spends its own one
/// extension if it would otherwise cut this one short.
pub fn extend(line: &mut [Term], now: Timestamp, by: Duration) {
    let Some(held) = line.first().filter(|held| !held.is_extended && !held.is_over(now)) else { return };
    let wanted = after(held.expires, by);
    let needed = line.iter().take_while(|term| term.expires < wanted && !term.is_extended).count();
    let mut ceiling = line.get(needed).map_or(Timestamp::MAX, |term| term.expires);
    for term in line[..needed].iter_mut().rev() {
        ceiling = after(term.expires, by).min(ceiling);
        *term = Term { expires: ceiling, is_extended: true };
    }
}

fn after(start: Timestamp, time: Duration) -> Timestamp {
    start.checked_add(time).unwrap_or(start)
}
