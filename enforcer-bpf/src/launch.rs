use std::{collections::BTreeMap, path::PathBuf};

use warden_model::{Sandbox, Secret};

/// Everything that a tool process starts with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// A relative path starts from `cwd`. A bare name is looked up in `env`'s `PATH`.
    pub program: PathBuf,
    pub args: Vec<String>,
    /// The whole environment, except that `HOME` and `TMPDIR` default to private folders.
    pub env: BTreeMap<String, Secret>,
    pub cwd: PathBuf,
    /// Applied only when the executor is root.
    pub user: Option<User>,
    pub sandbox: Sandbox,
    pub protected: Protected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

/// Warden's own files, and the folders in which no link can be trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Protected {
    /// Out of every tool's reach.
    pub secret: Vec<PathBuf>,
    /// Tools may read these, but not change or replace them.
    pub read_only: Vec<PathBuf>,
    /// What any server can write, always or for a call.
    pub writable: Vec<PathBuf>,
}
