//! This process's sign-in to Vault: one token, renewed while Vault allows it and then replaced.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use warden_config::vault::{Login, Vault};
use warden_model::Secret;

use super::api::{Answer, Api, Error, TIMEOUT};

const LOOKUP: &str = "auth/token/lookup-self";
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// Vault locks an AppRole out after five refusals, and forgets them only after 15 minutes with none.
const REFUSAL_STANDS: Duration = Duration::from_mins(16);

/// A config is read before there is a gateway to own its session.
static SESSIONS: Mutex<Vec<Arc<Session>>> = Mutex::new(Vec::new());

pub struct Session {
    api: ArcSwap<Api>,
    standing: Arc<tokio::sync::Mutex<Standing>>,
}

#[derive(Default)]
struct Standing {
    held: Option<Held>,
    /// The AppRole credentials that Vault has refused, and when.
    refused: Vec<(Login, Instant)>,
}

#[derive(Clone)]
pub struct Token {
    secret: Secret,
    /// Another has taken its place. Vault ends a token's leases with it, so those need replacing too.
    pub superseded: CancellationToken,
}

struct Held {
    token: Token,
    /// As first granted. Zero for a token that never ends.
    life: Duration,
    expires: Instant,
    renew_at: Instant,
}

impl Session {
    pub fn of(settings: &Vault) -> Arc<Self> {
        let mut sessions = SESSIONS.lock();
        let is_same = |api: &Api| (&api.settings.url, &api.settings.namespace) == (&settings.url, &settings.namespace);
        sessions.iter().find(|session| is_same(&session.api.load())).cloned().unwrap_or_else(|| {
            let session =
                Arc::new(Self { api: ArcSwap::from_pointee(Api::new(settings)), standing: Default::default() });
            sessions.push(session.clone());
            session
        })
    }

    /// For settings that have just been read, and may never come into force. The session that is in force keeps its own.
    pub fn on_trial(settings: &Vault) -> Self {
        let running = Self::of(settings);
        // Another given token would supersede the one in force, and so end its leases.
        let is_apart = matches!(settings.login, Login::Token(_)) && settings.login != running.api.load().settings.login;
        let standing = if is_apart { Arc::default() } else { running.standing.clone() };
        Self { api: ArcSwap::from_pointee(Api::new(settings)), standing }
    }

    /// For settings that have come into force, and may hold newer credentials or roots.
    pub fn updated(settings: &Vault) -> Arc<Self> {
        let session = Self::of(settings);
        session.api.store(Arc::new(Api::new(settings)));
        session
    }

    /// Also gives the token that was used.
    pub async fn send(&self, path: &str, body: Option<&Value>) -> Result<(Answer, Token), Error> {
        let (mut token, api) = (self.token().await?, self.api.load_full());
        let mut answer = api.send(Some(&token.secret), path, body).await;
        // A token that was revoked gets the same answer as one that lacks a right.
        let is_forbidden =
            |answer: &Result<Answer, Error>| answer.as_ref().is_err_and(|it| it.is(StatusCode::FORBIDDEN));
        if is_forbidden(&answer) && is_forbidden(&api.send(Some(&token.secret), LOOKUP, None).await) {
            token.superseded.cancel();
            token = self.token().await?;
            answer = api.send(Some(&token.secret), path, body).await;
        }
        Ok((answer?, token))
    }

    pub async fn revoke(&self, lease: &str) -> Result<(), Error> {
        self.send(&format!("sys/leases/revoke/{lease}"), Some(&json!({"sync": true}))).await.map(drop)
    }

    pub async fn token(&self) -> Result<Token, Error> {
        let standing = timeout(TIMEOUT, self.standing.lock()).await;
        let mut standing = standing.map_err(|_| Error::Unreachable("it is not answering".into()))?;
        let (Standing { held, refused }, api) = (&mut *standing, self.api.load_full());
        held.take_if(|held| held.token.superseded.is_cancelled());
        if let Some(held) = held.as_mut()
            && !matches!(&api.settings.login, Login::Token(given) if *given != held.token.secret)
            && (held.life.is_zero() || Instant::now() < held.renew_at || held.renew(&api).await)
        {
            return Ok(held.token.clone());
        }
        match (sign_in_unless(refused, &api).await, held.as_mut()) {
            (Ok(mut new), old) => {
                match old {
                    Some(old) if old.token.secret == new.token.secret => new.token = old.token.clone(),
                    Some(old) => old.token.superseded.cancel(),
                    None => {}
                }
                Ok(held.insert(new).token.clone())
            }
            (Err(_), Some(old)) if Instant::now() < old.expires => {
                old.renew_at = halfway(old.expires);
                Ok(old.token.clone())
            }
            (Err(error), _) => Err(error),
        }
    }
}

impl Held {
    /// False once Vault gives it much less than a full life, or has failed for so long that little is left.
    async fn renew(&mut self, api: &Api) -> bool {
        let asked = Instant::now();
        let granted = match api.send(Some(&self.token.secret), "auth/token/renew-self", Some(&json!({}))).await {
            Ok(answer) => answer.auth.map(|auth| auth.life()),
            // A new token would replace every lease, and the processes that hold them.
            Err(error) if !error.is_final() && Instant::now() + self.life / 4 < self.expires => {
                self.renew_at = halfway(self.expires);
                return true;
            }
            Err(_) => None,
        };
        let Some(granted) = granted else { return false };
        self.expires = asked + granted;
        self.renew_at = halfway(self.expires);
        granted * 4 >= self.life * 3
    }
}

async fn sign_in_unless(refused: &mut Vec<(Login, Instant)>, api: &Api) -> Result<Held, Error> {
    let login = &api.settings.login;
    refused.retain(|(_, when)| when.elapsed() < REFUSAL_STANDS);
    if refused.iter().any(|(known, _)| known == login) {
        return Err(Error::SignIn(StatusCode::BAD_REQUEST));
    }
    let outcome = sign_in(api).await;
    // A role that is locked out already gets 403, which counts for nothing.
    if let (Login::AppRole { .. }, Err(Error::SignIn(StatusCode::BAD_REQUEST))) = (login, &outcome) {
        refused.push((login.clone(), Instant::now()));
    }
    outcome
}

async fn sign_in(api: &Api) -> Result<Held, Error> {
    let asked = Instant::now();
    let granted = match &api.settings.login {
        Login::Token(token) => api.send(Some(token), LOOKUP, None).await.map(|it| (token.clone(), it.life_left())),
        Login::AppRole { mount, role_id, secret_id } => {
            log_in(api, mount, json!({"role_id": role_id, "secret_id": secret_id.expose()})).await
        }
        Login::Kubernetes { mount, role, jwt } => log_in(api, mount, json!({"role": role, "jwt": jwt.expose()})).await,
    };
    let (secret, life) = granted.map_err(|error| match error {
        Error::Refused(status) if error.is_final() => Error::SignIn(status),
        other => other,
    })?;
    let token = Token { secret, superseded: CancellationToken::new() };
    Ok(Held { token, life, expires: asked + life, renew_at: halfway(asked + life) })
}

async fn log_in(api: &Api, mount: &str, body: Value) -> Result<(Secret, Duration), Error> {
    let auth = api.send(None, &format!("auth/{mount}/login"), Some(&body)).await?.auth;
    auth.map(|auth| (auth.token(), auth.life())).ok_or_else(|| Error::Unusable("Vault gave no token".into()))
}

fn halfway(end: Instant) -> Instant {
    let now = Instant::now();
    now + (end.saturating_duration_since(now) / 2).max(SHORTEST_PAUSE)
}
