//! All that needs Linux: Landlock, seccomp, eBPF, cgroups, capabilities and `/proc`.

mod agent_fence;
mod bpf;
mod ceiling;
mod cgroup;
mod check;
mod child;
mod claim;
mod client;
mod descriptors;
pub mod dns;
mod enclosure;
mod entry;
mod files;
mod firewall;
mod guard;
mod host;
mod journal;
mod keeper;
mod kernel;
mod lease;
mod lineage;
mod lsm;
mod network;
mod observe;
mod perimeter;
mod privileges;
mod proof;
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

pub use self::{
    agent_fence::AgentFence,
    check::{check, layers},
    child::{Child, spawn},
    client::{Executor, Process},
    descriptors::raise_descriptor_limit,
    host::{boot_id, environment_file, is_from_kernel, limit_stalls, uptime},
    lease::Lease,
    observe::observe,
    perimeter::Perimeter,
    privileges::{become_user, drop_capabilities, hide_memory, keep_capabilities_for},
    resources::take_controllers,
    server::{listen, serve},
    survey::survey,
};
