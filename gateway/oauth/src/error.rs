use std::path::{Path, PathBuf};

use url::{Position, Url};

/// A setting that cannot work, or a provider that failed. It holds no secret and none of the provider's own words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the issuer {0} is not a URL, so its keys cannot be discovered: set `jwks_url`")]
    NoJwksUrl(String),
    #[error("cannot use {path}: {problem}")]
    File { path: PathBuf, problem: String },
    #[error("cannot reach {url}: {problem}")]
    Unreachable { url: String, problem: String },
    #[error("{url} {problem}")]
    BadAnswer { url: String, problem: String },
    #[error("{url} refused to issue a token ({code}): {advice}")]
    Refused { url: String, code: &'static str, advice: &'static str },
    #[error("this server acts for each user, so the caller must sign in with a JWT")]
    SignInRequired,
    #[error("the token endpoint returned the caller's own token, which Warden never passes on")]
    Passthrough,
}

impl Error {
    pub(crate) fn file(path: &Path, problem: impl ToString) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn unreachable(url: &Url, error: reqwest::Error) -> Self {
        let error = error.without_url();
        let mut cause: &dyn std::error::Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Self::Unreachable { url: bare(url), problem: cause.to_string() }
    }

    pub(crate) fn bad_answer(url: &Url, problem: impl Into<String>) -> Self {
        Self::BadAnswer { url: bare(url), problem: problem.into() }
    }
}

/// The URL without the parts that can hold a credential.
pub(crate) fn bare(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}
