use std::{
    io,
    path::{Path, PathBuf},
};

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no cache folder for the embedding model: set HOME or XDG_CACHE_HOME")]
    NoCache,
    #[error("{0:?} is missing: run `warden pin`, or copy the file from a machine that has run it")]
    Missing(PathBuf),
    #[error(
        "{0:?} does not have its pinned SHA-256: run `warden pin`, or copy the file from a machine that has run it"
    )]
    Altered(PathBuf),
    #[error("cannot download {file}: check the network, HTTPS_PROXY and HF_ENDPOINT")]
    Download {
        file: &'static str,
        #[source]
        source: reqwest::Error,
    },
    #[error("the download of {0} does not have its pinned SHA-256, and was discarded: check the proxy or mirror")]
    WrongDownload(&'static str),
    #[error("ONNX Runtime would send telemetry to Microsoft: start this program with ORT_DISABLE_TELEMETRY=1")]
    Telemetry,
    #[error("cannot use {path:?}")]
    File {
        path: PathBuf,
        #[source]
        source: io::Error,
    },
    #[error("the embedding model failed")]
    Model(#[source] Cause),
    #[error("the classifier in {folder:?} failed: it must be a text classification model, exported to ONNX")]
    Classifier {
        folder: PathBuf,
        #[source]
        source: Cause,
    },
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::File { path: path.to_owned(), source }
    }
}
