//! Requests to identity providers: bounded in time and size, and never redirected.

use std::{path::Path, time::Duration};

use reqwest::{Certificate, Client, RequestBuilder, StatusCode, redirect};
use serde::de::DeserializeOwned;
use url::Url;

use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY: usize = 1 << 20;

pub struct Answer {
    pub status: StatusCode,
    url: Url,
    body: Vec<u8>,
}

/// A client for the provider at `url`. It reads the system's roots, so it blocks for a moment.
pub fn client(url: &Url, ca_file: Option<&Path>) -> Result<Client, Error> {
    let builder = Client::builder()
        .user_agent(concat!("warden/", env!("CARGO_PKG_VERSION")))
        .timeout(TIMEOUT)
        .redirect(redirect::Policy::none())
        .tls_certs_merge(ca_file.map(read_roots).transpose()?.unwrap_or_default());
    // Metadata must not lead from TLS to plain HTTP, and a proxy must not see credentials in the clear.
    let builder = if url.scheme() == "https" { builder.https_only(true) } else { builder.no_proxy() };
    builder.build().map_err(|error| Error::unreachable(url, error))
}

/// Sends `request`, which is for `url`, and reads all of the answer.
pub async fn send(url: &Url, request: RequestBuilder) -> Result<Answer, Error> {
    let unreachable = |error| Error::unreachable(url, error);
    let mut response = request.send().await.map_err(unreachable)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        if body.len() + chunk.len() > MAX_BODY {
            return Err(Error::bad_answer(url, "sent more than 1 MiB"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Answer { status: response.status(), url: url.clone(), body })
}

impl Answer {
    /// The body of a successful answer, which should be `what`.
    pub fn success<T: DeserializeOwned>(&self, what: &str) -> Result<T, Error> {
        if !self.status.is_success() {
            return Err(Error::bad_answer(&self.url, format!("answered {}", self.status)));
        }
        self.json().ok_or_else(|| Error::bad_answer(&self.url, format!("did not send {what}")))
    }

    /// The parser's error is dropped, as it quotes the body.
    pub fn json<T: DeserializeOwned>(&self) -> Option<T> {
        warden_model::json::deserialize(&self.body).ok()
    }
}

fn read_roots(path: &Path) -> Result<Vec<Certificate>, Error> {
    let pem = warden_config::read_text(path).map_err(|error| Error::file(path, error))?;
    Certificate::from_pem_bundle(pem.as_bytes())
        .ok()
        .filter(|roots| !roots.is_empty())
        .ok_or_else(|| Error::file(path, "`ca_file` must hold certificates in PEM"))
}
