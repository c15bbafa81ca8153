//! A client of a running gateway's admin API.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use clap::Args;
use http::{Method, header::CONTENT_TYPE};
use miette::{IntoDiagnostic, bail, ensure, miette};
use serde::{Serialize, de::DeserializeOwned};
use url::Url;
use warden_config::Operator;
use warden_registry::{Hold, Resolution, Signed, TaskGrant};
use warden_wire::headers::JSON;

use super::api;
use crate::{bounded, state_dir::StateDir, terminal::printable, upstream::root_cause};

pub const KEY_VARIABLE: &str = "WARDEN_ADMIN_KEY";
const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: usize = 1 << 30;

#[derive(Args, Default)]
#[group(skip)]
pub struct Options {
    /// The gateway's `admin_listen`, from another machine: by HTTPS, or through a tunnel [default: from the config]
    #[arg(long, global = true, value_name = "URL")]
    url: Option<Url>,
    /// A file that holds the admin key [default: WARDEN_ADMIN_KEY, or else from the config]
    #[arg(long, global = true, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Extra roots to trust for the gateway, in PEM
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub struct Admin {
    client: reqwest::Client,
    url: Url,
}

impl Admin {
    pub fn connect(config: &Path, options: &Options) -> miette::Result<Self> {
        let given = options.key_file.as_deref().map_or_else(|| Ok(api::secret_in(KEY_VARIABLE)), api::read_key)?;
        let (url, key) = match (options.url.clone(), given) {
            (Some(url), Some(key)) => (url, key),
            // The key in this machine's config is not for whoever that URL names.
            (Some(_), None) => bail!("`--url` needs that gateway's admin key, in `--key-file` or {KEY_VARIABLE}"),
            (None, given) => {
                let Operator { listen, key, state_dir } = Operator::load(config, &super::environment, given)?;
                let key = key.map_or_else(|| StateDir::new(&state_dir).admin_key(), Ok)?;
                (format!("http://{listen}").parse().into_diagnostic()?, key)
            }
        };
        ensure!(
            options.url.is_none() || url.scheme() == "https" || warden_config::is_loopback(&url),
            help = "use `https://`, or a tunnel such as `ssh -L 8421:127.0.0.1:8421 HOST`",
            "plain HTTP to another machine would leave the admin key and held calls unprotected"
        );
        let client = api::client(&url, &key, options.ca_file.as_deref())?.timeout(TIMEOUT).build().into_diagnostic()?;
        Ok(Self { client, url })
    }

    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub async fn holds(&self) -> miette::Result<Vec<Hold>> {
        self.get("/v1/holds").await
    }

    pub async fn hold(&self, id: &str) -> miette::Result<Hold> {
        let hold: Hold = self.get(&format!("/v1/holds/{}", checked(id)?)).await?;
        ensure!(hold.id == id, "the gateway answered with another hold");
        Ok(hold)
    }

    pub async fn resolve(&self, resolution: &Signed<Resolution>) -> miette::Result<()> {
        self.post(&format!("/v1/holds/{}/resolution", checked(&resolution.unverified().hold)?), resolution).await
    }

    pub async fn grants(&self) -> miette::Result<Vec<Signed<TaskGrant>>> {
        self.get("/v1/grants").await
    }

    pub async fn grant(&self, grant: &Signed<TaskGrant>) -> miette::Result<()> {
        self.post("/v1/grants", grant).await
    }

    pub async fn revoke(&self, id: &str) -> miette::Result<()> {
        self.send(Method::DELETE, &format!("/v1/grants/{}", checked(id)?), None).await.map(drop)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> miette::Result<T> {
        parse(&self.send(Method::GET, path, None).await?)
    }

    pub async fn post(&self, path: &str, body: &impl Serialize) -> miette::Result<()> {
        self.send_json(path, body).await.map(drop)
    }

    /// As [`Self::post`], where the answer matters.
    pub async fn ask<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> miette::Result<T> {
        parse(&self.send_json(path, body).await?)
    }

    /// `body` is JSON. Any status but a success is an error, with the gateway's reason.
    pub async fn send(&self, method: Method, path: &str, body: Option<String>) -> miette::Result<Bytes> {
        let unreachable = |error: reqwest::Error| {
            let origin = self.origin();
            let (help, cause) = ("is `warden serve` running?", root_cause(&error));
            super::exit::unreachable(miette!(help = help, "cannot reach the gateway at {origin}: {cause}"))
        };
        let url = format!("{}{path}", self.url.as_str().trim_end_matches('/'));
        let request = self.client.request(method, url).header(CONTENT_TYPE, JSON);
        let mut response = request.body(body.unwrap_or_default()).send().await.map_err(unreachable)?;
        let body = bounded::read(&mut response, LARGEST_ANSWER).await.map_err(unreachable)?;
        let body = Bytes::from(body.ok_or_else(|| miette!("the gateway's answer is over 1 GiB"))?);
        let status = response.status();
        if status.is_success() {
            return Ok(body);
        }
        let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        bail!("{} (HTTP {})", printable(problem["error"]["message"].as_str().unwrap_or("refused")), status.as_u16())
    }

    async fn send_json(&self, path: &str, body: &impl Serialize) -> miette::Result<Bytes> {
        self.send(Method::POST, path, Some(serde_json::to_string(body).into_diagnostic()?)).await
    }
}

fn parse<T: DeserializeOwned>(answer: &[u8]) -> miette::Result<T> {
    serde_json::from_slice(answer).map_err(|error| {
        let help = "use the same version of Warden as the gateway";
        miette!(help = help, "cannot read the gateway's answer: {}", printable(&error.to_string()))
    })
}

fn checked(id: &str) -> miette::Result<&str> {
    ensure!(!id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit()), "`{}` is not an id", printable(id));
    Ok(id)
}
