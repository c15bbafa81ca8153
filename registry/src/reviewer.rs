//! A reviewer's key. Its private half is derived from a passphrase each time, and is never stored.

use std::{collections::BTreeMap, fmt, str::FromStr};

use argon2::{Algorithm, Argon2, Block, Params, Version};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use unicode_normalization::UnicodeNormalization;
use zeroize::Zeroizing;

use crate::{KeyError, LaterFormat, PublicKey, Signed, SigningKey, Statement, key::decode};

/// It stands for the costs below, so that others can follow under another prefix.
const PREFIX: &str = "reviewer1";

/// The second choice of RFC 9106.
const MEMORY_KIB: u32 = 64 << 10;
const PASSES: u32 = 3;
const LANES: u32 = 4;

/// Anyone who can read the config can test guesses against the public key.
const LEAST_GUESSES: u64 = 1_000_000_000_000;

pub type Reviewers = BTreeMap<String, ReviewerKey>;

/// The public half, with the salt that the private half is derived with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReviewerKey {
    salt: [u8; 16],
    pub(crate) public: PublicKey,
}

/// Wiped when dropped.
pub struct Passphrase(Zeroizing<String>);

/// Someone who can sign. AWS-LC wipes the key when this is dropped.
pub struct Reviewer {
    pub(crate) name: String,
    key: SigningKey,
}

#[derive(Debug, thiserror::Error)]
pub enum PassphraseError {
    #[error("that passphrase is too easy to guess; use five or more unrelated words")]
    Weak,
    #[error("that is not the passphrase of the reviewer `{0}`")]
    Wrong(String),
    #[error("cannot derive a key: {0}")]
    Derivation(String),
}

impl Passphrase {
    /// Normalised, so that another keyboard gives the same key.
    pub fn new(typed: &str) -> Self {
        // Room for the longest expansion, as growing would leave copies behind.
        let mut text = Zeroizing::new(String::with_capacity(typed.len() * 11));
        text.extend(typed.nfkc());
        Self(text)
    }

    fn derive(&self, salt: &[u8; 16]) -> Result<SigningKey, PassphraseError> {
        let params = Params::new(MEMORY_KIB, PASSES, LANES, None).map_err(underivable)?;
        let mut memory = Zeroizing::new(vec![Block::default(); params.block_count()]);
        let mut seed = Zeroizing::new([0; 32]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into_with_memory(self.0.as_bytes(), salt, &mut *seed, &mut memory[..])
            .map_err(underivable)?;
        SigningKey::from_bytes(&seed).map_err(underivable)
    }
}

impl ReviewerKey {
    /// `salt` must be random.
    pub fn generate(name: &str, passphrase: &Passphrase, salt: [u8; 16]) -> Result<Self, PassphraseError> {
        let strength = zxcvbn::zxcvbn(&passphrase.0, &[name, "warden", "reviewer"]);
        if !strength.is_ok_and(|strength| strength.guesses() >= LEAST_GUESSES) {
            return Err(PassphraseError::Weak);
        }
        Ok(Self { salt, public: passphrase.derive(&salt)?.public() })
    }

    pub fn unlock(&self, name: &str, passphrase: &Passphrase) -> Result<Reviewer, PassphraseError> {
        let key = passphrase.derive(&self.salt)?;
        if key.public() != self.public {
            return Err(PassphraseError::Wrong(name.to_owned()));
        }
        Ok(Reviewer { name: name.to_owned(), key })
    }
}

impl Reviewer {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn sign<T: Statement>(&self, statement: T) -> Signed<T> {
        Signed::new(statement, &self.key)
    }
}

impl FromStr for ReviewerKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        LaterFormat::check_prefix(text, "reviewer", 1)?;
        match text.split('.').collect::<Vec<_>>()[..] {
            [PREFIX, salt, public] => Ok(Self { salt: decode(salt, "reviewer's key")?, public: public.parse()? }),
            _ => Err(KeyError::Invalid("reviewer's key")),
        }
    }
}

impl fmt::Display for ReviewerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}.{}.{}", BASE64.encode(self.salt), self.public)
    }
}

fn underivable(cause: impl ToString) -> PassphraseError {
    PassphraseError::Derivation(cause.to_string())
}
