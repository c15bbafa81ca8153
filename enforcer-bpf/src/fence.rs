//! The agent's fence as the config describes it, and what trying it finds.

use std::{net::SocketAddr, path::PathBuf};

use serde::{Deserialize, Serialize};
use warden_model::{Endpoint, HostPattern};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FenceRules {
    /// The agent's.
    pub user: u32,
    pub around: Around,
    pub exempt: Vec<u32>,
    pub gateway: Vec<SocketAddr>,
    pub network: Vec<Endpoint>,
    pub private_ranges: Vec<HostPattern>,
    pub listen: Vec<u16>,
    pub off_limits: OffLimits,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Around {
    /// The agent's user, wherever it runs.
    User,
    /// The pod that the executor is a container of.
    Pod,
    Cgroup(PathBuf),
}

/// What an examination tries to reach as the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffLimits {
    pub admin: SocketAddr,
    pub socket: PathBuf,
    pub state: PathBuf,
    /// An executor that lacks this folder has been given only a part of the state.
    pub keys: PathBuf,
    pub config: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Examination {
    pub rules: FenceRules,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub name: String,
    pub outcome: Outcome,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// Open as the executor sees the files. The agent may see others.
    Weak,
    /// The executor cannot tell.
    Unseen,
    Failed,
}
