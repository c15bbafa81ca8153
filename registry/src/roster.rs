//! The registry's list: who may sign, what is revoked, and the keys that the registry has had.

mod succession;

use std::{collections::BTreeMap, ops::Deref};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use warden_model::{Digest, Risk};

use crate::{Claim, LaterFormat, PublicKey, Purpose, Signature, SigningKey, key::digest_of};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Roster {
    /// Each list has a higher one than the last.
    pub serial: u64,
    pub issued: Timestamp,
    /// The key that signs it.
    pub key: PublicKey,
    /// Oldest first.
    former_keys: Vec<Handover>,
    /// Nobody is ever removed, so that what they signed can still be traced.
    pub members: Vec<Member>,
    /// Manifests and cards, each with a word on what it was.
    pub revoked: BTreeMap<Digest, String>,
    /// By server: each of its manifests that was signed until then is revoked too.
    pub withdrawn: BTreeMap<String, Timestamp>,
}

/// A key's signature on its successor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Handover {
    key: PublicKey,
    signature: Signature,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub name: String,
    pub key: PublicKey,
    pub role: Role,
    pub revoked: Option<Timestamp>,
}

/// In each list of names, `*` stands for all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Role {
    /// Signs manifests, and signs cards as their developer.
    Publisher { tier: Risk, servers: Vec<String> },
    /// Signs cards as their operator.
    Operator { deployments: Vec<String> },
}

/// A member, as something that they signed names them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signer {
    pub name: String,
    pub key: PublicKey,
}

/// Made only by checking its signature, and each handover that leads to its key.
#[derive(Debug)]
pub struct VerifiedRoster(Roster);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RosterError {
    #[error("it is not a registry's list: {0}")]
    Malformed(String),
    #[error(transparent)]
    Format(#[from] LaterFormat),
    #[error("its signature does not match, so it was changed after it was signed; restore it from Git")]
    Signature,
    #[error("it is not signed by the trusted key or by a successor of it; check `registry.key`")]
    OtherKey,
    #[error("it was rolled back: it is number {offered}, and number {kept} has been seen; publish the latest list")]
    RolledBack { offered: u64, kept: u64 },
    #[error(
        "it does not descend from number {0}, which has been seen: it has that number too, or it lacks a revocation \
         or a key's rotation; restore that list, and make the change again"
    )]
    Forked(u64),
    #[error("it is dated {0:.0}, which is in the future; check both machines' clocks")]
    Early(Timestamp),
    #[error(
        "it was signed at {0:.0}, longer ago than `registry.max_age`; check that the registry can be reached, and \
         run `warden registry renew` there"
    )]
    TooOld(Timestamp),
}

/// Why the registry does not stand behind a manifest or a card.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Distrust {
    #[error("it has been revoked")]
    Revoked,
    #[error("`{name}` signed it with a key that is not enrolled as {role}; see `warden registry enrol`")]
    NotEnrolled { name: String, role: &'static str },
    #[error("the key that `{0}` signed it with has been revoked")]
    RevokedKey(String),
    #[error("`{name}` is not enrolled to sign for `{subject}`")]
    NotTheirs { name: String, subject: String },
    #[error("it has a tool of the tier `{}`, and `{name}` may publish only up to `{}`", .needed.as_str(), .held.as_str())]
    Tier { name: String, needed: Risk, held: Risk },
    #[error("it was rolled back, as a later one has been seen")]
    RolledBack,
    #[error("it is dated {0:.0}, which is in the future by this machine's clock")]
    Early(Timestamp),
}

#[derive(Serialize, Deserialize)]
struct File<R> {
    format: u32,
    signature: Signature,
    list: R,
}

impl Roster {
    pub fn new(key: PublicKey) -> Self {
        let (serial, issued) = (0, Timestamp::UNIX_EPOCH);
        let (revoked, withdrawn) = (BTreeMap::new(), BTreeMap::new());
        Self { serial, issued, key, former_keys: Vec::new(), members: Vec::new(), revoked, withdrawn }
    }

    /// Makes this the next list, and gives the text of its file.
    pub fn issue(&mut self, key: &SigningKey, now: Timestamp) -> Result<String, RosterError> {
        (self.serial, self.issued) = (self.serial.saturating_add(1), now);
        let file = File { format: FORMAT, signature: key.sign(Purpose::Roster, digest_of(&*self)), list: &*self };
        Ok(serde_json::to_string_pretty(&file).map_err(malformed)? + "\n")
    }

