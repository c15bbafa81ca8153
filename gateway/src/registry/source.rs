//! Where a registry's files come from, and waiting there until they change.

use std::time::Duration;

use http::{
    HeaderValue, StatusCode,
    header::{ETAG, IF_NONE_MATCH},
};
use miette::{IntoDiagnostic, bail, miette};
use url::Url;

use super::{Bundle, Folder};
use crate::{
    bounded,
    reload::{Stamps, stamps},
    tls,
    upstream::root_cause,
};

pub const BUNDLE_PATH: &str = "/v1/bundle";

/// How long `registry serve` holds a request for something new. Proxies often allow 30 s.
pub const LONGEST_WAIT: Duration = Duration::from_secs(20);

const POLL: Duration = Duration::from_millis(100);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Source {
    Folder { folder: Folder, seen: Option<Stamps> },
    Served { client: reqwest::Client, url: String, seen: Option<HeaderValue> },
}

impl Source {
    pub fn of(settings: &warden_config::Registry) -> miette::Result<Self> {
        match (&settings.url, &settings.folder) {
            (Some(url), _) => Self::served(url, settings),
            (None, Some(folder)) => Ok(Self::folder(Folder::new(folder))),
            (None, None) => bail!("`registry` has neither a `url` nor a `folder`"),
        }
    }

    pub fn folder(folder: Folder) -> Self {
        Self::Folder { folder, seen: None }
    }

    fn served(url: &Url, settings: &warden_config::Registry) -> miette::Result<Self> {
        let client = tls::http_client(url, settings.ca_file.as_deref())?
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(LONGEST_WAIT * 3)
            .read_timeout(LONGEST_WAIT + CONNECT_TIMEOUT);
        let url = url.origin().ascii_serialization() + url.path().trim_end_matches('/') + BUNDLE_PATH;
        Ok(Self::Served { client: client.build().into_diagnostic()?, url, seen: None })
    }

    /// At once the first time, and then when something has changed.
    pub async fn next(&mut self) -> miette::Result<Bundle> {
        loop {
            if let Some(bundle) = self.look().await.inspect_err(|_| self.forget())? {
                return Ok(bundle);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Has [`Self::next`] give the same files again.
    pub fn forget(&mut self) {
        match self {
            Self::Folder { seen, .. } => *seen = None,
            Self::Served { seen, .. } => *seen = None,
        }
    }

    async fn look(&mut self) -> miette::Result<Option<Bundle>> {
        match self {
            Self::Folder { folder, seen } => {
                let (folder, before) = (folder.clone(), seen.take());
                let look = move || {
                    let now = stamps(&folder.published_files());
                    let bundle = (before.as_ref() != Some(&now)).then(|| folder.bundle());
                    (now, bundle)
                };
                let (now, bundle) = tokio::task::spawn_blocking(look).await.into_diagnostic()?;
                *seen = Some(now);
                bundle.transpose()
            }
            Self::Served { client, url, seen } => fetch(client, url, seen).await,
        }
    }
}

async fn fetch(client: &reqwest::Client, url: &str, seen: &mut Option<HeaderValue>) -> miette::Result<Option<Bundle>> {
    let unreachable = |error: reqwest::Error| miette!("cannot reach the registry at {url}: {}", root_cause(&error));
    let request = client.get(url).headers(seen.iter().map(|tag| (IF_NONE_MATCH, tag.clone())).collect());
    let mut response = request.send().await.map_err(unreachable)?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_MODIFIED if seen.is_some() => return Ok(None),
        status => bail!("the registry at {url} answered {status}"),
    }
    let body = bounded::read(&mut response, Bundle::LARGEST).await.map_err(unreachable)?;
    let body = body.ok_or_else(|| miette!("the registry at {url} sent more than 128 MiB"))?;
    let tag = response.headers().get(ETAG).cloned();
    let bundle = tag.as_ref().and_then(|_| serde_json::from_slice::<Bundle>(&body).ok());
    *seen = tag;
    bundle.map(Some).ok_or_else(|| miette!("{url} is not `warden registry serve`; check `registry.url`"))
}
