//! Sends the receipts to a SIEM. It follows the log from a saved cursor, on a thread of its own, so a call does no
//! work for it and the log is its queue.

mod cursor;
pub mod ocsf;
mod sink;

use std::{ops::ControlFlow, path::PathBuf, sync::mpsc, thread, time::Duration};

use miette::{IntoDiagnostic, WrapErr, ensure};
use tokio_util::sync::CancellationToken;
use warden_config::Siem;
use warden_receipts::{Mark, ReceiptId, id_in, latest_checkpoint, read_forwards};

pub use self::cursor::Cursor;
use self::{ocsf::Event, sink::Sink};
use crate::{gateway::Gateway, receipts::Receipt, state_dir::StateDir, telemetry};

const POLL: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long a stopping gateway waits for the last batch. What is left goes after the next start.
const FAREWELL: Duration = Duration::from_secs(2);
/// With its last event a batch stays under the megabyte that collectors and proxies take by default.
const BATCH_SIZE: usize = 512 << 10;

pub struct Exporter {
    closed: CancellationToken,
    /// Hangs up when the thread ends.
    running: mpsc::Receiver<()>,
}

struct Courier {
    folder: PathBuf,
    host: String,
    /// Built anew after a failure, so that a changed `ca_file` is read.
    sink: Option<(Siem, Sink)>,
    /// A mark is at or before the first receipt that has not been sent.
    place: Option<(Cursor, Mark)>,
    checkpoint_sent: Option<ReceiptId>,
}

impl Exporter {
    pub fn start(gateway: &'static Gateway) -> miette::Result<Self> {
        let (closed, (alive, running)) = (CancellationToken::new(), mpsc::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().into_diagnostic()?;
        let courier = Courier {
            folder: StateDir::new(&gateway.catalog.load().config.state_dir).receipts(),
            host: warden_enforcer::host_name(),
            sink: None,
            place: None,
            checkpoint_sent: None,
        };
        let folder = courier.folder.clone();
        telemetry::gauge("warden.siem.backlog", "Receipts that the SIEM has yet to be sent", move || {
            gateway.catalog.load().config.siem.as_ref().and_then(|_| Cursor::backlog(&folder).ok()).unwrap_or_default()
        });
        let exporter = Self { closed: closed.clone(), running };
        let run = move || {
            runtime.block_on(courier.run(gateway, closed));
            drop(alive);
        };
        thread::Builder::new().name("siem".into()).spawn(run).into_diagnostic()?;
        Ok(exporter)
    }

    /// For when the log has been closed, so that its last checkpoint goes out.
    pub fn finish(self) {
        self.closed.cancel();
        if self.running.recv_timeout(FAREWELL) == Err(mpsc::RecvTimeoutError::Timeout) {
            tracing::warn!("the `siem` gets the remaining receipts after the next start");
        }
    }
}

impl Courier {
    async fn run(mut self, gateway: &Gateway, closed: CancellationToken) {
        let (mut changes, mut pause, mut trouble) = (gateway.changes.subscribe(), POLL, None);
        loop {
            let is_last = closed.is_cancelled();
            let settings = gateway.catalog.load().config.siem.clone();
            match &settings {
                None => pause = LONGEST_PAUSE,
                Some(settings) => match self.deliver(settings).await {
                    Ok(is_behind) => {
                        if trouble.take().is_some() {
                            tracing::info!("the `siem` takes receipts again");
                        }
                        pause = POLL;
                        if is_behind {
                            continue;
                        }
                    }
                    Err(error) => {
                        let cause = error.chain().map(ToString::to_string).collect::<Vec<_>>().join(": ");
                        if trouble.as_ref() != Some(&cause) {
                            tracing::warn!("receipts for the `siem` wait in the log: {cause}");
                        }
                        (trouble, pause) = (Some(cause), (pause * 2).min(LONGEST_PAUSE));
                    }
                },
            }
            if is_last {
                return;
            }
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                _ = changes.wait_for(|_| gateway.catalog.load().config.siem != settings) => pause = POLL,
                () = closed.cancelled() => {}
            }
        }
    }

    /// Sends one batch, and says whether there is more.
    ///
    /// Only what a checkpoint covers is sent. A power cut can undo later receipts, and their ids are used again.
    async fn deliver(&mut self, settings: &Siem) -> miette::Result<bool> {
        let unreadable = "cannot read the log";
        let (reached, checkpoint) = latest_checkpoint(&self.folder).into_diagnostic().wrap_err(unreadable)?;
        let (mut cursor, mark) = match self.place {
            Some(place) => place,
            None => *self.place.insert(self.resume().into_diagnostic().wrap_err(unreadable)?),
        };
        if cursor.sent >= reached.sequence() {
            return Ok(false);
        }
        let (mut events, mut size, mut damaged, sent) = (Vec::new(), 0, 0, cursor.sent);
        let reading = read_forwards(&self.folder, mark, |line| {
            let id = id_in(line).and_then(ReceiptId::parse);
            match id.map(ReceiptId::sequence) {
                Some(sequence) if sequence <= sent => return ControlFlow::Continue(()),
                Some(sequence) if sequence > reached.sequence() => return ControlFlow::Break(()),
                _ if size >= BATCH_SIZE => return ControlFlow::Break(()),
                _ => {}
            }
            let line = str::from_utf8(line).unwrap_or_default();
            match id.zip(Receipt::parse(line)) {
                Some((id, receipt)) => {
                    let event = Event::of_receipt(&receipt, line, &self.host);
                    size += event.json.len();
                    events.push(event);
                    cursor = Cursor::at(id);
                }
                None => damaged += 1,
            }
            ControlFlow::Continue(())
        });
        let mark = reading.into_diagnostic().wrap_err(unreadable)?;
        if self.checkpoint_sent != Some(reached) {
            events.push(Event::of_checkpoint(reached, &checkpoint, &self.host));
        }
        if !events.is_empty() {
            let sink = match self.sink.take().filter(|(built_for, _)| built_for == settings) {
                Some(sink) => sink,
                None => (settings.clone(), Sink::new(settings)?),
            };
            sink.1.send(&events).await?;
            self.sink = Some(sink);
        }
        if damaged > 0 {
            tracing::error!(
                "{damaged} lines of the log are not receipts, and were not sent: run `warden receipts verify`"
            );
        }
        (self.place, self.checkpoint_sent) = (Some((cursor, mark)), Some(reached));
        if size > 0 {
            cursor.save(&self.folder)?;
        }
        let (is_full, sent) = (size >= BATCH_SIZE, cursor.sent);
        ensure!(
            is_full || sent >= reached.sequence(),
            "the log is damaged after number {sent}: run `warden receipts verify`"
        );
        Ok(is_full)
    }

    fn resume(&self) -> std::io::Result<(Cursor, Mark)> {
        let cursor = Cursor::load(&self.folder)?;
        Ok((cursor, Mark::ahead_of(&self.folder, cursor.sent + 1)?))
    }
}
