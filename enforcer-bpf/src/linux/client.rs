//! The gateway's side.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::{
    io::{Interest, unix::AsyncFd},
    net::unix::pipe,
};
use warden_model::{Grant, Layers};

use crate::{
    Error, Lease, Survey,
    error::During,
    linux::{
        firewall::Alarm,
        protocol::{self, MAX_MESSAGE_BYTES, Opening, Reply, lost},
    },
};

/// A connection to an executor. Dropping it ends every tool that it started.
#[derive(Debug)]
pub struct Executor {
    connection: AsyncFd<OwnedFd>,
}

/// A running tool. The pipes lead straight to it, so calls never pass through the executor.
#[derive(Debug)]
pub struct Process {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
    pub layers: Layers,
    pub lease: Lease,
}

impl Executor {
    /// Must be called inside a tokio runtime.
    pub fn new(connection: UnixStream) -> io::Result<Self> {
        Ok(Self { connection: watch(connection.into(), Interest::READABLE | Interest::WRITABLE)? })
    }

    /// Starts the server that the executor's own configuration knows by this name. Cancelling this ends the tool.
    ///
    /// A grant that is not empty holds for the process's whole life.
    pub async fn start(&self, server: &str, grant: &Grant) -> Result<Process, Error> {
        match self.request(protocol::START, server, grant.clone()).await? {
            (Reply::Started { layers, alarm_slot }, descriptors, lease) => {
                Process::new(descriptors, layers, alarm_slot, lease).during("receive the tool's pipes")
            }
            _ => Err(Error::Gone),
        }
    }

    /// Fails as [`Self::start`] would if the executor has no such server or refuses its sandbox. It starts nothing.
    pub async fn check(&self, server: &str) -> Result<(), Error> {
        self.request(protocol::CHECK, server, Grant::default()).await.map(drop)
    }

    /// [`survey`](crate::survey), with the executor's privileges.
    pub async fn survey(&self) -> Result<Survey, Error> {
        match self.request(protocol::SURVEY, "", Grant::default()).await? {
            (Reply::Surveyed(survey), ..) => Ok(*survey),
            _ => Err(Error::Gone),
        }
    }

    async fn request(
        &self,
        kind: u8,
        server: &str,
        grant: Grant,
    ) -> Result<(Reply, Vec<OwnedFd>, AsyncFd<OwnedFd>), Error> {
        let (lease, executors_end) =
            new_lease(&Opening { server: server.to_owned(), grant }).during("create a lease")?;
        let offer = |connection: &OwnedFd| protocol::send(connection, &[kind], &[executors_end.as_fd()]);
        self.connection.async_io(Interest::WRITABLE, offer).await.map_err(lost)?;
        drop(executors_end);

        let answer = lease.async_io(Interest::READABLE, |lease| protocol::receive(lease, MAX_MESSAGE_BYTES));
        let (reply, descriptors) = answer.await.map_err(lost)?;
        match protocol::parse(&reply).map_err(lost)? {
            Reply::Refused(reason) => Err(Error::Refused(reason)),
            reply => Ok((reply, descriptors, lease)),
        }
    }

    /// Resolves when the executor is gone.
    pub async fn closed(&self) {
        // The executor never writes here, so anything but "would block" is the end.
        let _ = self.connection.async_io(Interest::READABLE, |connection| protocol::receive(connection, 1)).await;
    }
}

impl Process {
    fn new(
        mut descriptors: Vec<OwnedFd>,
        layers: Layers,
        alarm_slot: Option<u32>,
        lease: AsyncFd<OwnedFd>,
    ) -> io::Result<Self> {
        let alarms = alarm_slot.and_then(|slot| Some((descriptors.pop()?, slot)));
        // The kernel drops the descriptors that this process has no room for.
        let [stdin, stdout, stderr, news] = descriptors.try_into().map_err(|_| rustix::io::Errno::MFILE)?;
        let alarm = alarms.map(|(map, slot)| Alarm::new(map.as_fd(), slot)).transpose()?;
        Ok(Self {
            stdin: pipe::Sender::from_owned_fd(stdin)?,
            stdout: pipe::Receiver::from_owned_fd(stdout)?,
            stderr: pipe::Receiver::from_owned_fd(stderr)?,
            layers,
            lease: Lease::new(lease, alarm, news),
        })
    }
}

fn new_lease(opening: &Opening) -> io::Result<(AsyncFd<OwnedFd>, OwnedFd)> {
    let (own, other) = rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    protocol::write(&own, opening, &[])?;
    Ok((watch(own, Interest::READABLE)?, other))
}

fn watch(socket: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the result owns the descriptor, and nothing here closes or replaces it while it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}
