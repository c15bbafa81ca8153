use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::Digest;

/// How to start a server with no package manager and no network, and what of itself it must reach.
///
/// It is stored in the server's manifest, so it holds none of the server's own arguments: they may be secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installation {
    /// Absolute.
    pub program: PathBuf,
    /// Arguments that come before the server's own, such as the script for an interpreter.
    pub leading_args: Vec<String>,
    /// How many of the configured `args` were for the package manager. The rest go to the server.
    pub consumed_args: usize,
    /// Fixed variables, such as `PATH`. The configured `env` overrides them.
    pub env: BTreeMap<String, String>,
    pub read: Vec<PathBuf>,
    pub exec: Vec<PathBuf>,
    /// What a package manager installed, if one did.
    pub package: Option<Package>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub tree: PathBuf,
    pub tree_digest: Digest,
}
