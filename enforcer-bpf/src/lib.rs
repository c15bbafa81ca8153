//! The executor: spawns tool processes, confines them with Landlock, seccomp and cgroup eBPF, and ends them.
//!
//! [`spawn`] starts a [`Launch`] from this process. [`serve`] and [`listen`] do the same for a gateway, whose end of
//! the connection is an [`Executor`]. `docs/sandbox.md` says what a tool can and cannot do.

#![allow(unsafe_code)]

mod agent_fence;
mod bpf;
mod ceiling;
mod cgroup;
mod check;
mod child;
mod claim;
mod client;
mod descriptors;
#[doc(hidden)]
pub mod dns;
mod enclosure;
mod entry;
mod error;
mod fence;
mod files;
mod firewall;
mod guard;
mod journal;
mod keeper;
mod kernel;
mod launch;
mod lease;
mod lineage;
mod lsm;
mod network;
mod observe;
mod privileges;
mod proof;
#[doc(hidden)]
pub mod protocol;
mod reserve;
mod resources;
mod ring;
mod ruleset;
mod scratch;
mod seccomp;
mod server;
mod supervisor;
mod survey;
mod syscalls;
mod tenancy;

pub use agent_fence::{AgentFence, Around, Examination, FenceRules, Finding, OffLimits, Outcome};
pub use check::{check, layers};
pub use child::{Child, spawn};
pub use client::{Executor, Process};
pub use error::Error;
pub use fence::{Fence, Protected};
pub use guard::Withdrawn;
pub use launch::{Launch, User};
pub use lease::Lease;
pub use observe::{Observer, Touch, observe};
pub use privileges::{drop_capabilities, keep_capabilities_for};
pub use resources::{Holder, Holders, take_controllers};
pub use server::{listen, serve};
pub use survey::{Survey, survey};
