//! Single requests to Vault. What Vault says of a failure is never repeated, as it can quote a credential.

use std::time::Duration;

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value};
use warden_config::vault::{Fields, Vault};
use warden_model::Secret;

use crate::{bounded, tls, upstream::root_cause};

pub const TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 2 << 20;
const CATCH_UP_PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(300), Duration::from_secs(1)];
const LONGEST_LIFE: Duration = Duration::from_hours(10 * 366 * 24);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("Vault cannot be reached: {0}")]
    Unreachable(String),
    #[error("Vault answered HTTP {0}{advice}", advice = advice(*.0))]
    Refused(StatusCode),
    #[error("Vault refused Warden's sign-in with HTTP {0}; check the credentials under `vault`")]
    SignIn(StatusCode),
    #[error("{0}")]
    Unusable(String),
}

pub struct Api {
    pub settings: Vault,
    client: Result<reqwest::Client, Error>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub lease_id: String,
    lease_duration: u64,
    client_token: String,
    data: Option<Map<String, Value>>,
    pub auth: Option<Box<Answer>>,
}

impl Api {
    pub fn new(settings: &Vault) -> Self {
        let builder = tls::http_client(&settings.url, settings.ca_file.as_deref()).map_err(Error::local);
        // A connection belongs to the runtime that made it, and a config is read in a runtime that then ends.
        let client = builder.and_then(|it| it.timeout(TIMEOUT).pool_max_idle_per_host(0).build().map_err(Error::local));
        Self { settings: settings.clone(), client }
    }

    /// With a `body` it is a POST, and without one a GET.
    pub async fn send(&self, token: Option<&Secret>, path: &str, body: Option<&Value>) -> Result<Answer, Error> {
        // A standby node answers 412, having done nothing, until it has heard of a new token.
        for pause in CATCH_UP_PAUSES {
            match self.send_once(token, path, body).await {
                Err(error) if error.is(StatusCode::PRECONDITION_FAILED) => tokio::time::sleep(pause).await,
                outcome => return outcome,
            }
        }
        self.send_once(token, path, body).await
    }

    async fn send_once(&self, token: Option<&Secret>, path: &str, body: Option<&Value>) -> Result<Answer, Error> {
        let mut url = self.settings.url.clone();
        if let Ok(mut steps) = url.path_segments_mut() {
            steps.pop_if_empty().push("v1").extend(path.split('/'));
        }
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let mut request = self.client.clone()?.request(method, url).header("x-vault-request", "true");
        let namespace = self.settings.namespace.as_deref();
        for (name, value) in [("x-vault-token", token.map(Secret::expose)), ("x-vault-namespace", namespace)] {
            request = value.into_iter().fold(request, |request, value| request.header(name, value));
        }
        let unreachable = |error: reqwest::Error| {
            let cause = root_cause(&error.without_url());
            let is_private = cause.contains("UnknownIssuer");
            Error::Unreachable(
                cause + if is_private { "; if a private authority signed it, set `vault.ca_file`" } else { "" },
            )
        };
        let mut response =
            body.into_iter().fold(request, |it, body| it.json(body)).send().await.map_err(unreachable)?;
        if !response.status().is_success() {
            return Err(Error::Refused(response.status()));
        }
        let text = bounded::read(&mut response, LARGEST_ANSWER).await.map_err(unreachable)?;
        let text = text.ok_or_else(|| Error::Unusable("Vault sent more than 2 MiB".into()))?;
        let answer = if text.is_empty() { Ok(Answer::default()) } else { warden_model::json::deserialize(&text) };
        answer.map_err(|_| Error::Unusable("`vault.url` did not answer as Vault does".into()))
    }
}

impl Answer {
    /// Of a lease, or under `auth` of a token.
    pub fn life(&self) -> Duration {
        Duration::from_secs(self.lease_duration).min(LONGEST_LIFE)
    }

    /// Of a token that was looked up.
    pub fn life_left(&self) -> Duration {
        let seconds = self.data.as_ref().and_then(|data| data.get("ttl")?.as_u64());
        Duration::from_secs(seconds.unwrap_or_default()).min(LONGEST_LIFE)
    }

    pub fn token(&self) -> Secret {
        Secret::new(&*self.client_token)
    }

    /// Those that are text or numbers. Version 2 of the KV engine keeps them one level down.
    pub fn fields(&self) -> Fields {
        let Some(data) = &self.data else { return Fields::new() };
        let versioned = data.get("data").and_then(Value::as_object).filter(|_| data.contains_key("metadata"));
        let text = |value: &Value| match value {
            Value::String(text) => Some(Secret::new(&**text)),
            Value::Number(number) => Some(Secret::new(number.to_string())),
            _ => None,
        };
        versioned.unwrap_or(data).iter().filter_map(|(name, value)| Some((name.clone(), text(value)?))).collect()
    }
}

impl Error {
    pub fn local(cause: impl std::fmt::Display) -> Self {
        Self::Unusable(format!("Warden cannot ask Vault: {cause}"))
    }

    /// Whether Vault has judged the request, so that the same one would fare no better later.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refused(status) if status.is_client_error() && !matches!(status.as_u16(), 408 | 412 | 429))
    }

    pub fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Refused(own) if *own == status)
    }
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..=399 => "; set `vault.url` to the active node, or to one that forwards",
        400 | 404 => "; check the path",
        403 => "; Warden's policy in Vault does not allow it",
        429 => "; a quota limits how often Warden may ask",
        503 => "; it may be sealed",
        _ => "; its log has the cause",
    }
}
