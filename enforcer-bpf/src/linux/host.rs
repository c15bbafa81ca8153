//! What the gateway learns from this kernel.

use std::{fs, io, os::fd::AsFd, path::PathBuf, time::Duration};

/// Changes whenever what was written but not synced may have been lost.
pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// Where a process's user can read the variables that it started with.
pub fn environment_file(pid: u32) -> Option<PathBuf> {
    Some(format!("/proc/{pid}/environ").into())
}

/// Whether the kernel sent the signal, as it does for a terminal.
pub fn is_from_kernel(signal: &libc::siginfo_t) -> bool {
    signal.si_code > 0
}

/// The time since the boot, with sleep counted.
pub fn uptime() -> Option<Duration> {
    Duration::try_from_secs_f64(fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?).ok()
}

/// Has the kernel end a TCP connection whose peer takes nothing of what waits for it for this long.
pub fn limit_stalls(socket: impl AsFd, longest: Duration) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_tcp_user_timeout(socket, longest.as_millis().try_into().unwrap_or(u32::MAX))?)
}
