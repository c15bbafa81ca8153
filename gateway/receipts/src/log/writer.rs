//! Puts lines in the file in the order of the chain, while their threads sign them in any order.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::{Condvar, Mutex};

use super::segment::Segment;
use crate::{
    Error, ReceiptId,
    chain::Head,
    folder,
    line::{Draft, Linked},
};

pub struct Writer {
    /// The last turn given out. Whoever needs both locks takes `tail` first.
    promised: Mutex<Turn>,
    tail: Mutex<Tail>,
    tail_moved: Condvar,
}

/// A place in the chain. Every later line waits until this one is passed to [`Writer::write`].
#[derive(Clone, Copy)]
pub struct Turn {
    head: Head,
    /// Counts failed writes. A turn from before the last of them is chained on a line that does not exist.
    epoch: u64,
}

/// What is in the file.
#[derive(Clone)]
pub struct Tail {
    pub segment: Arc<Segment>,
    pub length: u64,
    pub head: Head,
    epoch: u64,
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
        let tail = Tail { length: segment.length()?, segment, head, epoch: 0, state: State::Open };
        Ok(Self { promised: Mutex::new(Turn { head, epoch: 0 }), tail: Mutex::new(tail), tail_moved: Condvar::new() })
    }

    pub fn link(&self, draft: Draft) -> (Turn, Linked) {
        let mut promised = self.promised.lock();
        let linked = draft.link(promised.head.id.next(), promised.head.hash);
        promised.head = linked.head;
        (*promised, linked)
    }

    pub fn write(&self, turn: Turn, line: &str) -> Result<ReceiptId, Error> {
        let mut tail = self.tail.lock();
        loop {
            tail.check_open()?;
            if tail.epoch != turn.epoch {
                return Err(Error::ChainedOnFailure);
            }
            if tail.head.id.next() == turn.head.id {
                break;
            }
            self.tail_moved.wait(&mut tail);
        }
        let written = tail.segment.append(line);
        if written.is_ok() {
            tail.head = turn.head;
            tail.length += line.len() as u64;
        } else {
            self.roll_back(&mut tail);
        }
        drop(tail);
        self.tail_moved.notify_all();
        written.map(|()| turn.head.id)
    }

    pub fn tail(&self) -> Tail {
        self.tail.lock().clone()
    }

    pub fn check_open(&self) -> Result<(), Error> {
        self.tail.lock().check_open()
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

    pub fn close(&self) {
        self.stop(State::Closed);
    }

    pub fn poison(&self, cause: &Error) {
        self.stop(State::Poisoned(cause.to_string()));
    }

    fn stop(&self, state: State) {
        let mut tail = self.tail.lock();
        if !matches!(tail.state, State::Poisoned(_)) {
            tail.state = state;
        }
        self.tail_moved.notify_all();
    }

    /// Removes what a failed write left, and restarts the chain from the last whole line.
    fn roll_back(&self, tail: &mut Tail) {
        if let Err(error) = tail.segment.truncate(tail.length) {
            tail.state = State::Poisoned(error.to_string());
        }
        tail.epoch += 1;
        *self.promised.lock() = Turn { head: tail.head, epoch: tail.epoch };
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
