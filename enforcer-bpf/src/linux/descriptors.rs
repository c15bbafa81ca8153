//! The limit on open files. A shell's usual 1,024 would stop an executor at about fifty servers.

use std::{io, sync::OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Error, error::During};

static INHERITED: OnceLock<Rlimit> = OnceLock::new();

/// Lets this process open as many files as its hard limit allows.
pub fn raise_descriptor_limit() -> Result<(), Error> {
    let inherited = *INHERITED.get_or_init(|| getrlimit(Resource::Nofile));
    setrlimit(Resource::Nofile, Rlimit { current: inherited.maximum, ..inherited })
        .during("raise the limit on open files")
}

/// For a tool, which may use `select`. Does not allocate.
pub fn restore_limit() -> io::Result<()> {
    Ok(INHERITED.get().map_or(Ok(()), |inherited| setrlimit(Resource::Nofile, *inherited))?)
}
