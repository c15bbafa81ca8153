//! Finding and reading an issuer's keys.

use std::path::PathBuf;

use reqwest::Client;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;
use warden_config::Issuer;

use super::key::Key;
use crate::{Error, http};

/// Where one issuer publishes its keys.
pub struct Publisher {
    issuer: String,
    location: Location,
    token_file: Option<PathBuf>,
    client: Client,
}

enum Location {
    Configured(Url),
    /// In the metadata of the issuer at this URL.
    Discovered(Url),
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    jwks_uri: Url,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

impl Publisher {
    pub fn new(settings: &Issuer) -> Result<Self, Error> {
        let location = match (&settings.jwks_url, settings.issuer.parse()) {
            (Some(url), _) => Location::Configured(url.clone()),
            (None, Ok(url)) => Location::Discovered(url),
            (None, Err(_)) => return Err(Error::NoJwksUrl(settings.issuer.clone())),
        };
        let (Location::Configured(url) | Location::Discovered(url)) = &location;
        let client = http::client(url, settings.ca_file.as_deref())?;
        Ok(Self { issuer: settings.issuer.clone(), location, token_file: settings.jwks_token_file.clone(), client })
    }

    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    pub async fn keys(&self) -> Result<Vec<Key>, Error> {
        let url = match &self.location {
            Location::Configured(url) => url.clone(),
            Location::Discovered(issuer) => self.discover(issuer).await?,
        };
        let set: KeySet = self.get(&url, "a JSON Web Key Set").await?;
        Ok(set.keys.iter().filter_map(Key::parse).collect())
    }

    /// OpenID Connect puts its well-known name after the issuer's path, and RFC 8414 before it.
    async fn discover(&self, issuer: &Url) -> Result<Url, Error> {
        let path = issuer.path().trim_end_matches('/');
        match self.read_metadata(issuer, &format!("{path}/.well-known/openid-configuration")).await {
            Err(first @ Error::BadAnswer { .. }) => self
                .read_metadata(issuer, &format!("/.well-known/oauth-authorization-server{path}"))
                .await
                .or(Err(first)),
            outcome => outcome,
        }
    }

    async fn read_metadata(&self, issuer: &Url, path: &str) -> Result<Url, Error> {
        let mut url = issuer.clone();
        url.set_path(path);
        let metadata: Metadata = self.get(&url, "metadata with `issuer` and `jwks_uri`").await?;
        if metadata.issuer != self.issuer {
            return Err(Error::bad_answer(&url, "names another issuer: `issuer` must match it exactly"));
        }
        Ok(metadata.jwks_uri)
    }

    async fn get<T: DeserializeOwned>(&self, url: &Url, what: &str) -> Result<T, Error> {
        let mut request = self.client.get(url.clone());
        // Read each time, because Kubernetes replaces the file.
        if let Some(path) = &self.token_file {
            let token = tokio::fs::read_to_string(path).await.map_err(|error| Error::file(path, error))?;
            request = request.bearer_auth(token.trim());
        }
        http::send(url, request).await?.success(what)
    }
}
