//! What a tool process may touch, and the kernel layers that hold it to that.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{Access, Ceiling, grant::with_access};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every sandbox is the large one")]
pub enum Sandbox {
    /// The operator wrote `sandbox: none`.
    None,
    Confined(Allowlist),
}

/// Paths are absolute, and a folder covers everything beneath it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowlist {
    pub read: Vec<PathBuf>,
    /// Writing includes reading.
    pub write: Vec<PathBuf>,
    /// Executing includes reading.
    pub exec: Vec<PathBuf>,
    pub network: Network,
    pub ceiling: Ceiling,
    pub isolation: Isolation,
    pub limits: Resources,
    /// Targets of violations that are refused and recorded, but kill nothing.
    pub harmless: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// A process serves one caller, for many calls.
    #[default]
    PerCaller,
    /// Each call gets a fresh process.
    PerCall,
}

/// What one process tree may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// In bytes.
    pub memory: u64,
    /// Threads count too.
    pub processes: u32,
    /// For one call.
    pub time: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    #[default]
    None,
    Any,
    Only(Vec<Endpoint>),
}

/// `host:port`, where the host is a lower-case name or an address without brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a host and a port, such as `example.com:443` or `[::1]:8080`")]
pub struct EndpointError(String);

/// The kernel layers in force on a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layers {
    pub landlock: bool,
    pub seccomp: bool,
    pub cgroup_bpf: bool,
    pub bpf_lsm: bool,
}

impl Allowlist {
    pub fn files(&self) -> impl Iterator<Item = (&Path, Access)> {
        with_access(&self.read, &self.write, &self.exec)
    }

    /// Whether files are granted to a process that is already running.
    pub fn needs_lsm(&self) -> bool {
        self.isolation == Isolation::PerCaller && self.ceiling.files().next().is_some()
    }
}

impl Network {
    pub fn is_open(&self, endpoint: &Endpoint) -> bool {
        match self {
            Self::None => false,
            Self::Any => true,
            Self::Only(listed) => listed.contains(endpoint),
        }
    }
}

impl Default for Resources {
    fn default() -> Self {
        Self { memory: 2 << 30, processes: 512, time: Duration::from_hours(1) }
    }
}

impl Endpoint {
    /// A host's name in its one spelling: lower-case, with no final dot.
    pub fn name(text: &str) -> Option<String> {
        let name = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            (1..64).contains(&label.len()) && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        (name.len() < 254 && name.split('.').all(is_label)).then(|| name.to_ascii_lowercase())
    }
}

impl Layers {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        [
            (self.landlock, "landlock"),
            (self.seccomp, "seccomp"),
            (self.cgroup_bpf, "cgroup-bpf"),
            (self.bpf_lsm, "bpf-lsm"),
        ]
        .into_iter()
        .filter_map(|(active, name)| active.then_some(name))
    }
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(address) = text.parse::<std::net::SocketAddr>() {
            return Ok(Self { host: address.ip().to_canonical().to_string(), port: address.port() });
        }
        text.rsplit_once(':')
            .and_then(|(host, port)| Some(Self { host: Self::name(host)?, port: port.parse().ok()? }))
            .ok_or_else(|| EndpointError(text.to_owned()))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}