    pub fn hand_over(&mut self, from: &SigningKey, to: PublicKey) {
        self.former_keys.push(Handover { key: self.key, signature: from.sign(Purpose::Handover, digest_of(&to)) });
        self.key = to;
    }

    /// Oldest first.
    pub fn keys(&self) -> impl Iterator<Item = PublicKey> {
        self.former_keys.iter().map(|former| former.key).chain([self.key])
    }

    /// Revoked or not.
    pub fn member(&self, signer: &Signer) -> Option<&Member> {
        self.members.iter().find(|member| member.key == signer.key && member.name == signer.name)
    }
}

impl Member {
    pub fn signer(&self) -> Signer {
        Signer { name: self.name.clone(), key: self.key }
    }
}

impl Role {
    pub fn is_publisher(&self) -> bool {
        matches!(self, Self::Publisher { .. })
    }
}

impl VerifiedRoster {
    /// `trusted` is any key that the registry has had. With none, the list is only checked against itself.
    pub fn verify(text: &str, trusted: Option<&PublicKey>) -> Result<Self, RosterError> {
        LaterFormat::check_json(text, FORMAT)?;
        let file: File<&RawValue> = serde_json::from_str(text).map_err(malformed)?;
        let roster: Roster = serde_json::from_str(file.list.get()).map_err(malformed)?;
        if trusted.is_some_and(|trusted| roster.keys().all(|key| key != *trusted)) {
            return Err(RosterError::OtherKey);
        }
        let is_handed = |(former, next): (&Handover, PublicKey)| {
            former.key.signed(Purpose::Handover, digest_of(&next), &former.signature)
        };
        let is_signed = roster.key.signed(Purpose::Roster, digest_of(&roster), &file.signature)
            && roster.former_keys.iter().zip(roster.keys().skip(1)).all(is_handed);
        if is_signed { Ok(Self(roster)) } else { Err(RosterError::Signature) }
    }

    /// Whether a publisher was entitled to sign a manifest, and neither has been revoked.
    pub fn endorse(&self, claim: &Claim) -> Result<(), Distrust> {
        let (name, (held, servers)) = (|| claim.publisher.name.clone(), self.publisher(&claim.publisher)?);
        if !names(servers, &claim.server) {
            return Err(Distrust::NotTheirs { name: name(), subject: claim.server.clone() });
        }
        if claim.tier > held {
            return Err(Distrust::Tier { name: name(), needed: claim.tier, held });
        }
        if self.withdrawn.get(&claim.server).is_some_and(|until| claim.signed <= *until) {
            return Err(Distrust::Revoked);
        }
        self.check_unrevoked(&claim.digest)
    }

    pub(crate) fn check_unrevoked(&self, digest: &Digest) -> Result<(), Distrust> {
        if self.revoked.contains_key(digest) { Err(Distrust::Revoked) } else { Ok(()) }
    }

    pub(crate) fn publisher(&self, signer: &Signer) -> Result<(Risk, &[String]), Distrust> {
        match self.role(signer)? {
            Some(Role::Publisher { tier, servers }) => Ok((*tier, servers)),
            _ => Err(Distrust::NotEnrolled { name: signer.name.clone(), role: "a publisher's" }),
        }
    }

    pub(crate) fn check_operator(&self, signer: &Signer, deployment: &str) -> Result<(), Distrust> {
        match self.role(signer)? {
            Some(Role::Operator { deployments }) if names(deployments, deployment) => Ok(()),
            Some(Role::Operator { .. }) => {
                Err(Distrust::NotTheirs { name: signer.name.clone(), subject: deployment.to_owned() })
            }
            _ => Err(Distrust::NotEnrolled { name: signer.name.clone(), role: "an operator's" }),
        }
    }

    fn role(&self, signer: &Signer) -> Result<Option<&Role>, Distrust> {
        match self.member(signer) {
            Some(member) if member.revoked.is_some() => Err(Distrust::RevokedKey(signer.name.clone())),
            member => Ok(member.map(|member| &member.role)),
        }
    }
}

impl Deref for VerifiedRoster {
    type Target = Roster;

    fn deref(&self) -> &Roster {
        &self.0
    }
}

fn names(list: &[String], name: &str) -> bool {
    list.iter().any(|listed| listed == name || listed == "*")
}

fn malformed(error: impl ToString) -> RosterError {
    RosterError::Malformed(error.to_string())
}
