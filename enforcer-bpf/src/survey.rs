//! Which layers this kernel and this user can enforce.

use serde::{Deserialize, Serialize};

use crate::Examination;

/// For each layer, whether it refused a trial process, or else why it is missing.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub landlock: Result<(), String>,
    pub seccomp: Result<(), String>,
    pub cgroup_bpf: Result<(), String>,
    pub bpf_lsm: Result<(), String>,
    pub limits: Option<Holders>,
    /// From an executor that tends the agent's fence.
    pub fence: Option<Examination>,
}

/// What holds a tree to each of its limits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Holders {
    pub memory: Holder,
    pub processes: Holder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Holder {
    CgroupV2,
    CgroupV1,
    /// The supervisor's own count, which a tree can outrun for a moment.
    Polling,
}
