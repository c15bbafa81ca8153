//! Chains lines as they come, and signs and writes all that are waiting at once.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::segment::Segment;
use crate::{
    Error, ReceiptId,
    chain::Head,
    error::cannot,
    folder,
    line::{Draft, Kind, Linked, Signer},
};

/// After a failed write, this many bytes must fit before calls go on.
const ROOM: usize = 64 << 10;

pub struct Writer {
    /// Whoever needs both locks takes `tail` first.
    queue: Mutex<Queue>,
    tail: Mutex<Tail>,
    has_failed: AtomicBool,
}

struct Queue {
    /// Of the last line, whether it is waiting or written.
    head: Head,
    lines: Vec<Linked>,
    /// The number of the last of those lines that is in the file. Their turns share it, under the lock on the tail.
    written: Arc<AtomicU64>,
}

/// A place in the chain.
pub struct Turn {
    pub id: ReceiptId,
    written: Arc<AtomicU64>,
}

/// What is in the file.
#[derive(Clone)]
pub struct Tail {
    pub segment: Arc<Segment>,
    pub length: u64,
    pub head: Head,
    state: State,
}

#[derive(Clone)]
enum State {
    Open,
    Closed,
    Poisoned(String),
}

impl Writer {
    pub fn new(path: PathBuf, head: Head) -> Result<Self, Error> {
        let segment = Arc::new(Segment::open(path)?);
        let tail = Tail { length: segment.length()?, segment, head, state: State::Open };
        Ok(Self { queue: Mutex::new(Queue::after(head)), tail: Mutex::new(tail), has_failed: AtomicBool::new(false) })
    }

    pub fn link(&self, draft: Draft) -> Turn {
        let mut queue = self.queue.lock();
        let linked = draft.link(queue.head.id.next(), queue.head.hash);
        queue.head = linked.head;
        queue.lines.push(linked);
        Turn { id: queue.head.id, written: queue.written.clone() }
    }

    /// Writes every line that is waiting, unless this turn's has gone with an earlier write.
    pub fn write(&self, turn: &Turn, signer: &Signer) -> Result<(), Error> {
        let mut tail = self.tail.lock();
        let is_written = || turn.written.load(Relaxed) >= turn.id.sequence;
        if is_written() {
            return Ok(());
        }
        if !Arc::ptr_eq(&self.queue.lock().written, &turn.written) {
            return tail.check_open().and(Err(Error::ChainedOnFailure));
        }
        self.write_waiting(&mut tail, signer).or_else(|error| if is_written() { Ok(()) } else { Err(error) })
    }

    pub fn tail(&self) -> Tail {
        self.tail.lock().clone()
    }

    pub fn check_open(&self) -> Result<(), Error> {
        self.tail.lock().check_open()
    }

    pub fn check_room(&self) -> Result<(), Error> {
        if !self.has_failed.load(Relaxed) {
            return Ok(());
        }
        let tail = self.tail.lock();
        tail.check_open()?;
        let probe = tail.segment.path.with_file_name("room");
        fs::write(&probe, vec![0; ROOM])
            .and(fs::remove_file(&probe))
            .map_err(cannot("write to", &tail.segment.path))?;
        self.has_failed.store(false, Relaxed);
        Ok(())
    }

    /// Starts a new segment. Only a failed sync is an error: if no file can be made, the current one grows on.
    pub fn rotate(&self, folder: &Path) -> Result<(), Error> {
        let mut tail = self.tail.lock();
        if matches!(tail.state, State::Poisoned(_)) {
            // It may end in half a line, which the next start looks for in the last segment only.
            return Ok(());
        }
        // Appends wait for this, or a power cut could keep the new segment and lose the end of the old.
        tail.segment.sync()?;
        match Segment::open(folder::segment_path(folder, tail.head.id.next())) {
            Ok(segment) => (tail.segment, tail.length) = (Arc::new(segment), 0),
            Err(error) => tracing::warn!(%error, "receipts stay in the current file"),
        }
        drop(tail);
        folder::sync(folder)
    }

    pub fn close(&self, signer: &Signer) {
        // Whoever queued a line that is left out hears of it.
        let _ = self.write_waiting(&mut self.tail.lock(), signer);
        self.stop(State::Closed);
    }

    pub fn poison(&self, cause: &Error) {
        self.has_failed.store(true, Relaxed);
        self.stop(State::Poisoned(cause.to_string()));
    }

    fn stop(&self, state: State) {
        let mut tail = self.tail.lock();
        if !matches!(tail.state, State::Poisoned(_)) {
            tail.state = state;
        }
    }

    fn write_waiting(&self, tail: &mut Tail, signer: &Signer) -> Result<(), Error> {
        let waiting = {
            let queue = &mut *self.queue.lock();
            std::mem::replace(queue, Queue::after(queue.head))
        };
        tail.check_open()?;
        let text = signer.sign(Kind::Receipt, &waiting.lines);
        let appended = tail.segment.append(&text);
        if appended.is_ok() {
            (tail.head, tail.length) = (waiting.head, tail.length + text.len() as u64);
        } else {
            self.roll_back(tail, &waiting.lines, &text);
        }
        waiting.written.store(tail.head.id.sequence, Relaxed);
        appended
    }

    /// Restarts the chain from the last whole line of a failed write. Those stay, as a reader may have seen them.
    fn roll_back(&self, tail: &mut Tail, lines: &[Linked], text: &str) {
        self.has_failed.store(true, Relaxed);
        let in_file = tail.segment.length().unwrap_or_default();
        for (line, length) in lines.iter().zip(text.split_inclusive('\n').map(|line| line.len() as u64)) {
            if tail.length + length > in_file {
                break;
            }
            (tail.head, tail.length) = (line.head, tail.length + length);
        }
        if let Err(error) = tail.segment.truncate(tail.length) {
            tail.state = State::Poisoned(error.to_string());
        }
        *self.queue.lock() = Queue::after(tail.head);
    }
}

impl Queue {
    fn after(head: Head) -> Self {
        Self { head, lines: Vec::new(), written: Arc::default() }
    }
}

impl Tail {
    pub fn check_open(&self) -> Result<(), Error> {
        match &self.state {
            State::Open => Ok(()),
            State::Closed => Err(Error::Closed),
            State::Poisoned(cause) => Err(Error::Poisoned(cause.clone())),
        }
    }
}
