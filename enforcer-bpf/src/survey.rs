//! Which layers this kernel and this user can enforce.

use serde::{Deserialize, Serialize};

use crate::{
    Error, Examination, Holders,
    cgroup::{Cgroup, Cgroups},
    kernel::Kernel,
    proof, resources, ruleset,
};

/// For each layer, whether it refused a trial process, or else why it is missing.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub landlock: Result<(), String>,
    pub seccomp: Result<(), String>,
    pub cgroup_bpf: Result<(), String>,
    pub bpf_lsm: Result<(), String>,
    pub limits: Holders,
    /// From an executor that tends the agent's fence.
    pub fence: Option<Examination>,
}

/// Sets every layer up afresh, proves it, and takes it down again.
pub fn survey() -> Survey {
    let kernel = Kernel::default();
    let trial = kernel.cgroups().and_then(Cgroups::unfiltered).ok();
    Survey {
        landlock: ruleset::abi().and_then(proof::landlock).map_err(Error::into_reason),
        seccomp: proof::seccomp(ruleset::abi().unwrap_or(landlock::ABI::Unsupported)).map_err(Error::into_reason),
        cgroup_bpf: kernel.cgroups().map(drop).map_err(Error::into_reason),
        bpf_lsm: kernel.lsm().map(drop).map_err(Error::into_reason),
        limits: resources::holders(trial.as_ref().map(Cgroup::path)),
        fence: None,
    }
}
