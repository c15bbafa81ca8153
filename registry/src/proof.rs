//! How a card's holder shows that it has the card's key.

use std::num::NonZero;

use serde::{Deserialize, Serialize};
use warden_model::Scope;

use crate::{Purpose, Signature, SignedCard, SigningKey, key::digest_of};

/// What the holder asks of one gateway, once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// From the gateway, which accepts it once.
    pub challenge: String,
    /// The gateway's origin as the holder dialled it, so that no other gateway can pass a challenge through.
    pub audience: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objective: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Scope>,
    /// As `POST /v1/tasks` takes it. It needs an objective.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<serde_json::Value>,
    /// In seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<NonZero<u64>>,
    /// The agent to attest with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// The id of a task to renew, in place of opening one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renew: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    pub card: SignedCard,
    pub terms: Terms,
    signature: Signature,
}

impl Proof {
    pub fn new(card: SignedCard, terms: Terms, key: &SigningKey) -> Self {
        Self { signature: key.sign(Purpose::Proof, digest_of(&(card.id, &terms))), card, terms }
    }

    /// It says nothing of the card itself, the challenge or the audience.
    #[must_use]
    pub fn is_by_holder(&self) -> bool {
        self.card.card.key.signed(Purpose::Proof, digest_of(&(self.card.id, &self.terms)), &self.signature)
    }
}
