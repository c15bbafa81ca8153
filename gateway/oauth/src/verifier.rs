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
    /// A token with several audiences may sign in by another entry at another endpoint.
    verified: Cache<(Digest, Candidates), Verified>,
}

/// Where a token is presented.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// `/mcp/SERVER`.
    Server(&'a str),
    /// Any other route.
    Gateway,
    /// It only says whom a report is about, and gains its bearer nothing.
    Report,
}

/// Stands for the entries that a destination takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Candidates {
    All,
    /// Those for no one server, and those for the same server as the entry at this index.
    Beside(Option<usize>),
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

    pub async fn verify(&self, token: &str, at: Destination<'_>, now: Timestamp) -> Result<Arc<Identity>, Rejection> {
        let known_as = (Digest::of(token), self.candidates(at));
        if let Some(verified) = self.verified.get(&known_as) {
            verified.validity.check(now)?;
            if self.issuers[verified.issuer].keyring.holds(verified.key, now) {
                return Ok(verified.identity);
            }
        }
        // Boxed, so that the future of a repeat stays small.
        let verified = Box::pin(self.examine(token, at, now)).await?;
        self.verified.insert(known_as, verified.clone());
        Ok(verified.identity)
    }

    fn candidates(&self, at: Destination<'_>) -> Candidates {
        let is_own = |trusted: &Trusted| trusted.settings.server.is_some() && at.takes(&trusted.settings);
        match at {
            Destination::Report => Candidates::All,
            Destination::Server(_) | Destination::Gateway => Candidates::Beside(self.issuers.iter().position(is_own)),
        }
    }

    async fn examine(&self, token: &str, at: Destination<'_>, now: Timestamp) -> Result<Verified, Rejection> {
        let jwt = Jwt::parse(token)?;
        let issuer = claims::choose_issuer(&jwt.claims, at, self.issuers.iter().map(|trusted| &trusted.settings))?;
        let Trusted { settings, keyring } = &self.issuers[issuer];
        let key = keyring.signer(&jwt, now).await?;
        let validity = Validity::of(&jwt.claims)?;
        validity.check(now)?;
        let identity = claims::identify(&jwt.claims, settings, validity)?;
        Ok(Verified { identity: Arc::new(identity), validity, issuer, key })
    }
}

impl Destination<'_> {
    fn takes(self, entry: &Issuer) -> bool {
        match (self, &entry.server) {
            (Self::Report, _) | (_, None) => true,
            (Self::Server(server), Some(only)) => server == only,
            (Self::Gateway, Some(_)) => false,
        }
    }
}

impl Rejection {
    fn invalid(message: impl AsRef<str>) -> Self {
        Self::Invalid(challenge::quotable(message.as_ref()))
    }
}
