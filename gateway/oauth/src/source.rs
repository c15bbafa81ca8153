//! The tokens that Warden presents to one tool server.

mod endpoint;
mod slot;

use std::{convert::Infallible, path::Path, sync::Arc};

use quick_cache::sync::Cache;
use url::Url;
use warden_config::{Grant, OAuth};
use warden_model::Secret;

use self::{endpoint::Endpoint, slot::Slot};
use crate::Error;

const MAX_CACHED_CALLERS: usize = 10_000;

pub struct TokenSource {
    grant: Grant,
    endpoint: Arc<Endpoint>,
    gateway: Slot,
    /// By issuer, user and agent.
    callers: Cache<[String; 3], Arc<Slot>>,
}

/// A caller who signed in with a JWT.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub issuer: &'a str,
    pub user: &'a str,
    pub agent: &'a str,
    pub token: &'a str,
}

impl Subject<'_> {
    fn caller(&self) -> [String; 3] {
        [self.issuer, self.user, self.agent].map(str::to_owned)
    }
}

impl TokenSource {
    /// Nothing is read or sent until a token is wanted.
    pub fn new(oauth: &OAuth, server: &Url, ca_file: Option<&Path>) -> Self {
        Self {
            grant: oauth.grant,
            endpoint: Arc::new(Endpoint::new(oauth, server, ca_file)),
            gateway: Slot::default(),
            callers: Cache::new(MAX_CACHED_CALLERS),
        }
    }

    /// The token for a request that is made on `subject`'s behalf.
    pub async fn token(&self, subject: Option<Subject<'_>>) -> Result<Secret, Error> {
        let token = match self.grant {
            Grant::ClientCredentials => self.gateway_token().await?,
            Grant::TokenExchange => self.exchange(subject.ok_or(Error::SignInRequired)?).await?,
        };
        refuse_passthrough(&token, subject.map(|subject| subject.token))?;
        Ok(token)
    }

    /// The gateway's own token, by client credentials, whatever the configured grant.
    pub async fn gateway_token(&self) -> Result<Secret, Error> {
        self.gateway.token(&self.endpoint, None).await
    }

    /// Those that a request on `subject`'s behalf may have carried. Nothing is fetched.
    pub fn recent_tokens(&self, subject: Option<Subject<'_>>) -> Vec<Secret> {
        let exchanged = subject.and_then(|subject| self.callers.peek(&subject.caller()));
        exchanged.as_deref().unwrap_or(&self.gateway).recent_tokens()
    }

    /// Forgets a token that the server answered 401 to. One that has since replaced it is kept.
    pub fn reject(&self, token: &Secret) {
        self.gateway.reject(token);
        self.callers.retain(|_, slot| {
            slot.reject(token);
            true
        });
    }

    async fn exchange(&self, subject: Subject<'_>) -> Result<Secret, Error> {
        let Ok(slot) = self.callers.get_or_insert_with(&subject.caller(), || Ok::<_, Infallible>(Arc::default()));
        slot.token(&self.endpoint, Some(subject.token)).await
    }
}

fn refuse_passthrough(token: &Secret, callers: Option<&str>) -> Result<(), Error> {
    match callers {
        Some(callers) if token.expose().contains(callers) => Err(Error::Passthrough),
        _ => Ok(()),
    }
}
