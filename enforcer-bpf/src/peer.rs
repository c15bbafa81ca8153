//! Who is at the other end of a Unix socket.

use std::{
    io,
    os::{fd::AsRawFd, unix::net::UnixStream},
};

/// A peer in another container has the process id 0 here, which rustix's `socket_peercred` cannot hold.
pub fn user(connection: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (socket, mut size) = (connection.as_raw_fd(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `peer`, for which any bytes are valid.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size) } {
        0 => Ok(peer.uid),
        _ => Err(io::Error::last_os_error()),
    }
}
