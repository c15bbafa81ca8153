//! `fence`, once it has been checked.

use std::path::PathBuf;

use warden_model::{Endpoint, HostPattern};

/// The limits on the agent's own traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct Fence {
    pub user: u32,
    pub around: Fenced,
    pub network: Vec<Endpoint>,
    pub private_ranges: Vec<HostPattern>,
    pub listen: Vec<u16>,
    pub exempt: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fenced {
    User,
    Pod,
    Cgroup(PathBuf),
}
