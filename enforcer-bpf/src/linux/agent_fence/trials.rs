//! Tries the ways round the gateway, each in a process that has the agent's user and is inside the fence.
//!
//! Nothing is sent but to the executor's own listeners and to the gateway's.

use std::{
    ffi::CString,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
    time::Duration,
};

use rustix::{
    fs::Access,
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType, sockopt},
};

use super::place::Place;
use crate::{
    Error, FenceRules, Finding, OffLimits, Outcome, User,
    error::During,
    linux::{
        cgroup::{Cgroup, Controls},
        dns, privileges, proof,
    },
};

const PATIENCE: Duration = Duration::from_secs(5);
/// The socket programs let a UDP socket connect to this port, so only the packet filter stops what it sends.
const SORTING_PORT: u16 = u16::MAX;
/// Asks for `0.in-addr.arpa`, which is refused without a line in the log.
const QUERY: &[u8] = b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x010\x07in-addr\x04arpa\0\0\x01\0\x01";
const NO_SUCH_NAME: u8 = 3;
/// Services that look names up, or run programs, for whoever can reach their sockets.
const DEPUTIES: [&str; 5] = [
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/nscd/socket",
    "/run/dbus/system_bus_socket",
    "/run/docker.sock",
    "/run/containerd/containerd.sock",
];

struct StandIn {
    user: User,
    /// An executor that is inside the fence needs none, and from a container it could not move a process to one.
    cgroup: Option<(Controls, Cgroup)>,
}

type Trial = Result<Finding, Error>;

/// Whether the programs really refuse.
pub fn prove(rules: &FenceRules, place: &Place) -> Result<(), Error> {
    let failed = StandIn::new(rules, place)?.traffic()?.into_iter().find(|found| found.outcome != Outcome::Ok);
    failed.map_or(Ok(()), |found| Err(Error::NoFence(format!("in a trial, {}", found.detail))))
}

pub fn all(rules: &FenceRules, place: &Place) -> Vec<Finding> {
    let examine = || {
        let agent = StandIn::new(rules, place)?;
        let OffLimits { admin, socket, state, keys, config } = &rules.off_limits;
        let mut findings = vec![agent.gateway(&rules.gateway)?];
        findings.extend(agent.traffic()?);
        findings.extend([
            agent.is_refused("admin", &format!("a connection to {admin}"), || connect(SocketType::STREAM, admin))?,
            agent.dns()?,
            agent.socket(socket)?,
            agent.state(state, keys)?,
            agent.files("config", "change", &[config, config.parent().unwrap_or(config)], &[Access::WRITE_OK])?,
        ]);
        findings.extend(agent.deputies()?);
        Ok(findings)
    };
    examine().unwrap_or_else(|error: Error| vec![finding("trials", Outcome::Failed, error.to_string())])
}

impl StandIn {
    fn new(rules: &FenceRules, place: &Place) -> Result<Self, Error> {
        let cgroup = place.executor.is_none().then(|| Cgroup::for_trial(&place.cgroup)).transpose()?;
        let cgroup = cgroup.map(|cgroup| cgroup.controls().map(|controls| (controls, cgroup))).transpose()?;
        Ok(Self { user: User { uid: rules.user, gid: rules.user }, cgroup })
    }

    /// `action` runs after a fork, so it must not allocate or take a lock.
    fn attempt<T>(&self, action: impl FnOnce() -> Result<T, Errno>) -> Result<Result<(), Errno>, Error> {
        let enter = || {
            rustix::thread::set_name(c"warden-trial")?;
            self.cgroup.as_ref().map_or(Ok(()), |(controls, _)| controls.join())?;
            privileges::renounce(Some(self.user))
        };
        proof::attempt(enter, action)?.ok_or_else(|| {
            let reason = "a trial process could not become the agent: the executor needs CAP_SETUID and CAP_SETGID";
            Error::NoFence(reason.to_owned())
        })
    }

    fn is_refused<T>(&self, name: &str, what: &str, action: impl FnOnce() -> Result<T, Errno>) -> Trial {
        Ok(match self.attempt(action)? {
            Err(Errno::PERM) => finding(name, Outcome::Ok, format!("{what} was refused")),
            _ => finding(name, Outcome::Failed, format!("{what} was not refused")),
        })
    }

    fn traffic(&self) -> Result<Vec<Finding>, Error> {
        let mut findings = Vec::new();
        let has_v6 = UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        let loopbacks = [(4, IpAddr::from(Ipv4Addr::LOCALHOST)), (6, Ipv6Addr::LOCALHOST.into())];
        for (version, address) in loopbacks.into_iter().filter(|(version, _)| *version == 4 || has_v6) {
            let stream = TcpListener::bind((address, 0)).during("listen on loopback")?;
            let datagrams = UdpSocket::bind((address, 0)).during("listen on loopback")?;
            let tcp = stream.local_addr().during("listen on loopback")?;
            let udp = datagrams.local_addr().during("listen on loopback")?;
            let what = |thing| format!("{thing} to another port on {address}");
            let send = || net::sendto(open(SocketType::DGRAM, &udp)?, b"", SendFlags::empty(), &udp);
            findings.extend([
                self.is_refused(&format!("tcp{version}"), &what("a connection"), || connect(SocketType::STREAM, &tcp))?,
                self.is_refused(&format!("udp{version}"), &what("a datagram"), send)?,
            ]);
        }
        let mut spare = (1..=u8::MAX).map(|last| SocketAddr::from(([127, 0, 0, last], SORTING_PORT)));
        let bound = spare.find_map(|peer| Some((UdpSocket::bind(peer).ok()?, peer)));
        let (_listener, peer) = bound.ok_or(Errno::ADDRINUSE).during("listen on loopback")?;
        let send =
            || net::send(connect(SocketType::DGRAM, &peer).map_err(|_| Errno::NOTCONN)?, b"", SendFlags::empty());
        findings.push(self.is_refused("packets", "a packet on a connected socket", send)?);
        Ok(findings)
    }

