//! One holder's token, and when it is renewed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;
use warden_model::{Digest, Secret};

use super::endpoint::Endpoint;
use crate::{Error, renewable::Renewable};

/// How long a failure is repeated without asking again.
const PAUSE: Duration = Duration::from_secs(5);
/// A token is dropped this long before it expires, so that it does not expire on its way.
const MARGIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Slot(Renewable<State>);

#[derive(Default)]
struct State {
    held: Option<Arc<Held>>,
    failure: Option<Failure>,
}

struct Held {
    token: Secret,
    /// It may still be valid, and in a request that is under way.
    replaced: Option<Secret>,
    renew_at: Instant,
    drop_at: Instant,
    rejected: AtomicBool,
}

struct Failure {
    error: Error,
    until: Instant,
    /// A caller who has signed in again need not wait.
    subject_token: Option<Digest>,
}

impl Slot {
    pub async fn token(&self, endpoint: &Arc<Endpoint>, subject_token: Option<&str>) -> Result<Secret, Error> {
        let (state, now) = (self.0.get(), Instant::now());
        let failure = (state.failure.as_ref())
            .filter(|failure| now < failure.until && failure.subject_token == subject_token.map(Digest::of));
        let next = || request(Arc::clone(endpoint), subject_token.map(Secret::new), state.held.clone());

        if let Some(held) = &state.held
            && now < held.drop_at
            && !held.rejected.load(Ordering::Relaxed)
        {
            if now >= held.renew_at && failure.is_none() {
                self.0.renew_in_background(&state, next());
            }
            return Ok(held.token.clone());
        }
        if let Some(failure) = failure {
            return Err(failure.error.clone());
        }
        let renewed = self.0.renew(&state, next()).await;
        match (&renewed.failure, &renewed.held) {
            (Some(failure), _) => Err(failure.error.clone()),
            (None, Some(held)) => Ok(held.token.clone()),
            (None, None) => Err(endpoint.interrupted()),
        }
    }

    pub fn recent_tokens(&self) -> Vec<Secret> {
        self.0.get().held.iter().flat_map(|held| held.replaced.iter().chain([&held.token])).cloned().collect()
    }

    pub fn reject(&self, token: &Secret) {
        if let Some(held) = self.0.get().held.as_ref().filter(|held| held.token == *token) {
            held.rejected.store(true, Ordering::Relaxed);
        }
    }
}

async fn request(endpoint: Arc<Endpoint>, subject_token: Option<Secret>, old: Option<Arc<Held>>) -> State {
    let subject_token = subject_token.as_ref().map(Secret::expose);
    let asked = Instant::now();
    match endpoint.request(subject_token).await {
        Ok((token, lifetime)) => {
            let renew_at = asked + lifetime * 3 / 4;
            let drop_at = asked + lifetime - MARGIN.min(lifetime / 10);
            let replaced = old.map(|old| old.token.clone());
            let held = Held { token, replaced, renew_at, drop_at, rejected: AtomicBool::new(false) };
            State { held: Some(Arc::new(held)), failure: None }
        }
        Err(error) => {
            tracing::warn!(%error, "cannot get a token for a tool server");
            let failure =
                Failure { error, until: Instant::now() + PAUSE, subject_token: subject_token.map(Digest::of) };
            State { held: old, failure: Some(failure) }
        }
    }
}
