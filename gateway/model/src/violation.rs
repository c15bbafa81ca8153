//! What a confined process tried, and was refused.

use serde::{Deserialize, Serialize};

/// The target and the process's name are the tool's own words, so they are untrusted text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    pub attempt: Attempt,
    pub target: String,
    /// Left out when the kernel does not say which process of the tree it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Culprit>,
    /// The process tree was frozen and killed for it.
    pub killed: bool,
    /// Several calls were running in the process, and any of them may have caused it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attempt {
    /// The target is an address and a port.
    Connect,
    /// The target is a host's name.
    Resolve,
    /// The target is a name that was allowed, then ` is ` and the private address that it led to.
    PrivateAnswer,
    /// The target is a system call's name or a kind of socket, such as `ptrace` or `unix_socket`.
    Escape,
    /// For these three, the target is a path.
    Read,
    Write,
    Execute,
    /// The target is `memory`, `processes` or `time`.
    Limit,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Culprit {
    pub pid: u32,
    pub name: String,
}
