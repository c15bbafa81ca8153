//! The executor: spawns tool processes, confines them with Landlock, seccomp and cgroup eBPF, and ends them.
//!
//! [`spawn`] starts a [`Launch`] from this process. [`serve`] and [`listen`] do the same for a gateway, whose end of
//! the connection is an [`Executor`]. `docs/sandbox.md` says what a tool can and cannot do.
//!
//! This file is Warden's one boundary round Linux. `linux` and `posix` have the same interface, and the second refuses
//! whatever needs confinement.

#![allow(unsafe_code)]

mod error;
mod fence;
mod host;
mod launch;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(not(target_os = "linux"), test))]
#[cfg_attr(target_os = "linux", expect(dead_code, unused_imports, reason = "here it is only tested"))]
mod posix;
mod program;
mod survey;
mod touch;
mod withdrawn;

#[cfg(target_os = "linux")]
use self::linux as system;
/// For fuzzing.
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub use self::linux::{dns, protocol};
#[cfg(not(target_os = "linux"))]
use self::posix as system;
pub use self::{
    error::Error,
    fence::{Around, Examination, FenceRules, Finding, OffLimits, Outcome},
    host::{host_name, is_ignored},
    launch::{Launch, Protected, User},
    survey::{Holder, Holders, Survey},
    system::{
        AgentFence, Child, Executor, Lease, Perimeter, Process, become_user, boot_id, check, drop_capabilities,
        environment_file, hide_memory, is_from_kernel, keep_capabilities_for, layers, limit_stalls, listen, observe,
        raise_descriptor_limit, serve, spawn, survey, take_controllers, uptime,
    },
    touch::{Observer, Touch},
    withdrawn::Withdrawn,
};
