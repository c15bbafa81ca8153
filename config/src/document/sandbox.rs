use schemars::JsonSchema;
use serde::Deserialize;

use super::{Choice, Located, Text, WordOr, or_empty, value::Shape};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sandbox {
    /// Files and folders that it may read.
    #[serde(default, deserialize_with = "or_empty")]
    pub read: Vec<Text>,
    /// Files and folders that it may read and change.
    #[serde(default, deserialize_with = "or_empty")]
    pub write: Vec<Text>,
    /// Programs that it may run: names on `PATH`, or paths.
    #[serde(default, deserialize_with = "or_empty")]
    pub exec: Vec<Text>,
    /// A list of `host:port`, or `any`. Default: `none`.
    pub network: Option<Located<WordOr<Reach, Vec<Text>>>>,
    /// The most that a call's arguments can open for reading. By itself it opens nothing.
    #[serde(default, deserialize_with = "or_empty")]
    pub read_ceiling: Vec<Text>,
    /// The most that they can open for reading and changing.
    #[serde(default, deserialize_with = "or_empty")]
    pub write_ceiling: Vec<Text>,
    /// The paths of the programs that they can name, or of their folders.
    #[serde(default, deserialize_with = "or_empty")]
    pub exec_ceiling: Vec<Text>,
    /// The hosts that they can name: `example.com:443`, `*.example.com:443`, `*:443` or `10.0.0.0/8:5432`.
    #[serde(default, deserialize_with = "or_empty")]
    pub network_ceiling: Vec<Text>,
    /// Default: `per_caller`.
    pub isolation: Option<Choice<Isolation>>,
    /// The most processes for one client's calls, when calls cannot share one. Default: 4.
    pub pool: Option<Text>,
    /// What one process and its children may use.
    #[serde(default, deserialize_with = "or_empty")]
    pub limits: Resources,
    /// Targets that are refused and recorded but kill nothing, such as `unix_socket` or `telemetry.example.com:443`.
    #[serde(default, deserialize_with = "or_empty")]
    pub harmless: Vec<Text>,
}

impl Shape for Sandbox {}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unconfined {
    None,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    None,
    Any,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// A process serves one caller, for many calls.
    PerCaller,
    /// Each call gets a fresh process.
    PerCall,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resources {
    /// Default: `2GiB`.
    pub memory: Option<Text>,
    /// Threads count too. Default: 512.
    pub processes: Option<Text>,
    /// For one call. Default: `1h`.
    pub time: Option<Text>,
}

/// `"{name}"` stands for an argument, or for each element of a list. `"{outer.inner}"` is a nested one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallSandbox {
    /// Files and folders that the call may read, such as `"{path}"`.
    #[serde(default, deserialize_with = "or_empty")]
    pub read: Vec<Text>,
    /// Files and folders that it may read and change. `"{path}/.."` is the folder that holds `path`.
    #[serde(default, deserialize_with = "or_empty")]
    pub write: Vec<Text>,
    /// Programs that it may run.
    #[serde(default, deserialize_with = "or_empty")]
    pub exec: Vec<Text>,
    /// Hosts that it may reach: `"{url}"`, `"{host}:443"` or `example.com:443`.
    #[serde(default, deserialize_with = "or_empty")]
    pub network: Vec<Text>,
}
