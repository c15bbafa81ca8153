use crate::{
    Error, Survey,
    linux::{
        cgroup::{Cgroup, Cgroups},
        kernel::Kernel,
        proof, resources, ruleset,
    },
};

/// Sets every layer up afresh, proves it, and takes it down again.
pub fn survey() -> Survey {
    let kernel = Kernel::default();
    let trial = kernel.cgroups().and_then(Cgroups::unfiltered).ok();
    Survey {
        landlock: ruleset::abi().and_then(proof::landlock).map_err(Error::into_reason),
        seccomp: proof::seccomp(ruleset::abi().unwrap_or(landlock::ABI::Unsupported)).map_err(Error::into_reason),
        cgroup_bpf: kernel.cgroups().map(drop).map_err(Error::into_reason),
        bpf_lsm: kernel.lsm().map(drop).map_err(Error::into_reason),
        limits: Some(resources::holders(trial.as_ref().map(Cgroup::path))),
        fence: None,
    }
}
