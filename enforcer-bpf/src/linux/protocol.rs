//! What the gateway and the executor say to each other.
//!
//! For each start the gateway makes a pair of sequenced-packet sockets, the lease. It writes an [`Opening`] into its
//! own end, and passes the other over the connection with a single byte. The executor answers on the lease, and the
//! tool runs until the lease closes. So starts need no ids, never queue behind each other, and can be abandoned.
//! Each later [`Request`] is one packet of JSON on the lease, as is its [`Reply`].

use std::{
    cell::RefCell,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    buffer::spare_capacity,
    io::retry_on_intr,
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags,
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use warden_model::{Grant, Layers, Violation};

use crate::{Error, Survey, Withdrawn};

/// A name carries the credentials that are leased for its process.
pub const MAX_NAME_BYTES: usize = 16 * 1024;
/// A refusal or a full journal always fits, however its text is escaped.
pub const MAX_MESSAGE_BYTES: usize = 120 * 1024;
/// A longer refusal is cut.
const MAX_REFUSAL_CHARS: usize = 4096;

/// The byte that goes with a lease.
pub const START: u8 = 0;
pub const CHECK: u8 = 1;
pub const SURVEY: u8 = 2;

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(5));

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Opening {
    pub server: String,
    pub grant: Grant,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Grant(Grant),
    Withdraw,
    Collect,
    /// Has no reply.
    Kill,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Comes with the tool's stdin, stdout and stderr, the journal's news, and the firewall's alarms if it has one.
    Started {
        layers: Layers,
        alarm_slot: Option<u32>,
    },
    Checked,
    Surveyed(Box<Survey>),
    Granted,
    Withdrawn(Withdrawn),
    Violations(Vec<Violation>),
    Refused(String),
}

impl Reply {
    pub fn refusal(reason: &str) -> Self {
        Self::Refused(reason.chars().take(MAX_REFUSAL_CHARS).collect())
    }
}

/// Never blocks.
pub fn write(socket: impl AsFd, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let bytes = serde_json::to_vec(message)?;
    if bytes.len() > MAX_MESSAGE_BYTES {
        return Err(too_long(MAX_MESSAGE_BYTES));
    }
    send(socket, &bytes, descriptors)
}

/// Never blocks. The kernel closes any descriptors that came with the message.
pub fn read<T: DeserializeOwned>(socket: BorrowedFd) -> io::Result<T> {
    thread_local!(static BYTES: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(MAX_MESSAGE_BYTES + 1)));
    BYTES.with_borrow_mut(|bytes| {
        bytes.clear();
        retry_on_intr(|| net::recv(socket, spare_capacity(&mut *bytes), RecvFlags::DONTWAIT))?;
        parse(bytes)
    })
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match bytes.len() {
        0 => Err(io::ErrorKind::BrokenPipe.into()),
        1..=MAX_MESSAGE_BYTES => Ok(serde_json::from_slice(bytes)?),
        _ => Err(too_long(MAX_MESSAGE_BYTES)),
    }
}

/// Never blocks.
pub fn send(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)?;
    Ok(())
}

/// Never blocks. No bytes means that the other end has closed.
pub fn receive(socket: impl AsFd, limit: usize) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut bytes = vec![0; limit];
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    let message = retry_on_intr(|| net::recvmsg(&socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags))?;
    let mut descriptors = Vec::new();
    for passed in control.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = passed {
            descriptors.extend(passed);
        }
    }
    if message.flags.contains(ReturnFlags::TRUNC) {
        return Err(too_long(limit));
    }
    bytes.truncate(message.bytes);
    Ok((bytes, descriptors))
}

pub(crate) fn lost(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Error::Gone,
        _ => Error::System { action: "reach the executor".to_owned(), cause },
    }
}

fn too_long(limit: usize) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the message is longer than {limit} bytes"))
}
