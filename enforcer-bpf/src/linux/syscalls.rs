//! The system calls that rustix lacks, or that it offers in another form. None allocates.

use std::{
    io,
    os::{
        fd::{AsRawFd, RawFd},
        unix::net::UnixStream,
    },
};

use rustix::process::Pid;

/// The result of a call that returns -1 and sets `errno` when it fails.
pub fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Forks without the C library's handlers, which may take locks. `None` in the child.
///
/// # Safety
/// The child must keep to async-signal-safe calls until it exits or calls `exec`.
pub unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with no new stack and no sharing flags, `clone` is `fork`.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize) })?;
    Ok(Pid::from_raw(pid as i32))
}

pub fn exit(code: i32) -> ! {
    // SAFETY: `_exit` runs no handlers and touches no memory.
    unsafe { libc::_exit(code) }
}

/// # Safety
/// Nothing may use a descriptor again, but for these and the standard streams.
pub unsafe fn close_all_but<const N: usize>(mut kept: [RawFd; N]) -> io::Result<()> {
    kept.sort_unstable();
    let mut first = 3;
    for spared in kept.into_iter().map(RawFd::cast_unsigned).chain([u32::MAX]) {
        if first < spared {
            // SAFETY: the call takes only numbers.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, spared - 1, 0) })?;
        }
        first = first.max(spared.saturating_add(1));
    }
    Ok(())
}

/// A peer in another container has the process id 0 here, which rustix's `socket_peercred` cannot hold.
pub fn peer_user(connection: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (socket, mut size) = (connection.as_raw_fd(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `peer`, for which any bytes are valid.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size) } {
        0 => Ok(peer.uid),
        _ => Err(io::Error::last_os_error()),
    }
}
