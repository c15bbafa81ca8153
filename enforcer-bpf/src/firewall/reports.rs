//! Reads the firewall's ring buffer, and hands each report to the process tree that it is about.

use std::{
    collections::HashMap,
    io::{self, PipeWriter},
    net::SocketAddr,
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
use warden_model::Culprit;

use super::{
    Connection,
    flow::{Flow, OPENED, PROBED, REFUSED, Report},
    octets, peer,
};

/// Reports read in one turn, so that a reader is not held for as long as tools keep writing. The ring holds fewer.
const MAX_IN_TURN: usize = 16_384;
/// Times to give way to a program that is halfway through writing a report.
const MAX_RETRIES: usize = 256;

pub trait Listener: Send + Sync {
    fn refused(&self, refusal: Refusal);
    fn opened(&self, connection: Connection);
}

pub struct Refusal {
    pub peer: SocketAddr,
    pub process: Culprit,
    /// Nothing would have been sent.
    pub is_probe: bool,
    pub(super) flow: Flow,
}

pub struct Reports {
    shared: Arc<Shared>,
    /// Closing it ends the thread.
    _running: PipeWriter,
}

struct Shared {
    ring: Mutex<RingBuf<MapData>>,
    readable: OwnedFd,
    listeners: Mutex<HashMap<u64, Arc<dyn Listener>>>,
}

impl Reports {
    pub fn new(ring: RingBuf<MapData>) -> io::Result<Self> {
        let readable = ring.as_fd().try_clone_to_owned()?;
        let shared = Arc::new(Shared { ring: Mutex::new(ring), readable, listeners: Mutex::default() });
        let ((stopped, running), reader) = (io::pipe()?, shared.clone());
        thread::Builder::new().name("warden-reports".to_owned()).spawn(move || {
            let mut watched = [PollFd::new(&stopped, PollFlags::IN), PollFd::new(&reader.readable, PollFlags::IN)];
            while retry_on_intr(|| poll(&mut watched, None)).is_ok() && watched[0].revents().is_empty() {
                reader.deliver();
            }
        })?;
        Ok(Self { shared, _running: running })
    }

    pub fn subscribe(&self, cgroup: u64, listener: Option<Arc<dyn Listener>>) {
        // Dropped after the lock is released.
        let _previous = match listener {
            Some(listener) => self.shared.listeners.lock().insert(cgroup, listener),
            None => self.shared.listeners.lock().remove(&cgroup),
        };
    }

    /// Makes no system call when the ring is empty.
    pub fn deliver(&self) {
        self.shared.deliver();
    }

    /// Also waits for an unfinished report, which hides the ones behind it.
    pub fn deliver_all(&self) {
        for _ in 0..MAX_RETRIES {
            self.deliver();
            if poll(&mut [PollFd::new(&self.shared.readable, PollFlags::IN)], Some(&Timespec::default())) == Ok(0) {
                break;
            }
            thread::yield_now();
        }
    }
}

impl Shared {
    /// Listeners run under the ring's lock, so that when any caller returns, each report that it missed has been heard.
    fn deliver(&self) {
        let mut ring = self.ring.lock();
        for _ in 0..MAX_IN_TURN {
            let Some(bytes) = ring.next().filter(|bytes| bytes.len() == size_of::<Report>()) else { break };
            // SAFETY: there are enough bytes, and any bytes are a valid report.
            let Report { flow, id, origin, local_port } = unsafe { bytes.as_ptr().cast::<Report>().read_unaligned() };
            let Some(listener) = self.listeners.lock().get(&flow.cgroup).cloned() else { continue };
            let remote = peer(flow.address, flow.port as u16);
            match flow.event {
                OPENED => listener.opened(Connection { local: peer(origin, local_port as u16), remote, cookie: id }),
                REFUSED | PROBED => {
                    let name = String::from_utf8_lossy(&octets(origin)).trim_end_matches('\0').to_owned();
                    let process = Culprit { pid: id as u32, name };
                    listener.refused(Refusal { peer: remote, process, is_probe: flow.event == PROBED, flow });
                }
                _ => {}
            }
        }
    }
}
