//! Sockets that a tool may not have. Only their address tells a probe from an escape, and that comes a call later.
//!
//! So the tool gets a decoy: one end of a stream pair whose other end is closed, which can never be connected again.
//! The decoy does the refusing, and what is read from the tool's memory only decides what is reported.

use std::{
    net::{IpAddr, SocketAddr},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::{
    fs::fstat,
    io::{Errno, fcntl_dupfd_cloexec},
    net::{AddressFamily, SocketFlags, SocketType, socketpair},
};
use warden_model::Attempt;

use super::call::{Answer, Call, Caller};
use crate::linux::dns;

/// What the C library and its plug-ins try by themselves, under `/run` or `/var/run` unless absolute.
const SYSTEM_SERVICES: &[&str] = &[
    "nscd",
    "nslcd",
    "systemd/userdb",
    "systemd/resolve",
    "systemd/machine",
    "systemd/journal",
    "avahi-daemon",
    "samba/winbindd",
    "uuidd",
    "/var/lib/sss/pipes",
    "/dev/log",
];

#[derive(Default)]
pub struct Decoys {
    /// Every UDP socket is this one, so that it can be told from the others.
    datagram: Option<OwnedFd>,
}

pub enum Address {
    Unix(PathBuf),
    Internet(SocketAddr),
}

impl Decoys {
    pub fn lend(&mut self, call: &Call) -> Result<Answer, Errno> {
        let (kind, options) = (call.int(1), SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
        let (mut socket, _) = socketpair(AddressFamily::UNIX, SocketType::STREAM, options, None)?;
        if call.int(0) != libc::AF_UNIX && kind & !(options.bits() as i32) == libc::SOCK_DGRAM {
            socket = fcntl_dupfd_cloexec(self.datagram.get_or_insert(socket), 0)?;
        }
        Ok(Answer::Socket { socket, close_on_exec: kind & libc::SOCK_CLOEXEC != 0 })
    }

    pub fn judge(&self, call: &Call, offline: bool) -> Answer {
        let seen = call.as_caller(|caller| Ok((Address::of(call, caller)?, self.is_datagram(caller, call.int(0)))));
        let escape = |name: &str| Answer::Violation(Attempt::Escape, name.to_owned());
        match seen {
            Ok((Address::Unix(path), _)) if is_system_service(&path) => Answer::Fail(Errno::NOENT),
            Ok((Address::Unix(_), _)) => escape("unix_socket"),
            _ if !offline => Answer::Proceed,
            Ok((Address::Internet(peer), is_datagram)) => match call.number() {
                libc::SYS_bind => Answer::Fail(Errno::PERM),
                _ if peer.port() == dns::PORT => escape("internet_socket"),
                // This sends nothing. It is how a resolver sorts a name's addresses.
                libc::SYS_connect if is_datagram => Answer::Fail(Errno::PERM),
                _ => Answer::Violation(Attempt::Connect, peer.to_string()),
            },
            Err(_) => Answer::Fail(Errno::PERM),
        }
    }

    fn is_datagram(&self, caller: &Caller, socket: i32) -> bool {
        let identity = |socket: &OwnedFd| fstat(socket).ok().map(|socket| (socket.st_dev, socket.st_ino));
        let theirs = caller.descriptor(socket).ok();
        self.datagram.as_ref().zip(theirs).is_some_and(|(ours, theirs)| identity(ours) == identity(&theirs))
    }
}

impl Address {
    /// The one in a `connect`, `bind` or `sendto`.
    pub fn of(call: &Call, caller: &Caller) -> Result<Self, Errno> {
        let index = if call.number() == libc::SYS_sendto { 4 } else { 1 };
        let length = (call.int(index + 1) as usize).min(size_of::<libc::sockaddr_storage>());
        Self::parse(&caller.bytes(call.pointer(index), length)?).ok_or(Errno::INVAL)
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (family, rest) = bytes.split_first_chunk()?;
        let host = match u16::from_ne_bytes(*family).into() {
            libc::AF_UNIX => {
                let path = rest.split(|byte| *byte == 0).next()?;
                return Some(Self::Unix(String::from_utf8_lossy(path).into_owned().into()));
            }
            libc::AF_INET => IpAddr::from(*rest.get(2..)?.first_chunk::<4>()?),
            libc::AF_INET6 => IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?),
            _ => return None,
        };
        Some(Self::Internet(SocketAddr::new(host.to_canonical(), u16::from_be_bytes(*rest.first_chunk()?))))
    }
}

fn is_system_service(path: &Path) -> bool {
    let is_under = |run: &str| SYSTEM_SERVICES.iter().any(|service| path.starts_with(Path::new(run).join(service)));
    is_under("/run") || is_under("/var/run")
}
