//! The gateway's own process, with only what POSIX offers.

use std::{
    io,
    os::fd::AsFd,
    path::PathBuf,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};

use crate::{Error, User, error::During};

/// macOS refuses more, whatever the hard limit says.
const MOST_DESCRIPTORS: u64 = 10_240;
const AS_ROOT: Error = Error::NeedsLinux("giving up root's powers, and so serving as root,");

pub fn drop_capabilities() -> Result<(), Error> {
    if geteuid().is_root() { Err(AS_ROOT) } else { hide_memory() }
}

pub fn become_user(_: User) -> Result<(), Error> {
    Err(AS_ROOT)
}

/// Only from core dumps.
pub fn hide_memory() -> Result<(), Error> {
    setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) }).during("turn core dumps off")
}

pub fn raise_descriptor_limit() -> Result<(), Error> {
    let limit = getrlimit(Resource::Nofile);
    let most = limit.maximum.map_or(MOST_DESCRIPTORS, |hard| hard.min(MOST_DESCRIPTORS));
    let raised = Rlimit { current: limit.current.map(|soft| soft.max(most)), ..limit };
    setrlimit(Resource::Nofile, raised).during("raise the limit on open files")
}

/// Nothing names a boot here, so every start counts as one.
pub fn boot_id() -> io::Result<String> {
    static STARTED: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);
    Ok(STARTED.duration_since(SystemTime::UNIX_EPOCH).map_err(io::Error::other)?.as_nanos().to_string())
}

pub fn environment_file(_: u32) -> Option<PathBuf> {
    None
}

pub fn is_from_kernel(signal: &libc::siginfo_t) -> bool {
    // SAFETY: it reads an integer, from a structure that the kernel filled.
    unsafe { signal.si_pid() == 0 }
}

pub fn uptime() -> Option<Duration> {
    None
}

pub fn limit_stalls(_: impl AsFd, _: Duration) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
