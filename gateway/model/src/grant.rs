//! What one call may touch beyond its server's allowlist, and the most that any call may.

use std::{
    fmt,
    net::IpAddr,
    path::{Path, PathBuf},
    str::FromStr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Endpoint;

/// Paths are absolute, and a folder covers everything beneath it. Writing and executing include reading.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grant {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exec: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub network: Vec<Endpoint>,
}

/// The most that a [`Grant`] can open. By itself it opens nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ceiling {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub exec: Vec<PathBuf>,
    pub network: Vec<HostPattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    Write,
    Execute,
}

/// `example.com:443`, `*.example.com:443`, `*:443` or `10.0.0.0/8:5432`. The port may be `*`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostPattern {
    pub hosts: Hosts,
    /// None is every port.
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hosts {
    /// Every name, and every public address.
    Public,
    /// The names beneath this one, and not the name itself.
    Beneath(String),
    Name(String),
    Addresses(IpNet),
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a pattern such as `*.example.com:443`, `*:443` or `10.0.0.0/8:5432`")]
pub struct HostPatternError(String);

impl Grant {
    /// Paths and hosts in one grant. Each path holds a descriptor while its call runs.
    pub const MOST_TARGETS: usize = 256;

    pub fn is_empty(&self) -> bool {
        self.network.is_empty() && self.files().next().is_none()
    }

    pub fn files(&self) -> impl Iterator<Item = (&Path, Access)> {
        with_access(&self.read, &self.write, &self.exec)
    }
}

impl Ceiling {
    pub fn is_empty(&self) -> bool {
        self.network.is_empty() && self.files().next().is_none()
    }

    pub fn files(&self) -> impl Iterator<Item = (&Path, Access)> {
        with_access(&self.read, &self.write, &self.exec)
    }

    pub fn covers_host(&self, endpoint: &Endpoint) -> bool {
        self.network.iter().any(|pattern| pattern.covers(endpoint))
    }
}

impl Access {
    pub fn includes(self, other: Self) -> bool {
        self == other || other == Self::Read
    }
}

impl HostPattern {
    pub fn covers(&self, endpoint: &Endpoint) -> bool {
        let is_host = match (&self.hosts, endpoint.host.parse::<IpAddr>()) {
            (Hosts::Public, address) => address.map_or(true, crate::is_public),
            (Hosts::Addresses(range), Ok(address)) => range.contains(&address.to_canonical()),
            (Hosts::Name(name), Err(_)) => endpoint.host == *name,
            (Hosts::Beneath(parent), Err(_)) => {
                endpoint.host.strip_suffix(parent).is_some_and(|rest| rest.len() > 1 && rest.ends_with('.'))
            }
            (Hosts::Addresses(_), Err(_)) | (Hosts::Name(_) | Hosts::Beneath(_), Ok(_)) => false,
        };
        is_host && self.port.is_none_or(|port| port == endpoint.port)
    }
}

/// Manifests are signed over this spelling.
impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = self.port.map_or("*".into(), |port| port.to_string());
        match &self.hosts {
            Hosts::Public => write!(f, "*:{port}"),
            Hosts::Beneath(parent) => write!(f, "*.{parent}:{port}"),
            Hosts::Name(name) => write!(f, "{name}:{port}"),
            Hosts::Addresses(range) => write!(f, "[{range}]:{port}"),
        }
    }
}

impl FromStr for HostPattern {
    type Err = HostPatternError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.rsplit_once(':').and_then(|(hosts, port)| {
            let port = if port == "*" { None } else { Some(port.parse().ok().filter(|port| *port != 0)?) };
            Some(Self { hosts: Hosts::parse(hosts)?, port })
        });
        parsed.ok_or_else(|| HostPatternError(text.to_owned()))
    }
}

impl Hosts {
    fn parse(text: &str) -> Option<Self> {
        let bracketed = text.strip_prefix('[').and_then(|text| text.strip_suffix(']'));
        let address = bracketed.or(Some(text).filter(|text| !text.contains(':')))?;
        if let Ok(range) = address.parse().or_else(|_| address.parse().map(|one: IpAddr| one.to_canonical().into())) {
            return Some(Self::Addresses(range));
        }
        match text.strip_prefix("*.") {
            _ if text == "*" => Some(Self::Public),
            Some(parent) => Endpoint::name(parent).map(Self::Beneath),
            // With a final dot, an address would be a name that is spelled like one.
            None => Endpoint::name(text).filter(|name| name.parse::<IpAddr>().is_err()).map(Self::Name),
        }
    }
}

pub(crate) fn with_access<'a>(
    read: &'a [PathBuf],
    write: &'a [PathBuf],
    exec: &'a [PathBuf],
) -> impl Iterator<Item = (&'a Path, Access)> {
    [(write, Access::Write), (read, Access::Read), (exec, Access::Execute)]
        .into_iter()
        .flat_map(|(paths, access)| paths.iter().map(move |path| (path.as_path(), access)))
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Execute => "exec",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(pattern: &str, endpoint: &str) -> bool {
        pattern.parse::<HostPattern>().unwrap().covers(&endpoint.parse().unwrap())
    }

    #[test]
    fn a_wildcard_covers_whole_labels_beneath_it() {
        assert!(covers("*.example.com:443", "a.b.Example.com.:443"));
        for outside in ["example.com:443", "badexample.com:443", "a.example.com.evil.test:443", "a.example.com:80"] {
            assert!(!covers("*.example.com:443", outside), "{outside}");
        }
    }

    #[test]
    fn a_private_address_is_covered_only_when_listed() {
        assert!(covers("*:*", "93.184.216.34:8080") && covers("*:443", "example.com:443"));
        assert!(!covers("*:*", "10.1.2.3:80") && !covers("*:*", "[::ffff:127.0.0.1]:80"));
        assert!(covers("10.0.0.0/8:80", "[::ffff:10.1.2.3]:80") && covers("[fd00::/8]:*", "[fd00::1]:80"));
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for text in [
            "example.com",
            "a.*.com:443",
            "*example.com:443",
            "::1:80",
            "*:0",
            "https://a.com:443",
            "[a]:1",
            "1.2.3.4.:1",
        ] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
