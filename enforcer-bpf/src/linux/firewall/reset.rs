//! Resets TCP connections, so that both ends learn that one is dead instead of waiting on it.
//!
//! The packet filter is what stops them. A kernel without `CONFIG_INET_DIAG_DESTROY` ignores these requests.

use std::{
    net::{IpAddr, SocketAddr},
    os::fd::OwnedFd,
};

use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, netlink, sockopt};

const SOCK_DESTROY: u16 = 21;
/// An `nlmsghdr` and an `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 72;
const REQUESTS_IN_BATCH: usize = 64;

#[derive(Clone, Copy)]
pub struct Connection {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// The kernel never reuses one, so a stranger's later connection between the same ports is safe.
    pub cookie: u64,
}

pub struct Resetter(Option<OwnedFd>);

impl Resetter {
    pub fn new() -> Self {
        let socket =
            net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG));
        // The only replies say that a connection had closed already. They are left to overflow.
        Self(socket.inspect(|socket| _ = sockopt::set_socket_recv_buffer_size(socket, 0)).ok())
    }

    /// The kernel has acted by the time that this returns.
    pub fn reset(&self, connections: &[Connection]) {
        let Some(socket) = &self.0 else { return };
        for batch in connections.chunks(REQUESTS_IN_BATCH) {
            let _ = net::send(socket, &batch.iter().flat_map(request).collect::<Vec<_>>(), SendFlags::empty());
        }
    }
}

fn request(connection: &Connection) -> Vec<u8> {
    let Connection { local, remote, cookie } = *connection;
    let family = if remote.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let address = |end: SocketAddr| match end.ip() {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    };
    let (sequence_and_sender, every_state, any_interface) = ([0; 8], [0xff; 4], [0; 4]);
    [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DESTROY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &every_state,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &address(local),
        &address(remote),
        &any_interface,
        &(cookie as u32).to_ne_bytes(),
        &((cookie >> 32) as u32).to_ne_bytes(),
    ]
    .concat()
}
