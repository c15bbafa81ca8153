//! Any Unix but Linux. Servers with `sandbox: none` run, and whatever needs confinement is refused.

mod executor;
mod host;
mod process;

use std::{convert::Infallible, io, os::fd::OwnedFd, path::Path, process::ExitStatus};

use warden_model::{Access, Allowlist, Layers, Sandbox, Violation};

pub use self::{
    executor::{Executor, serve},
    host::{
        become_user, boot_id, drop_capabilities, environment_file, hide_memory, is_from_kernel, limit_stalls,
        raise_descriptor_limit, uptime,
    },
    process::{Lease, Process},
};
use crate::{Error, FenceRules, Launch, Observer, Protected, Survey, program::program};

const FENCE: Error = Error::NeedsLinux("`fence`");
const LEARNING: Error = Error::NeedsLinux("learning a sandbox");

pub enum AgentFence {}
pub enum Perimeter {}

pub struct Child {
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
    never: Infallible,
}

pub fn check(launch: &Launch) -> Result<Layers, Error> {
    match &launch.sandbox {
        Sandbox::None => program(launch).map(|_| Layers::default()),
        Sandbox::Confined(allowlist) => layers(allowlist),
    }
}

pub fn layers(_: &Allowlist) -> Result<Layers, Error> {
    Err(Error::NoSandbox)
}

/// Its callers run installers, which are always confined.
pub fn spawn(_: &Launch) -> Result<Child, Error> {
    Err(Error::NoSandbox)
}

pub fn observe(_: &Launch, _: &Protected, _: &Observer) -> Result<Child, Error> {
    Err(LEARNING)
}

pub fn listen(
    _: &Path,
    _: u32,
    _: Option<&AgentFence>,
    _: impl Fn(&str) -> Result<Launch, String>,
) -> Result<(), Error> {
    Err(Error::NeedsLinux("a sidecar executor"))
}

pub fn survey() -> Survey {
    let missing = || Err(Error::NoSandbox.into_reason());
    Survey {
        landlock: missing(),
        seccomp: missing(),
        cgroup_bpf: missing(),
        bpf_lsm: missing(),
        limits: None,
        fence: None,
    }
}

/// There are no capabilities here.
pub fn keep_capabilities_for(_: &[&Sandbox]) -> Result<(), Error> {
    Ok(())
}

/// Nor are there cgroups.
pub fn take_controllers() {}

impl AgentFence {
    pub fn raise(_: FenceRules, _: u32) -> Result<Self, Error> {
        Err(FENCE)
    }

    pub fn lift(_: &FenceRules) -> Result<bool, Error> {
        Err(FENCE)
    }
}

impl Perimeter {
    pub fn around(_: &Protected) -> Result<Self, Error> {
        Err(LEARNING)
    }

    pub fn forbids(&self, _: &Path, _: Access) -> bool {
        match *self {}
    }
}

impl Child {
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        match self.never {}
    }

    pub fn violations(&mut self) -> Vec<Violation> {
        match self.never {}
    }
}

#[cfg(test)]
mod tests;
