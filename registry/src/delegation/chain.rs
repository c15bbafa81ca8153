//! A task's authority, from its root down, in a form that can be checked with no gateway.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_model::{Scope, ToolId};

use super::{Bounds, Caps, Excess};
use crate::{PublicKey, Purpose, SigningKey, key::digest_of};

/// A gateway's word on one task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub format: u32,
    pub task: String,
    pub parent: Option<String>,
    pub agent: String,
    pub user: Option<String>,
    /// None leaves its parent's, or for a root its agent's.
    pub tools: Option<Scope>,
    /// None if it lives as long as its parent.
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignedLink {
    /// Nothing may be allowed on its word until its chain is verified.
    pub statement: Link,
    pub signature: String,
}

/// The root first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chain(pub Vec<SignedLink>);

/// Made only by [`Chain::verify`]. It cannot say whether a task has been closed since.
#[derive(Debug)]
pub struct VerifiedChain<'a> {
    holder: &'a Link,
    bounds: Bounds<'a>,
}

/// Links are counted from 1.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    #[error("the chain has no links")]
    Empty,
    #[error("link {0} has a format that only a later Warden can read")]
    Format(usize),
    #[error("link {0} was altered, or another key signed it")]
    Signature(usize),
    #[error("link {0} is out of place: a chain starts at a root, and each link is a child of the one before")]
    Broken(usize),
    #[error("link {0} takes too much: {1}")]
    Excess(usize, Excess),
    #[error("the chain expired at {0}")]
    Expired(Timestamp),
}

impl Link {
    pub const FORMAT: u32 = 1;

    pub fn sign(self, key: &SigningKey) -> SignedLink {
        SignedLink { signature: key.sign(Purpose::Delegation, digest_of(&self)).to_string(), statement: self }
    }

    fn follows(&self, above: Option<&Self>) -> bool {
        self.parent.as_ref() == above.map(|above| &above.task)
            && above.is_none_or(|above| (&above.agent, &above.user) == (&self.agent, &self.user))
    }
}

impl Chain {
    /// A signature is not taken as proof that a link narrows, so a faulty gateway's chain fails too. Any of `keys`
    /// may have signed a link, as a chain can span a rotation.
    pub fn verify(&self, keys: &[PublicKey], at: Timestamp) -> Result<VerifiedChain<'_>, ChainError> {
        let (mut above, mut bounds) = (None, Bounds::default());
        for (number, SignedLink { statement: link, signature }) in (1..).zip(&self.0) {
            if link.format != Link::FORMAT {
                return Err(ChainError::Format(number));
            }
            let is_signed = |it| keys.iter().any(|key| key.signed(Purpose::Delegation, digest_of(link), &it));
            if !signature.parse().is_ok_and(is_signed) {
                return Err(ChainError::Signature(number));
            }
            if !link.follows(above) {
                return Err(ChainError::Broken(number));
            }
            let wanted = Bounds { tools: link.tools.as_ref(), expires: link.expires };
            let narrowed = Caps::WIDEST.admit(number.saturating_sub(2), 0).and_then(|()| bounds.narrow(wanted));
            (above, bounds) = (Some(link), narrowed.map_err(|excess| ChainError::Excess(number, excess))?);
        }
        match bounds.expires {
            Some(expires) if at >= expires => Err(ChainError::Expired(expires)),
            _ => Ok(VerifiedChain { holder: above.ok_or(ChainError::Empty)?, bounds }),
        }
    }
}

impl<'a> VerifiedChain<'a> {
    /// The last link.
    pub fn holder(&self) -> &'a Link {
        self.holder
    }

    /// The agent's own `tools` and the policies narrow these further.
    pub fn bounds(&self) -> Bounds<'a> {
        self.bounds
    }

    pub fn allows(&self, tool: &ToolId) -> bool {
        self.bounds.tools.is_none_or(|tools| tools.allows(tool))
    }
}
