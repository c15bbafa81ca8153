use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use warden_model::Access;

/// Something that a tool asked for, and that its sandbox does not already give it. It may still have been refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Touch {
    /// Free of symbolic links. Creating, removing or renaming a file is writing its folder.
    File(PathBuf, Access),
    Peer(SocketAddr),
    /// A name in a DNS query.
    Name(String),
    /// The target of a violation that would have killed it.
    Escape(String),
}

pub type Observer = Arc<dyn Fn(Touch) + Send + Sync>;
