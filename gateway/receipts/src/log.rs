//! Writing receipts.

mod flusher;
mod recovery;
mod segment;
mod writer;

use std::{
    path::Path,
    sync::{
        Arc,
        mpsc::{self, SyncSender},
    },
    thread::{self, JoinHandle},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use warden_model::json::ObjectWriter;
use warden_registry::{PublicKey, SigningKey};

pub(crate) use self::recovery::last_line;
use self::{
    flusher::Flusher,
    writer::{Turn, Writer},
};
use crate::{
    Error, ReceiptId, checkpoint,
    error::cannot,
    folder::{self, Lock},
    line::{Kind, Signer},
};

const SEGMENT_SIZE: u64 = 64 << 20;

/// The one writer of a folder of receipts. Share it between threads.
pub struct Log {
    signer: Arc<Signer>,
    writer: Arc<Writer>,
    /// The last receipt on disk.
    durable: watch::Receiver<ReceiptId>,
    /// Holds one request at most, which stands for everyone who is waiting.
    flush: SyncSender<()>,
    flusher: Mutex<Option<JoinHandle<Result<(), Error>>>>,
}

/// Proof that a receipt is in the kernel, and so outlives this process.
#[derive(Debug)]
pub struct Written(ReceiptId);

/// A receipt with a place in the chain. Those that wait together share one signature and one write, which dropping
/// any of them also brings about.
#[must_use]
pub struct Queued<'a> {
    log: &'a Log,
    turn: Turn,
    is_settled: bool,
}

impl Queued<'_> {
    /// If the write fails, another receipt gets this id.
    pub fn id(&self) -> ReceiptId {
        self.turn.id
    }

    pub fn write(mut self) -> Result<Written, Error> {
        self.settle()
    }

    fn settle(&mut self) -> Result<Written, Error> {
        self.is_settled = true;
        self.log.writer.write(&self.turn, &self.log.signer).map(|()| Written(self.turn.id))
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        if !self.is_settled
            && let Err(error) = self.settle()
        {
            tracing::error!("cannot write a receipt: {error}");
        }
    }
}

impl Written {
    pub fn id(&self) -> ReceiptId {
        self.0
    }
}

impl Log {
    /// Continues the log in `folder`, or starts one. Reads only the checkpoint and the last line.
    pub fn open(folder: &Path, key: SigningKey) -> Result<Self, Error> {
        Self::with_segment_size(folder, key, SEGMENT_SIZE)
    }

    /// As [`Self::open`]. A new file starts at the first flush that finds `segment_size` bytes in the current one.
    pub fn with_segment_size(folder: &Path, key: SigningKey, segment_size: u64) -> Result<Self, Error> {
        Self::start(folder, &[key.public()], key, segment_size)
    }

    /// Has `key` take over from `former`. Its first receipt is chained on all before, so `former` can change none.
    pub fn rotate(folder: &Path, former: PublicKey, key: SigningKey) -> Result<(), Error> {
        let trusted = [key.public(), former];
        let log = Self::start(folder, &trusted, key, SEGMENT_SIZE)?;
        crate::prune::restate(folder, &log.signer, &trusted)?;
        log.append(Timestamp::now(), |receipt| {
            receipt.string("kind", "rotation").string("former_key", &former.to_string());
        })?;
        log.close()
    }

    fn start(folder: &Path, trusted: &[PublicKey], key: SigningKey, segment_size: u64) -> Result<Self, Error> {
        let lock = Lock::take(folder)?;
        let (head, last_segment) = recovery::recover(folder, trusted)?;
        let signer = Arc::new(Signer::new(key));
        // The checkpoint reaches the disk first, so that a segment without one is never the work of a crash.
        checkpoint::write(folder, &signer, head)?;
        folder::sync(folder)?;
        let path = last_segment.unwrap_or_else(|| folder::segment_path(folder, head.id.next()));
        let writer = Arc::new(Writer::new(path, head)?);
        folder::sync(folder)?;
        folder::sync(&folder.join(".."))?;

        let (announce, durable) = watch::channel(head.id);
        let (flush, requests) = mpsc::sync_channel(1);
        let flusher = Flusher {
            folder: folder.to_owned(),
            segment_size,
            signer: Arc::clone(&signer),
            writer: Arc::clone(&writer),
            announce,
            checkpointed: head,
            _lock: lock,
        };
        let thread = thread::Builder::new().name("receipts".into()).spawn(move || flusher.run(&requests));
        let flusher = Mutex::new(Some(thread.map_err(cannot("start a thread for", folder))?));
        Ok(Self { signer, writer, durable, flush, flusher })
    }

    /// Signs and writes a receipt with the members that `fill` gives it.
    ///
    /// The log adds `format`, `time`, `key`, `id`, `prev`, `proof` and `signature`, so `fill` must not use those names.
    pub fn append(&self, now: Timestamp, fill: impl FnOnce(&mut ObjectWriter<'_>)) -> Result<Written, Error> {
        self.queue(now, fill)?.write()
    }

    /// The first half of [`Self::append`].
    pub fn queue(&self, now: Timestamp, fill: impl FnOnce(&mut ObjectWriter<'_>)) -> Result<Queued<'_>, Error> {
        let draft = self.signer.draft(Kind::Receipt, now, fill)?;
        Ok(Queued { log: self, turn: self.writer.link(draft), is_settled: false })
    }

    /// Fails from a failed write until there is room again. Ask before spending anything that needs a receipt.
    pub fn check_room(&self) -> Result<(), Error> {
        self.writer.check_room()
    }

    /// Waits until a receipt, and all before it, would outlive a power cut. Those who wait together share one sync.
    pub async fn durable(&self, written: &Written) -> Result<(), Error> {
        let mut durable = self.durable.clone();
        let covers = |last: &ReceiptId| last.sequence >= written.0.sequence;
        let last = *durable.borrow();
        if last.log != written.0.log {
            return Err(Error::OtherLog(written.0));
        }
        if !covers(&last) {
            self.request_flush();
        }
        // The flusher ends short of a written receipt only when the log is poisoned.
        let reached = durable.wait_for(covers).await.is_ok();
        if reached { Ok(()) } else { self.writer.check_open().and(Err(Error::Closed)) }
    }

    /// Refuses further receipts, puts the rest on disk under a checkpoint, and frees the folder. It blocks.
    pub fn close(&self) -> Result<(), Error> {
        let mut flusher = self.flusher.lock();
        self.writer.close(&self.signer);
        self.request_flush();
        let Some(thread) = flusher.take() else { return Ok(()) };
        thread.join().unwrap_or_else(|_| Err(Error::Poisoned("the thread that syncs them panicked".into())))
    }

    fn request_flush(&self) {
        let _ = self.flush.try_send(());
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!(%error, "the receipt log did not close cleanly");
        }
    }
}
