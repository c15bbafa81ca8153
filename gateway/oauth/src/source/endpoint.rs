//! Requests to a token endpoint: client credentials (RFC 6749) and token exchange (RFC 8693).

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use reqwest::{Client, StatusCode, header::ACCEPT};
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::OnceCell, task};
use url::{Url, form_urlencoded};
use warden_config::{OAuth, Resource};
use warden_model::Secret;

use super::refuse_passthrough;
use crate::{
    Error,
    error::bare,
    http::{self, Answer},
};

const EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
const JWT: &str = "urn:ietf:params:oauth:token-type:jwt";

const DEFAULT_LIFETIME: Duration = Duration::from_mins(5);
const MAX_LIFETIME: Duration = Duration::from_hours(24);

/// Only these codes are repeated. The rest of a refusal could quote the secret or the caller's token.
const REFUSALS: [(&str, &str); 8] = [
    ("invalid_client", "check `client_id` and `client_secret`"),
    ("unauthorized_client", "check the client's secret, and that the provider allows it this grant"),
    ("unsupported_grant_type", "enable this grant at the provider"),
    ("invalid_scope", "check `scopes`"),
    (
        "invalid_target",
        "check `audience`, and that the provider knows the server's URL as a resource, or set `resource`",
    ),
    ("invalid_grant", "check that the provider accepts the caller's token"),
    ("invalid_request", "see the provider's log"),
    ("access_denied", "see the provider's log"),
];

pub struct Endpoint {
    settings: OAuth,
    resource: Option<String>,
    ca_file: Option<PathBuf>,
    client: OnceCell<Client>,
    /// The provider last took the secret in the form (`client_secret_post`), not in the header.
    secret_in_form: AtomicBool,
}

#[derive(Deserialize)]
struct Issued {
    access_token: String,
    token_type: Option<String>,
    issued_token_type: Option<String>,
    /// A number, which some providers send as a string.
    #[serde(default)]
    expires_in: Value,
}

impl Endpoint {
    pub fn new(settings: &OAuth, server: &Url, ca_file: Option<&Path>) -> Self {
        Self {
            settings: settings.clone(),
            resource: match &settings.resource {
                Resource::ServerUrl => Some(canonical(server)),
                Resource::Named(uri) => Some(uri.clone()),
                Resource::Omitted => None,
            },
            ca_file: ca_file.map(Path::to_owned),
            client: OnceCell::new(),
            secret_in_form: AtomicBool::new(false),
        }
    }

    /// A token and its lifetime: in exchange for `subject_token`, or else the client's own.
    pub async fn request(&self, subject_token: Option<&str>) -> Result<(Secret, Duration), Error> {
        let in_form = self.secret_in_form.load(Ordering::Relaxed);
        let mut answer = self.post(subject_token, in_form).await?;
        // Providers fix the method for each client, so their metadata would not say which one this client has.
        if refuses_client(&answer) {
            let second = self.post(subject_token, !in_form).await?;
            if !refuses_client(&second) {
                self.secret_in_form.store(!in_form, Ordering::Relaxed);
                answer = second;
            }
        }
        if let Some((code, advice)) = refusal(&answer) {
            return Err(Error::Refused { url: bare(&self.settings.token_url), code, advice });
        }
        let issued: Issued = answer.success("an access token")?;
        if !issued.is_bearer_token() {
            return Err(Error::bad_answer(&self.settings.token_url, "sent something other than a bearer access token"));
        }
        let lifetime = issued.lifetime();
        let token = Secret::new(issued.access_token);
        // Checked before it is cached, or it would be served once the caller has a newer token.
        refuse_passthrough(&token, subject_token)?;
        Ok((token, lifetime))
    }

    pub fn interrupted(&self) -> Error {
        Error::Unreachable { url: bare(&self.settings.token_url), problem: "the request was interrupted".to_owned() }
    }

    async fn post(&self, subject_token: Option<&str>, secret_in_form: bool) -> Result<Answer, Error> {
        let OAuth { client_id, client_secret, scopes, audience, .. } = &self.settings;
        let scope = scopes.join(" ");
        let mut form = match subject_token {
            Some(token) => vec![
                ("grant_type", EXCHANGE),
                ("subject_token", token),
                ("subject_token_type", ACCESS_TOKEN),
                ("requested_token_type", ACCESS_TOKEN),
            ],
            None => vec![("grant_type", "client_credentials")],
        };
        form.extend(self.resource.as_deref().map(|resource| ("resource", resource)));
        form.extend(audience.as_deref().map(|audience| ("audience", audience)));
        form.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));

        let mut request = self.client().await?.post(self.settings.token_url.clone()).header(ACCEPT, "application/json");
        if secret_in_form {
            form.extend([("client_id", client_id.as_str()), ("client_secret", client_secret.expose())]);
        } else {
            // RFC 6749 form-encodes both halves before Basic joins them.
            let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encoded(client_id), Some(encoded(client_secret.expose())));
        }
        http::send(&self.settings.token_url, request.form(&form)).await
    }

    async fn client(&self) -> Result<&Client, Error> {
        let build = || async {
            let (url, ca_file) = (self.settings.token_url.clone(), self.ca_file.clone());
            task::spawn_blocking(move || http::client(&url, ca_file.as_deref()))
                .await
                .map_err(|_| self.interrupted())?
        };
        self.client.get_or_try_init(build).await
    }
}

impl Issued {
    fn is_bearer_token(&self) -> bool {
        self.token_type.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case("bearer"))
            && matches!(self.issued_token_type.as_deref(), None | Some(ACCESS_TOKEN | JWT))
            && !self.access_token.is_empty()
            && self.access_token.bytes().all(|byte| byte.is_ascii_graphic())
    }

    fn lifetime(&self) -> Duration {
        let seconds = self.expires_in.as_u64().or_else(|| self.expires_in.as_str()?.parse().ok());
        seconds.map_or(DEFAULT_LIFETIME, Duration::from_secs).min(MAX_LIFETIME)
    }
}

/// The server's URL as MCP spells it in `resource`: a root has no trailing slash.
fn canonical(resource: &Url) -> String {
    if resource.path() == "/" { resource.origin().ascii_serialization() } else { bare(resource) }
}

fn refuses_client(answer: &Answer) -> bool {
    answer.status == StatusCode::UNAUTHORIZED || matches!(refusal(answer), Some(("invalid_client", _)))
}

fn refusal(answer: &Answer) -> Option<(&'static str, &'static str)> {
    let body: Value = answer.json()?;
    REFUSALS.into_iter().find(|(code, _)| body["error"] == *code)
}
