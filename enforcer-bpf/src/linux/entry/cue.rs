//! How a waiting process is handed its Landlock layers and told to become the tool.

use std::{
    io::{self, IoSliceMut, Read},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    io::{Errno, retry_on_intr},
    net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags},
};

use crate::linux::protocol;

const MAX_LAYERS: usize = 3;

/// The executor's end. Dropping it makes the process exit.
pub struct Cue(UnixStream);

/// The process's end, which `exec` closes. Nothing that it does allocates.
pub struct Awaited(UnixStream);

impl Cue {
    pub fn new() -> io::Result<(Self, Awaited)> {
        UnixStream::pair().map(|(own, other)| (Self(own), Awaited(other)))
    }

    /// Returns once the tool's program has been executed.
    pub fn give(&self, layers: &[BorrowedFd]) -> io::Result<()> {
        protocol::send(&self.0, &[layers.len() as u8], layers)?;
        let mut code = [0; size_of::<i32>()];
        match (&self.0).read_exact(&mut code) {
            Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(code))),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            Err(error) => Err(error),
        }
    }
}

impl Awaited {
    /// Fails unless every layer arrives.
    pub fn layers(&self) -> io::Result<[Option<OwnedFd>; MAX_LAYERS]> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_LAYERS))];
        let (mut control, mut sent) = (RecvAncillaryBuffer::new(&mut space), [0]);
        let receive =
            || net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut sent)], &mut control, RecvFlags::CMSG_CLOEXEC);
        let length = retry_on_intr(receive)?.bytes;
        let layers = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut passed)) => std::array::from_fn(|_| passed.next()),
            _ => Default::default(),
        };
        let is_whole = length == 1 && layers.iter().flatten().count() == usize::from(sent[0]);
        is_whole.then_some(layers).ok_or(Errno::PIPE.into())
    }

    pub fn report(&self, failure: &io::Error) {
        let code = failure.raw_os_error().unwrap_or(libc::EINVAL);
        let _ = rustix::io::write(&self.0, &code.to_ne_bytes());
    }
}

impl AsFd for Awaited {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
