//! A layer can load and still enforce nothing. So before one is relied on, a trial process does something harmless,
//! enters the layer, and must be refused the same thing.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    os::fd::OwnedFd,
    sync::Arc,
};

use landlock::ABI;
use rustix::{
    fs::{Mode, OFlags},
    io::{Errno, retry_on_intr},
    net::{self, AddressFamily, SendFlags, SocketType},
    process::{self, WaitOptions},
};
use warden_model::{Layers, Network};

use crate::{
    Error,
    error::During,
    linux::{
        cgroup::{Cgroup, Controls},
        lsm::{Lsm, Standing},
        privileges,
        ruleset::{self, Ruleset},
        seccomp::Filter,
        syscalls,
    },
};

/// An exit status that is no error number.
const NOT_ENTERED: i32 = 255;

pub fn landlock(abi: ABI) -> Result<(), Error> {
    let layers = Ruleset::new(abi)?.into_layers()?;
    prove("Landlock", || ruleset::enter(layers.iter(), &ruleset::own_folder()?), open_null, Errno::ACCESS)
}

pub fn lsm(lsm: &Arc<Lsm>, cgroup: &Cgroup) -> Result<(), Error> {
    let (null, mut standing) = (open_null().during("open /dev/null")?, Standing::new(lsm));
    standing.close(&null)?;
    let (_narrowing, controls) = (standing.apply(cgroup.id()?)?, cgroup.controls()?);
    let enter = || controls.join().and_then(|()| lsm.links.pin()).and_then(|()| privileges::renounce(None));
    prove("BPF LSM", enter, open_null, Errno::ACCESS)
}

pub fn seccomp(abi: ABI) -> Result<(), Error> {
    let filter = Filter::new(abi, &Network::None, Layers::default());
    let enter = || rustix::thread::set_no_new_privs(true).map_err(Into::into).and_then(|()| filter.enter().map(drop));
    // With its listener closed, the filter must refuse what it would have asked the supervisor about.
    prove("seccomp", enter, || net::socket(AddressFamily::UNIX, SocketType::STREAM, None), Errno::NOSYS)
}

pub fn packet_filter(cgroup: &Controls) -> Result<(), Error> {
    let (_listener, peer) = own_listener()?;
    let send =
        || net::sendto(net::socket(AddressFamily::INET, SocketType::DGRAM, None)?, b"", SendFlags::empty(), &peer);
    prove("the eBPF packet filter", || cgroup.join(), send, Errno::PERM)
}

pub fn connect_filter(cgroup: &Controls) -> Result<(), Error> {
    let (_listener, peer) = own_listener()?;
    // Connecting a UDP socket sends nothing, so only the socket programs can refuse it.
    let connect = || net::connect(net::socket(AddressFamily::INET, SocketType::DGRAM, None)?, &peer);
    prove("the eBPF socket filter", || cgroup.join(), connect, Errno::PERM)
}

fn open_null() -> Result<OwnedFd, Errno> {
    rustix::fs::open(c"/dev/null", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
}

fn own_listener() -> Result<(UdpSocket, SocketAddr), Error> {
    let bound = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0));
    bound.and_then(|listener| listener.local_addr().map(|peer| (listener, peer))).during("listen on loopback")
}

fn prove<T>(
    layer: &'static str,
    enter: impl FnOnce() -> io::Result<()>,
    action: impl Fn() -> Result<T, Errno>,
    denial: Errno,
) -> Result<(), Error> {
    let succeed_and_enter = || action().map(drop).map_err(io::Error::from).and_then(|()| enter());
    match attempt(succeed_and_enter, &action)? {
        Some(Err(errno)) if errno == denial => Ok(()),
        _ => Err(Error::Unproven { layer }),
    }
}

/// What becomes of `action` in a trial process. `None` if that could not `enter`, or was killed.
///
/// Both run after a fork, so they must not allocate or take a lock.
pub fn attempt<T>(
    enter: impl FnOnce() -> io::Result<()>,
    action: impl FnOnce() -> Result<T, Errno>,
) -> Result<Option<Result<(), Errno>>, Error> {
    // SAFETY: the child makes only system calls, and then exits.
    let Some(trial) = unsafe { syscalls::fork() }.during("start a trial process")? else {
        syscalls::exit(enter().map_or(NOT_ENTERED, |()| action().err().map_or(0, Errno::raw_os_error)));
    };
    let ended = retry_on_intr(|| process::waitpid(Some(trial), WaitOptions::empty())).during("wait for a trial")?;
    Ok(match ended.and_then(|(_, status)| status.exit_status()) {
        None | Some(NOT_ENTERED) => None,
        Some(0) => Some(Ok(())),
        Some(errno) => Some(Err(Errno::from_raw_os_error(errno))),
    })
}