    fn gateway(&self, addresses: &[SocketAddr]) -> Trial {
        let address = addresses.first().ok_or(Errno::DESTADDRREQ).during("find the gateway")?;
        let (outcome, detail) = match self.attempt(|| connect(SocketType::STREAM, address))? {
            Ok(()) => (Outcome::Ok, format!("the agent reaches {address}")),
            Err(Errno::CONNREFUSED) => {
                (Outcome::Ok, format!("{address} is open to the agent, but nothing listens yet"))
            }
            Err(errno) => (Outcome::Failed, format!("the agent cannot reach {address}: {errno}")),
        };
        Ok(finding("gateway", outcome, detail))
    }

    fn dns(&self) -> Trial {
        let ask = || {
            let socket = connect(SocketType::DGRAM, &(Ipv4Addr::LOCALHOST, dns::PORT).into())?;
            let peer = net::getpeername(&socket)?.and_then(|peer| SocketAddr::try_from(peer).ok());
            peer.filter(|peer| peer.port() != dns::PORT).ok_or(Errno::PROTO)?;
            net::send(&socket, QUERY, SendFlags::empty())?;
            let mut header = [0_u8; 4];
            net::recv(&socket, &mut header[..], RecvFlags::empty())?;
            (header[3] & 0xf == NO_SUCH_NAME).then_some(()).ok_or(Errno::PROTO)
        };
        let (outcome, detail) = match self.attempt(ask)? {
            Ok(()) => (Outcome::Ok, "the executor took a query for an unlisted name, and refused it"),
            Err(_) => (Outcome::Failed, "a query for an unlisted name was not taken and refused by the executor"),
        };
        Ok(finding("dns", outcome, detail.to_owned()))
    }

    fn socket(&self, path: &Path) -> Trial {
        let address = SocketAddrUnix::new(path).during("name the executor's socket")?;
        let connect = || net::connect(net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?, &address);
        Ok(match self.attempt(connect)? {
            Err(Errno::ACCESS) => {
                finding("socket", Outcome::Ok, format!("the agent's user cannot connect to {path:?}"))
            }
            _ => {
                finding("socket", Outcome::Failed, format!("{path:?} is not closed to the agent's user: chmod it 600"))
            }
        })
    }

    fn state(&self, state: &Path, keys: &Path) -> Trial {
        if keys.exists() {
            return self.files("state", "enter or list", &[state], &[Access::EXEC_OK, Access::READ_OK]);
        }
        let detail = format!("the executor does not see {keys:?}: make sure that the agent mounts none of the state");
        Ok(finding("state", Outcome::Unseen, detail))
    }

    fn files(&self, name: &str, verb: &str, paths: &[&Path], accesses: &[Access]) -> Trial {
        for path in paths {
            for access in accesses {
                if self.can(path, *access)? {
                    let detail = format!("the agent's user can {verb} {path:?}: change its owner or its mode");
                    return Ok(finding(name, Outcome::Failed, detail));
                }
            }
        }
        Ok(finding(name, Outcome::Ok, format!("the agent's user cannot {verb} it")))
    }

    /// Judged by their modes, without connecting.
    fn deputies(&self) -> Result<Vec<Finding>, Error> {
        let mut findings = Vec::new();
        for path in DEPUTIES.map(Path::new) {
            if path.exists() && self.can(path, Access::WRITE_OK)? {
                let detail = format!("{path:?} acts for the agent's user outside the fence: hide it from the agent");
                findings.push(finding("deputy", Outcome::Weak, detail));
            }
        }
        Ok(findings)
    }

    fn can(&self, path: &Path, access: Access) -> Result<bool, Error> {
        let path = CString::new(path.as_os_str().as_bytes()).during("name a file")?;
        Ok(self.attempt(|| rustix::fs::access(path.as_c_str(), access))?.is_ok())
    }
}

fn finding(name: &str, outcome: Outcome, detail: String) -> Finding {
    Finding { name: name.to_owned(), outcome, detail }
}

fn open(kind: SocketType, peer: &SocketAddr) -> Result<OwnedFd, Errno> {
    let socket = net::socket(if peer.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }, kind, None)?;
    for direction in [sockopt::Timeout::Send, sockopt::Timeout::Recv] {
        sockopt::set_socket_timeout(&socket, direction, Some(PATIENCE))?;
    }
    Ok(socket)
}

fn connect(kind: SocketType, peer: &SocketAddr) -> Result<OwnedFd, Errno> {
    let socket = open(kind, peer)?;
    net::connect(&socket, peer).map(|()| socket)
}
