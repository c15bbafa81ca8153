//! What this kernel and this user can enforce. Each layer is set up and proven when it is first needed.

use std::sync::{Arc, OnceLock, Weak};

use landlock::ABI;
use parking_lot::Mutex;
use rustix::thread::{self, CapabilitySet};
use warden_model::{Allowlist, Layers, Network};

use crate::{
    Error,
    error::During,
    linux::{
        cgroup::Cgroups,
        claim::Claim,
        lsm::Lsm,
        privileges, proof, ruleset,
        scratch::{self, Scratch},
    },
};

/// Shared by a process's tools and servers. When the last of them goes, so do the cgroups and folders.
#[derive(Default)]
pub struct Kernel {
    landlock: OnceLock<ABI>,
    cgroups: OnceLock<Result<Cgroups, String>>,
    lsm: OnceLock<Result<Arc<Lsm>, String>>,
    scratch: Mutex<Option<Claim>>,
}

impl Kernel {
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Kernel>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        shared.upgrade().unwrap_or_else(|| {
            let kernel = Arc::default();
            *shared = Arc::downgrade(&kernel);
            kernel
        })
    }

    /// The layers that hold a confined tool with this allowlist.
    pub fn layers(&self, allowlist: &Allowlist) -> Result<Layers, Error> {
        self.landlock()?;
        let cgroup_bpf = match allowlist.network {
            Network::Any => false,
            Network::None if allowlist.ceiling.network.is_empty() => self.cgroups().is_ok(),
            Network::None | Network::Only(_) => self.cgroups().map(|_| true)?,
        };
        let bpf_lsm = allowlist.needs_lsm();
        if bpf_lsm {
            self.lsm()?;
        }
        Ok(Layers { landlock: true, seccomp: true, cgroup_bpf, bpf_lsm })
    }

    /// Landlock's version, once both it and seccomp are proven.
    pub fn landlock(&self) -> Result<ABI, Error> {
        if let Some(abi) = self.landlock.get() {
            return Ok(*abi);
        }
        let abi = ruleset::abi()?;
        proof::landlock(abi)?;
        proof::seccomp(abi)?;
        Ok(*self.landlock.get_or_init(|| abi))
    }

    pub fn cgroups(&self) -> Result<&Cgroups, Error> {
        let cgroups = self.cgroups.get_or_init(|| match privileges::is_root() {
            true => Cgroups::new().map_err(|error| format!("setting it up failed ({error})")),
            false => Err("the executor is not root".to_owned()),
        });
        cgroups.as_ref().map_err(|reason| Error::NoFirewall { reason: reason.clone() })
    }

    pub fn lsm(&self) -> Result<&Arc<Lsm>, Error> {
        let lsm = self.lsm.get_or_init(|| {
            let cgroups = self.cgroups().map_err(Error::into_reason)?;
            let held = thread::capabilities(None).map_err(|error| error.to_string())?.effective;
            if !held.contains(CapabilitySet::SYS_ADMIN) {
                return Err(
                    "the executor lacks CAP_SYS_ADMIN (it keeps that only if a sandbox needs it when it starts, so \
                     restart it after adding a ceiling)"
                        .to_owned(),
                );
            }
            let lsm = Arc::new(Lsm::load().map_err(|error| error.to_string())?);
            cgroups.unfiltered().and_then(|trial| proof::lsm(&lsm, &trial)).map_err(Error::into_reason)?;
            Ok(lsm)
        });
        lsm.as_ref().map_err(|reason| Error::NoLsm { reason: reason.clone() })
    }

    pub fn scratch(&self) -> Result<Scratch, Error> {
        let mut slot = self.scratch.lock();
        let claim = slot.take().map_or_else(scratch::claim, Ok)?;
        Scratch::new(slot.insert(claim)).during("create a private folder")
    }
}
