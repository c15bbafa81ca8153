//! Reads an eBPF ring buffer: on a thread of its own as records come, and for any caller that must be up to date.

use std::{
    io::{self, PipeWriter},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    thread,
};

use aya::maps::{MapData, RingBuf};
use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
};

/// Records read in one turn, so that a reader is not held for as long as tools keep writing. A ring holds fewer.
const MAX_IN_TURN: usize = 16_384;
/// Times to give way to a program that is halfway through writing a record.
const MAX_RETRIES: usize = 256;

pub struct Ring {
    deliver: Arc<dyn Fn() + Send + Sync>,
    readable: OwnedFd,
    /// Closing it ends the thread.
    _running: PipeWriter,
}

impl Ring {
    /// `hear` runs under the ring's lock, so that when any caller returns, each record that it missed has been heard.
    ///
    /// # Safety
    /// Any bytes must be a valid `T`.
    pub unsafe fn new<T>(ring: RingBuf<MapData>, hear: impl Fn(T) + Send + Sync + 'static) -> io::Result<Self> {
        let readable = ring.as_fd().try_clone_to_owned()?;
        let ring = Mutex::new(ring);
        let deliver = Arc::new(move || {
            let mut ring = ring.lock();
            for _ in 0..MAX_IN_TURN {
                let Some(bytes) = ring.next().filter(|bytes| bytes.len() == size_of::<T>()) else { break };
                // SAFETY: there are enough bytes, and the caller has promised that any are valid.
                hear(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() });
            }
        });
        let ((stopped, running), has_records, read) = (io::pipe()?, readable.try_clone()?, deliver.clone());
        thread::Builder::new().name("warden-reports".to_owned()).spawn(move || {
            let mut watched = [PollFd::new(&stopped, PollFlags::IN), PollFd::new(&has_records, PollFlags::IN)];
            while retry_on_intr(|| poll(&mut watched, None)).is_ok() && watched[0].revents().is_empty() {
                read();
            }
        })?;
        Ok(Self { deliver, readable, _running: running })
    }

    /// Makes no system call when the ring is empty.
    pub fn deliver(&self) {
        (self.deliver)();
    }

    /// Also waits for an unfinished record, which hides the ones behind it.
    pub fn deliver_all(&self) {
        for _ in 0..MAX_RETRIES {
            self.deliver();
            if poll(&mut [PollFd::new(&self.readable, PollFlags::IN)], Some(&Timespec::default())) == Ok(0) {
                break;
            }
            thread::yield_now();
        }
    }
}
