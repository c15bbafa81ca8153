//! The most that a spawned server may ever touch, always or for one call.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use warden_model::{HostPattern, Network, Sandbox};

const ANY_HOST: &str = "any";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum SandboxCeiling {
    Unconfined,
    Confined { read: Vec<PathBuf>, write: Vec<PathBuf>, exec: Vec<PathBuf>, network: Vec<String> },
}

impl SandboxCeiling {
    pub fn of(sandbox: &Sandbox) -> Self {
        let Sandbox::Confined(always) = sandbox else { return Self::Unconfined };
        let mut network = match &always.network {
            Network::None => Vec::new(),
            Network::Any => vec![ANY_HOST.to_owned()],
            Network::Only(endpoints) => endpoints.iter().map(ToString::to_string).collect(),
        };
        network.extend(always.ceiling.network.iter().map(HostPattern::to_string));
        Self::Confined {
            read: [&always.read[..], &always.ceiling.read[..]].concat(),
            write: [&always.write[..], &always.ceiling.write[..]].concat(),
            exec: [&always.exec[..], &always.ceiling.exec[..]].concat(),
            network,
        }
    }

    /// The first thing that `wanted` allows and this does not.
    pub fn first_excess(&self, wanted: &Self) -> Option<String> {
        let Self::Confined { read, write, exec, network } = self else { return None };
        let Self::Confined { read: reads, write: writes, exec: runs, network: hosts } = wanted else {
            return Some("sandbox: none".into());
        };
        let beyond = |access: &str, paths: &[PathBuf], held: &[&Vec<PathBuf>]| {
            let is_held = |path: &Path| held.iter().copied().flatten().any(|folder| covers(folder, path));
            paths.iter().find(|path| !is_held(path)).map(|path| format!("{access} {}", path.display()))
        };
        let host = hosts.iter().find(|host| !network.iter().any(|held| held == *host || held == ANY_HOST));
        beyond("write", writes, &[write])
            .or_else(|| beyond("exec", runs, &[exec]))
            .or_else(|| beyond("read", reads, &[read, write, exec]))
            .or_else(|| host.map(|host| format!("network {host}")))
    }

    /// One line for each thing that it allows.
    pub fn lines(&self) -> Vec<String> {
        let Self::Confined { read, write, exec, network } = self else { return vec!["none".into()] };
        let paths = [("read", read), ("write", write), ("exec", exec)];
        let paths = paths
            .into_iter()
            .flat_map(|(access, paths)| paths.iter().map(move |path| format!("{access} {}", path.display())));
        paths.chain(network.iter().map(|host| format!("network {host}"))).collect()
    }
}

fn covers(folder: &Path, path: &Path) -> bool {
    path.strip_prefix(folder).is_ok_and(|rest| rest.components().all(|step| step != Component::ParentDir))
}
