//! The thread that does everything slow: syncs, new segments and checkpoints.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc::Receiver},
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::writer::{Tail, Writer};
use crate::{
    Error, ReceiptId,
    chain::Head,
    checkpoint,
    folder::{self, Lock},
    line::Signer,
};

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Flusher {
    pub folder: PathBuf,
    pub segment_size: u64,
    pub signer: Arc<Signer>,
    pub writer: Arc<Writer>,
    pub announce: watch::Sender<ReceiptId>,
    pub checkpointed: Head,
    pub _lock: Lock,
}

impl Flusher {
    /// Runs until the log is closed or poisoned.
    pub fn run(mut self, requests: &Receiver<()>) -> Result<(), Error> {
        let mut due = Instant::now() + INTERVAL;
        loop {
            let _ = requests.recv_timeout(due.saturating_duration_since(Instant::now()));
            let tail = self.writer.tail();
            // After a failed sync the kernel may have dropped the data, and a second try would report success.
            if let Err(error) = self.flush(&tail) {
                tracing::error!(%error, "receipts may have been lost: calls are refused until the gateway restarts");
                self.writer.poison(&error);
                return self.writer.check_open();
            }
            match tail.check_open() {
                Ok(()) => {}
                Err(Error::Closed) => return self.checkpoint(tail.head).and_then(|()| folder::sync(&self.folder)),
                Err(error) => return Err(error),
            }
            if Instant::now() >= due {
                due = Instant::now() + INTERVAL;
                if let Err(error) = self.checkpoint(tail.head) {
                    tracing::warn!(%error, "the checkpoint is behind the receipts");
                }
            }
        }
    }

    fn flush(&self, tail: &Tail) -> Result<(), Error> {
        let is_old = tail.length > 0 && tail.segment.is_old();
        if *self.announce.borrow() == tail.head.id && !is_old {
            return Ok(());
        }
        tail.segment.sync()?;
        if is_old || tail.length >= self.segment_size.max(1) {
            self.writer.rotate(&self.folder)?;
        }
        self.announce.send_replace(tail.head.id);
        Ok(())
    }

    fn checkpoint(&mut self, head: Head) -> Result<(), Error> {
        if self.checkpointed != head {
            checkpoint::write(&self.folder, &self.signer, head)?;
            self.checkpointed = head;
        }
        Ok(())
    }
}
