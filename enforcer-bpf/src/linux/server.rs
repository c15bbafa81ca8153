//! The executor's side. It takes nothing from a gateway but servers' names, and grants within their ceilings.

use std::{
    fs,
    io::{self, ErrorKind},
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{
            fs::{FileTypeExt, lchown},
            net::{UnixListener, UnixStream},
        },
    },
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{Mode, fchmod},
    io::retry_on_intr,
    net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt},
};
use signal_hook::{
    SigId,
    consts::{SIGINT, SIGTERM},
    low_level,
};

use crate::{
    AgentFence, Error, Launch, Survey,
    error::During,
    linux::{
        descriptors::raise_descriptor_limit,
        kernel::Kernel,
        protocol::{self, Opening, Reply},
        reserve::Reserve,
        survey,
        syscalls::peer_user,
        tenancy::{Launches, check, hold},
    },
};

/// Each of these costs a privileged thread.
const MAX_GATEWAYS: usize = 64;
const MAX_LEASES: usize = 4096;

/// Starts tools for one gateway. Returns, with every tool ended and its cgroup removed, when the gateway's end closes
/// or on `SIGTERM` or `SIGINT`. Those signals no longer end the process by themselves, so exit afterwards.
pub fn serve(
    connection: UnixStream,
    launches: impl Fn(&str) -> Result<Launch, String> + Send + Sync + 'static,
) -> Result<(), Error> {
    raise_descriptor_limit()?;
    let signals = Signals::catch()?;
    let _kernel = Kernel::shared();
    serve_gateway(&connection, &launches, None, &signals, &Seats::new(MAX_LEASES)).during("serve the gateway")
}

/// Serves every gateway that connects to `path` as `allowed_uid`, until `SIGTERM` or `SIGINT`.
pub fn listen(
    path: &Path,
    allowed_uid: u32,
    fence: Option<&AgentFence>,
    launches: impl Fn(&str) -> Result<Launch, String> + Send + Sync + 'static,
) -> Result<(), Error> {
    raise_descriptor_limit()?;
    let signals = Signals::catch()?;
    let _kernel = Kernel::shared();
    let listener = bind(path, allowed_uid).during(&format!("listen on {path:?}"))?;
    let (launches, signals) = (&launches, &signals);
    let (gateways, seats) = (&Seats::new(MAX_GATEWAYS), &Seats::new(MAX_LEASES));
    let outcome = thread::scope(|scope| {
        while signals.wait_for(listener.as_fd())? {
            // A gateway that is not served sees its connection close. The others are not disturbed.
            if let Ok((connection, _)) = listener.accept()
                && peer_user(&connection).is_ok_and(|uid| uid == allowed_uid)
                && let Some(seat) = gateways.take()
            {
                let _ = thread::Builder::new().spawn_scoped(scope, move || {
                    let _seat = seat;
                    serve_gateway(&connection, launches, fence, signals, seats)
                });
            }
        }
        fs::remove_file(path)
    });
    outcome.during(&format!("serve {path:?}"))
}

fn bind(path: &Path, owner: u32) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // The file takes this mode. Setting it by path would follow a link that the folder's owner had put there.
    fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    net::listen(&socket, libc::SOMAXCONN)?;
    lchown(path, Some(owner), None)?;
    Ok(socket.into())
}

fn serve_gateway(
    connection: &UnixStream,
    launches: Launches,
    fence: Option<&AgentFence>,
    signals: &Signals,
    seats: &Seats,
) -> io::Result<()> {
    let reserve = &Reserve::default();
    let surveyed = || Reply::Surveyed(Box::new(Survey { fence: fence.map(AgentFence::examine), ..survey() }));
    thread::scope(|scope| {
        let accept_leases = || {
            while signals.wait_for(connection.as_fd())? {
                let (kind, leases) = match protocol::receive(connection, 1) {
                    Ok((bytes, _)) if bytes.is_empty() => break,
                    Ok((kind, leases)) => (kind[0], leases),
                    Err(error) => return Err(error),
                };
                // Writing to any other kind of socket would lend it the executor's privileges.
                for lease in leases.into_iter().filter(|lease| sockopt::socket_domain(lease) == Ok(AddressFamily::UNIX))
                {
                    let Some(seat) = seats.take() else {
                        let reason =
                            format!("the executor already runs {MAX_LEASES} processes: try again when some have ended");
                        let _ = answer(&lease, || Reply::refusal(&reason));
                        continue;
                    };
                    // Without a thread the lease closes, which fails that start alone.
                    let _ = thread::Builder::new().spawn_scoped(scope, move || {
                        let _seat = seat;
                        match kind {
                            protocol::START => hold(&lease, connection, launches, reserve),
                            protocol::CHECK => check(&lease, launches),
                            protocol::SURVEY => answer(&lease, surveyed),
                            _ => answer(&lease, || Reply::refusal("the executor knows no such request")),
                        }
                    });
                }
            }
            Ok(())
        };
        let outcome = accept_leases();
        // Wakes every thread in `hold`, and the scope waits for them.
        let _ = connection.shutdown(Shutdown::Both);
        outcome
    })
}

fn answer(lease: &OwnedFd, reply: impl FnOnce() -> Reply) -> io::Result<()> {
    // A socket that closes with a message unread would reset its peer.
    protocol::read::<Opening>(lease.as_fd())?;
    protocol::write(lease, &reply(), &[])
}

/// How many more threads of one kind may start.
struct Seats(AtomicUsize);

struct Seat<'a>(&'a Seats);

impl Seats {
    fn new(count: usize) -> Self {
        Self(AtomicUsize::new(count))
    }

    fn take(&self) -> Option<Seat<'_>> {
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| free.checked_sub(1)).ok().map(|_| Seat(self))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// A socket that becomes readable on `SIGTERM` or `SIGINT`, and stays so for every thread that watches it.
struct Signals {
    caught: UnixStream,
    handlers: Vec<SigId>,
}

impl Signals {
    fn catch() -> Result<Self, Error> {
        let (caught, wake) = UnixStream::pair().during("catch signals")?;
        let register = |signal| low_level::pipe::register(signal, wake.try_clone()?);
        let handlers = [SIGTERM, SIGINT].into_iter().map(register).collect::<io::Result<_>>();
        Ok(Self { caught, handlers: handlers.during("catch signals")? })
    }

    /// Waits until `socket` is readable. Returns false if a signal has come.
    fn wait_for(&self, socket: BorrowedFd) -> io::Result<bool> {
        let mut watched = [PollFd::new(&self.caught, PollFlags::IN), PollFd::new(&socket, PollFlags::IN)];
        retry_on_intr(|| poll(&mut watched, None))?;
        Ok(watched[0].revents().is_empty())
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for handler in self.handlers.drain(..) {
            low_level::unregister(handler);
        }
    }
}
