//! Ed25519 keys. Each signature is over a purpose and a digest, so none can be reused for another purpose.

use std::{fmt, str::FromStr};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::{Engine, display::Base64Display, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use warden_model::{Digest, Secret, json::Document};

use crate::LaterFormat;

pub struct SigningKey(Ed25519KeyPair);

/// Written as unpadded base64url, like [`Signature`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey([u8; 32]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature([u8; 64]);

#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Manifest,
    Publication,
    Roster,
    Handover,
    CardDeveloper,
    CardOperator,
    Proof,
    Receipt,
    Checkpoint,
    Resolution,
    TaskGrant,
    Delegation,
    Event,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("not a valid Ed25519 {0}")]
    Invalid(&'static str),
    #[error("not a key for this Warden: {0}")]
    Format(#[from] LaterFormat),
}

/// What is signed for a value: the digest of its canonical JSON, so that other languages can compute it.
#[expect(clippy::expect_used, reason = "what nests freely was read by serde_json, which allows no more depth")]
pub(crate) fn digest_of(value: &impl Serialize) -> Digest {
    let document = serde_json::to_vec(value).ok().and_then(|json| Document::parse(json).ok());
    document.expect("plain data is JSON").root().digest()
}

impl SigningKey {
    /// Leads a key's file, so that another format can follow under another prefix.
    pub const PREFIX: &str = "key1.";

    /// `seed` is [`Self::PREFIX`] and 32 random bytes in unpadded base64url.
    pub fn from_seed(seed: &Secret) -> Result<Self, KeyError> {
        LaterFormat::check_prefix(seed.expose(), "key", 1)?;
        let bytes = seed.expose().strip_prefix(Self::PREFIX).ok_or(KeyError::Invalid("private key"))?;
        Self::from_bytes(&decode(bytes, "private key")?)
    }

    pub(crate) fn from_bytes(seed: &[u8; 32]) -> Result<Self, KeyError> {
        Ed25519KeyPair::from_seed_unchecked(seed).map(Self).map_err(|_| KeyError::Invalid("private key"))
    }

    pub fn public(&self) -> PublicKey {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(self.0.public_key().as_ref());
        PublicKey(bytes)
    }

    pub fn sign(&self, purpose: Purpose, digest: Digest) -> Signature {
        let mut bytes = [0; 64];
        bytes.copy_from_slice(self.0.sign(&purpose.message(digest)).as_ref());
        Signature(bytes)
    }
}

impl PublicKey {
    #[must_use]
    pub fn signed(&self, purpose: Purpose, digest: Digest, signature: &Signature) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(&purpose.message(digest), &signature.0).is_ok()
    }
}

impl Purpose {
    fn message(self, digest: Digest) -> Vec<u8> {
        let prefix: &[u8] = match self {
            Self::Manifest => b"warden manifest\0",
            Self::Publication => b"warden publication\0",
            Self::Roster => b"warden list\0",
            Self::Handover => b"warden handover\0",
            Self::CardDeveloper => b"warden card developer\0",
            Self::CardOperator => b"warden card operator\0",
            Self::Proof => b"warden proof\0",
            Self::Receipt => b"warden receipt\0",
            Self::Checkpoint => b"warden checkpoint\0",
            Self::Resolution => b"warden resolution\0",
            Self::TaskGrant => b"warden grant\0",
            Self::Delegation => b"warden delegation\0",
            Self::Event => b"warden event\0",
        };
        [prefix, &digest.0].concat()
    }
}

pub(crate) fn decode<const N: usize>(text: &str, what: &'static str) -> Result<[u8; N], KeyError> {
    BASE64.decode(text).ok().and_then(|bytes| bytes.try_into().ok()).ok_or(KeyError::Invalid(what))
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        decode(text, "public key").map(Self)
    }
}

impl FromStr for Signature {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        decode(text, "signature").map(Self)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Base64Display::new(&self.0, &BASE64).fmt(f)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Base64Display::new(&self.0, &BASE64).fmt(f)
    }
}

macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    )*};
}

stored_as_text!(PublicKey, Signature);
