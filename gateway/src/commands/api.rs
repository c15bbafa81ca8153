//! A running gateway, as the commands beside an agent reach it.

use std::{path::Path, time::Duration};

use http::{HeaderMap, HeaderValue, Method, StatusCode, header::AUTHORIZATION};
use miette::{IntoDiagnostic, ensure, miette};
use reqwest::{Client, ClientBuilder, RequestBuilder};
use serde_json::Value;
use url::Url;
use warden_model::Secret;

use crate::{bounded, terminal::printable, tls, upstream::root_cause};

/// Clients' configs read the agent's credential from here.
pub const KEY_VARIABLE: &str = "WARDEN_API_KEY";

/// Set by `warden run`, so that its task wins over a key that a client's config names.
pub const TASK_VARIABLE: &str = "WARDEN_TASK_TOKEN";

const LARGEST_ANSWER: usize = 1 << 20;

/// The routes under `/v1`.
pub struct Api {
    client: Client,
    base: String,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Failure {
    #[error("Warden does not answer at {base} ({cause}); is `warden serve` running?")]
    Silent { base: String, cause: String },
    #[error("Warden answered HTTP {status}: {reason}")]
    Refused { status: StatusCode, reason: String },
}

impl Failure {
    /// Whether sending the same again would be of no use.
    pub fn is_final(&self) -> bool {
        let may_pass = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
        matches!(self, Self::Refused { status, .. } if status.is_client_error() && !may_pass.contains(status))
    }
}

impl Api {
    /// `url` is the gateway's, or that of its `/mcp` or `/mcp/SERVER`. Each request gets `timeout`.
    pub fn new(url: &Url, key: &Secret, ca_file: Option<&Path>, timeout: Duration) -> miette::Result<Self> {
        check_url(url)?;
        Self::with_client(url, client(url, key, ca_file)?.timeout(timeout).pool_max_idle_per_host(0))
    }

    /// For proving a card. Requests in quick succession share a connection, and so reach the same gateway.
    pub fn anonymous(url: &Url, ca_file: Option<&Path>, timeout: Duration) -> miette::Result<Self> {
        check_url(url)?;
        Self::with_client(
            url,
            tls::http_client(url, ca_file)?.timeout(timeout).pool_idle_timeout(Duration::from_secs(1)),
        )
    }

    fn with_client(url: &Url, client: ClientBuilder) -> miette::Result<Self> {
        let client = client.build().into_diagnostic()?;
        let path = url.path().trim_end_matches('/');
        let above = path.strip_suffix("/mcp").or_else(|| Some(path.rsplit_once("/mcp/")?.0));
        let base = url.origin().ascii_serialization() + above.unwrap_or(path);
        Ok(Self { client, base })
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/v1/{route}", self.base))
    }

    /// The answer is null unless it is JSON.
    pub async fn send(&self, request: RequestBuilder, expected: StatusCode) -> Result<Value, Failure> {
        let silent = |error: reqwest::Error| Failure::Silent { base: self.base.clone(), cause: root_cause(&error) };
        let mut response = request.send().await.map_err(silent)?;
        let Some(body) = bounded::read(&mut response, LARGEST_ANSWER).await.map_err(silent)? else {
            return Err(Failure::Refused { status: response.status(), reason: "its answer is over 1 MiB".into() });
        };
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        // Closing a task answers with a report, and not with nothing, if it had a plan.
        if response.status() == expected || expected == StatusCode::NO_CONTENT && answer["receipt"].is_string() {
            return Ok(answer);
        }
        let reason = answer["error"]["message"].as_str().unwrap_or("that is not a gateway's answer; check the URL");
        Err(Failure::Refused { status: response.status(), reason: printable(reason) })
    }
}

pub fn check_url(url: &Url) -> miette::Result<()> {
    ensure!(matches!(url.scheme(), "http" | "https"), "`--url` must start with http:// or https://");
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        help = "pass the key in a file or a variable, as `--help` says",
        "`--url` must hold no credential, as other users can read a command line"
    );
    Ok(())
}

/// Signs in with `key`, sends it nowhere but to `url`, and sends nothing twice.
pub fn client(url: &Url, key: &Secret, ca_file: Option<&Path>) -> miette::Result<ClientBuilder> {
    let mut bearer = HeaderValue::try_from(format!("Bearer {}", key.expose()))
        .map_err(|_| miette!("the key must be one line of printable ASCII"))?;
    bearer.set_sensitive(true);
    Ok(tls::http_client(url, ca_file)?.default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)])))
}

/// None if the file is blank.
pub fn read_key(file: &Path) -> miette::Result<Option<Secret>> {
    // The path is not repeated, in case the key itself was given.
    Ok(trimmed(&warden_config::read_text(file).map_err(|error| miette!("cannot read `--key-file`: {error}"))?))
}

pub fn secret_in(variable: &str) -> Option<Secret> {
    trimmed(&super::environment(variable)?)
}

fn trimmed(text: &str) -> Option<Secret> {
    Some(text.trim()).filter(|key| !key.is_empty()).map(Secret::new)
}
