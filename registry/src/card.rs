//! Identity cards: who wrote an agent, who runs it and where, its key, and the most that it may ever do.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_model::{Digest, Scope};

use crate::{Distrust, LaterFormat, PublicKey, Purpose, Signature, Signer, SigningKey, VerifiedRoster, key::digest_of};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    /// Its name under `agents`.
    pub agent: String,
    pub key: PublicKey,
    pub developer: Signer,
    pub code: Digest,
    /// Where whoever proves the key can hash the code first.
    pub code_path: Option<String>,
    pub operator: Signer,
    pub deployment: String,
    pub tools: Scope,
    /// The key stays with a launcher, so its holder may open fresh tasks and state their objectives.
    pub launcher: bool,
    pub expires: Timestamp,
}

/// A card's file. Nothing may be allowed on its word until [`Self::verify`] has passed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignedCard {
    format: u32,
    /// The digest of `card`.
    pub id: Digest,
    pub card: Card,
    developer_signature: Option<Signature>,
    operator_signature: Option<Signature>,
}

/// What a task stands on, and its receipts show: its agent's card, any peer's, and the list that admitted them.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CardChain {
    pub registry: PublicKey,
    pub list: u64,
    pub cards: Vec<SignedCard>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CardError {
    #[error(transparent)]
    Format(#[from] LaterFormat),
    #[error("it takes more than 8 KiB; give it fewer `tools`")]
    TooLarge,
    #[error("`{0}` has not signed it; they can, with `warden registry sign`")]
    Unsigned(String),
    #[error("it was changed after it was signed")]
    Altered,
    #[error("it expired at {0:.0}; issue another with `warden registry card`")]
    Expired(Timestamp),
    #[error("it is for the deployment `{0}`, which is not this gateway's `registry.deployment`")]
    OtherDeployment(String),
    #[error("it was admitted under a key that this registry never had")]
    OtherRegistry,
    #[error(transparent)]
    Distrust(#[from] Distrust),
}

impl SignedCard {
    pub const FORMAT: u32 = 1;
    /// In bytes. Each of its tasks' receipts holds it.
    const LARGEST: usize = 8 << 10;

    pub fn unsigned(card: Card) -> Self {
        Self { format: Self::FORMAT, id: digest_of(&card), card, developer_signature: None, operator_signature: None }
    }

    /// Signs as whichever party has this key.
    pub fn sign(&mut self, key: &SigningKey) -> Result<(), CardError> {
        self.check_form()?;
        if key.public() == self.card.developer.key {
            self.developer_signature = Some(key.sign(Purpose::CardDeveloper, self.id));
        }
        if key.public() == self.card.operator.key {
            self.operator_signature = Some(key.sign(Purpose::CardOperator, self.id));
        }
        Ok(())
    }

    pub fn missing_signers(&self) -> impl Iterator<Item = &Signer> {
        self.parties().into_iter().filter(|(_, _, signature)| signature.is_none()).map(|(signer, ..)| signer)
    }

    pub fn verify(&self, roster: &VerifiedRoster, deployment: &str, now: Timestamp) -> Result<(), CardError> {
        self.check_signatures()?;
        self.check_standing(roster, deployment, now)
    }

    /// The part of [`Self::verify`] that can stop holding.
    pub fn check_standing(&self, roster: &VerifiedRoster, deployment: &str, now: Timestamp) -> Result<(), CardError> {
        let card = &self.card;
        roster.check_unrevoked(&self.id)?;
        roster.publisher(&card.developer)?;
        roster.check_operator(&card.operator, &card.deployment)?;
        if card.deployment != deployment {
            return Err(CardError::OtherDeployment(card.deployment.clone()));
        }
        if now < card.expires { Ok(()) } else { Err(CardError::Expired(card.expires)) }
    }

    fn check_signatures(&self) -> Result<(), CardError> {
        self.check_form()?;
        self.parties().into_iter().try_for_each(|(signer, purpose, signature)| match signature {
            None => Err(CardError::Unsigned(signer.name.clone())),
            Some(signature) if signer.key.signed(purpose, self.id, &signature) => Ok(()),
            Some(_) => Err(CardError::Altered),
        })
    }

    pub fn check_form(&self) -> Result<(), CardError> {
        LaterFormat::check(self.format, Self::FORMAT)?;
        if !serde_json::to_vec(&self.card).is_ok_and(|json| json.len() <= Self::LARGEST) {
            return Err(CardError::TooLarge);
        }
        if self.id == digest_of(&self.card) { Ok(()) } else { Err(CardError::Altered) }
    }

    fn parties(&self) -> [(&Signer, Purpose, Option<Signature>); 2] {
        [
            (&self.card.developer, Purpose::CardDeveloper, self.developer_signature),
            (&self.card.operator, Purpose::CardOperator, self.operator_signature),
        ]
    }
}

impl CardChain {
    /// When the first of its cards does.
    pub fn expires(&self) -> Timestamp {
        self.cards.iter().map(|signed| signed.card.expires).min().unwrap_or(Timestamp::MIN)
    }

    /// For a receipt of any age: whether members of this registry signed its cards, whatever was revoked since.
    pub fn trace(&self, roster: &VerifiedRoster) -> Result<(), CardError> {
        if roster.keys().all(|key| key != self.registry) {
            return Err(CardError::OtherRegistry);
        }
        for signed in &self.cards {
            signed.check_signatures()?;
            let parties =
                [(&signed.card.developer, true, "a publisher's"), (&signed.card.operator, false, "an operator's")];
            for (signer, is_publisher, role) in parties {
                if roster.member(signer).is_none_or(|member| member.role.is_publisher() != is_publisher) {
                    return Err(Distrust::NotEnrolled { name: signer.name.clone(), role }.into());
                }
            }
        }
        Ok(())
    }
}
