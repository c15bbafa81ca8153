use schemars::JsonSchema;
use serde::Deserialize;

use super::{Choice, Entries, Located, Text};
use crate::SiemFormat;

/// Where receipts and checkpoints go, as OCSF events. Set one of `url`, `file` and `stdout`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Siem {
    /// Events are posted here, in batches.
    pub url: Option<Text>,
    /// How a batch for `url` is written. Default: `json`.
    pub format: Option<Choice<SiemFormat>>,
    /// Sent with every batch.
    pub headers: Option<Located<Entries<Text>>>,
    /// Headers, each with a file that holds its value.
    pub header_files: Option<Located<Entries<Text>>>,
    /// Extra roots to trust, in PEM.
    pub ca_file: Option<Text>,
    /// Accept plain HTTP to another machine.
    #[serde(default)]
    pub allow_http: bool,
    /// Events are added to this file, one on each line.
    pub file: Option<Text>,
    /// Events are printed on standard output, one on each line.
    #[serde(default)]
    pub stdout: bool,
}
