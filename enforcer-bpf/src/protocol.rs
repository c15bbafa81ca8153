//! What the gateway and the executor say to each other.
//!
//! For each start the gateway makes a pair of sequenced-packet sockets, the lease. It writes a server's name into its
//! own end, and passes the other over the connection with a single byte. The executor answers on the lease, and the
//! tool runs until the lease closes. So starts need no ids, never queue behind each other, and can be abandoned.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    io::retry_on_intr,
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags,
    },
};
use serde::{Deserialize, Serialize};
use warden_model::Layers;

pub const MAX_NAME_BYTES: usize = 1024;
/// A longer refusal is cut. Written as JSON, this many characters always fit in a reply.
pub const MAX_REFUSAL_CHARS: usize = 4096;
pub const MAX_REPLY_BYTES: usize = 8 * MAX_REFUSAL_CHARS;

/// The byte that goes with a lease.
pub const START: u8 = 0;
pub const CHECK: u8 = 1;

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(3));

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Comes with the tool's stdin, stdout and stderr.
    Started(Layers),
    Checked,
    Refused(String),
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
        return Err(io::Error::new(io::ErrorKind::InvalidData, format!("it is longer than {limit} bytes")));
    }
    bytes.truncate(message.bytes);
    Ok((bytes, descriptors))
}
