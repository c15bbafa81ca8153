//! The settings for what becomes of receipts.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;
use warden_model::Secret;

#[derive(Clone, Debug, PartialEq)]
pub enum Siem {
    Http(SiemEndpoint),
    File(PathBuf),
    Stdout,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SiemEndpoint {
    pub url: Url,
    pub format: SiemFormat,
    /// By their names in lower case.
    pub headers: BTreeMap<String, Secret>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SiemFormat {
    /// An array of events.
    #[default]
    Json,
    /// One event on each line.
    Ndjson,
    /// For the event endpoint of Splunk's HTTP Event Collector.
    Splunk,
    /// For the bulk API of Elasticsearch or OpenSearch.
    Elastic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    /// `receipt_retention`. None keeps every receipt.
    pub age: Option<Duration>,
    /// `hold_ttl`, as a start reads that far back for holds that have ended.
    pub least_age: Duration,
    /// What the SIEM has not been sent stays.
    pub awaits_siem: bool,
}

impl Siem {
    pub fn file(&self) -> Option<&PathBuf> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    pub fn endpoint(&self) -> Option<&SiemEndpoint> {
        if let Self::Http(endpoint) = self { Some(endpoint) } else { None }
    }
}
