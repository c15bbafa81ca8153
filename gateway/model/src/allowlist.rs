//! What a tool process may touch, and the kernel layers that hold it to that.

use std::{fmt, path::PathBuf, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
}

impl Layers {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        [(self.landlock, "landlock"), (self.seccomp, "seccomp"), (self.cgroup_bpf, "cgroup-bpf")]
            .into_iter()
            .filter_map(|(active, name)| active.then_some(name))
    }
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(address) = text.parse::<std::net::SocketAddr>() {
            return Ok(Self { host: address.ip().to_string(), port: address.port() });
        }
        let is_name =
            |host: &str| !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
        text.rsplit_once(':')
            .filter(|(host, _)| is_name(host))
            .and_then(|(host, port)| Some(Self { host: host.to_ascii_lowercase(), port: port.parse().ok()? }))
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
