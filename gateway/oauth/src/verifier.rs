//! Who a caller is, by the JWT that they present.

mod challenge;
mod claims;
mod discovery;
mod jwt;
mod key;
mod keyring;

use std::sync::Arc;

use jiff::Timestamp;
use quick_cache::sync::Cache;
use warden_config::Issuer;
use warden_model::Digest;

use self::{claims::Validity, jwt::Jwt, keyring::Keyring};
use crate::Error;

const MAX_CACHED_TOKENS: usize = 20_000;

pub struct Verifier {
    issuers: Vec<Trusted>,
    verified: Cache<Digest, Verified>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub issuer: String,
    /// The agent's name in the configuration.
    pub agent: String,
    /// Unique only together with `issuer`.
    pub user: String,
    pub expires: Timestamp,
}

/// Why a token does not sign its bearer in. It quotes nothing from the token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    /// Answer 401.
    #[error("{0}")]
    Invalid(String),
    /// Answer 403. It lists every scope that is needed, so that the client signs in again only once.
    #[error("the token needs these scopes: {}", .0.join(" "))]
    InsufficientScope(Vec<String>),
    /// Answer 503: the token may be good, but its issuer's keys cannot be read.
    #[error("{0}")]
    Unavailable(String),
}

struct Trusted {
    settings: Issuer,
    keyring: Keyring,
}

#[derive(Clone)]
struct Verified {
    identity: Arc<Identity>,
    validity: Validity,
    /// An index into `Verifier::issuers`.
    issuer: usize,
    key: Digest,
}

impl Verifier {
    /// Keys are fetched when the first token needs them, so a provider that is down does not stop the start.
    pub fn new(issuers: &[Issuer]) -> Result<Self, Error> {
        let trust = |settings: &Issuer| Ok(Trusted { settings: settings.clone(), keyring: Keyring::new(settings)? });
        let issuers = issuers.iter().map(trust).collect::<Result<_, Error>>()?;
        Ok(Self { issuers, verified: Cache::new(MAX_CACHED_TOKENS) })
    }

    pub async fn verify(&self, token: &str, now: Timestamp) -> Result<Arc<Identity>, Rejection> {
        let digest = Digest::of(token);
        if let Some(verified) = self.verified.get(&digest) {
            verified.validity.check(now)?;
            if self.issuers[verified.issuer].keyring.holds(verified.key, now) {
                return Ok(verified.identity);
            }
        }
        // Boxed, so that the future of a repeat stays small.
        let verified = Box::pin(self.examine(token, now)).await?;
        self.verified.insert(digest, verified.clone());
        Ok(verified.identity)
    }

    async fn examine(&self, token: &str, now: Timestamp) -> Result<Verified, Rejection> {
        let jwt = Jwt::parse(token)?;
        let issuer = claims::choose_issuer(&jwt.claims, self.issuers.iter().map(|trusted| &trusted.settings))?;
        let Trusted { settings, keyring } = &self.issuers[issuer];
        let key = keyring.signer(&jwt, now).await?;
        let validity = Validity::of(&jwt.claims)?;
        validity.check(now)?;
        let identity = claims::identify(&jwt.claims, settings, validity)?;
        Ok(Verified { identity: Arc::new(identity), validity, issuer, key })
    }
}

impl Rejection {
    fn invalid(message: impl AsRef<str>) -> Self {
        Self::Invalid(challenge::quotable(message.as_ref()))
    }
}
