//! When an issuer's keys are fetched, and how long they are believed.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use warden_config::Issuer;
use warden_model::Digest;

use super::{Rejection, discovery::Publisher, jwt::Jwt, key::Key};
use crate::{Error, renewable::Renewable};

/// Keys this old are fetched again, while callers go on.
const STALE: SignedDuration = SignedDuration::from_mins(5);
/// After this long without a try, callers wait for one: a quiet gateway must not honour a key that is long gone.
const IDLE: SignedDuration = SignedDuration::from_mins(10);
/// Keys this old are not believed, even if there are no newer ones to be had.
const EXPIRED: SignedDuration = SignedDuration::from_hours(1);
/// The pause after a fetch that failed, or that a stranger's token could have caused.
const PAUSE: SignedDuration = SignedDuration::from_secs(5);

pub struct Keyring {
    publisher: Arc<Publisher>,
    state: Renewable<State>,
}

#[derive(Default)]
struct State {
    keys: Arc<[Key]>,
    fetched: Option<Timestamp>,
    tried: Option<Timestamp>,
    failed: bool,
    /// The last try was for a token that no key had signed.
    provoked: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Age,
    UnknownSigner,
}

impl Keyring {
    pub fn new(settings: &Issuer) -> Result<Self, Error> {
        Ok(Self { publisher: Arc::new(Publisher::new(settings)?), state: Renewable::default() })
    }

    /// Whether the key is known to be good without asking the issuer.
    pub fn holds(&self, fingerprint: Digest, now: Timestamp) -> bool {
        let state = self.state.get();
        self.ready(&state, now) && state.keys.iter().any(|key| key.fingerprint == fingerprint)
    }

    /// The fingerprint of the key that signed `jwt`. It waits for one fetch at most.
    pub async fn signer(&self, jwt: &Jwt<'_>, now: Timestamp) -> Result<Digest, Rejection> {
        let mut state = self.state.get();
        let cause = if self.ready(&state, now) {
            if let Some(signer) = Key::find_signer(&state.keys, jwt) {
                return Ok(signer);
            }
            Cause::UnknownSigner
        } else {
            Cause::Age
        };
        if !state.paused(now) {
            state = self.state.renew(&state, self.fetch(&state, cause, now)).await;
        }
        match Key::find_signer(&state.keys, jwt) {
            Some(signer) if within(EXPIRED, state.fetched, now) => Ok(signer),
            _ if state.failed => Err(Rejection::Unavailable("the issuer's keys cannot be read: try again".to_owned())),
            _ => Err(Rejection::invalid("the token is not signed by any of its issuer's keys")),
        }
    }

    /// Whether `state` may be used at once. If it is stale, its successor is sent for.
    fn ready(&self, state: &Arc<State>, now: Timestamp) -> bool {
        if within(STALE, state.fetched, now) {
            return true;
        }
        let ready = within(EXPIRED, state.fetched, now) && within(IDLE, state.tried, now);
        if ready && !state.paused(now) {
            self.state.renew_in_background(state, self.fetch(state, Cause::Age, now));
        }
        ready
    }

    fn fetch(&self, old: &Arc<State>, cause: Cause, now: Timestamp) -> impl Future<Output = State> + use<> {
        let (publisher, old) = (Arc::clone(&self.publisher), Arc::clone(old));
        async move {
            let (keys, fetched, failed) = match publisher.keys().await {
                Ok(keys) => (keys.into(), Some(now), false),
                Err(error) => {
                    tracing::warn!(issuer = publisher.issuer(), %error, "cannot read an issuer's keys");
                    (Arc::clone(&old.keys), old.fetched, true)
                }
            };
            State { keys, fetched, tried: Some(now), failed, provoked: cause == Cause::UnknownSigner }
        }
    }
}

impl State {
    fn paused(&self, now: Timestamp) -> bool {
        (self.failed || self.provoked) && within(PAUSE, self.tried, now)
    }
}

/// The distance counts either way, so a clock that is set back does not keep old keys young.
fn within(limit: SignedDuration, then: Option<Timestamp>, now: Timestamp) -> bool {
    then.is_some_and(|then| now.duration_since(then).abs() < limit)
}
