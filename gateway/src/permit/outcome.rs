//! The receipt that says how an allowed call ended.

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_model::{Digest, Violation};
use warden_pipeline::owed::Owed;
use warden_receipts::{Error, Log, Queued, ReceiptId, Written};

use super::Modification;
use crate::company::{self, Running};

/// The receipt that an allowed call still owes. If the call is dropped, this writes that nobody knows.
pub struct Outcome<'a> {
    log: &'a Log,
    pub decision: ReceiptId,
    /// The step of the task's plan that a success counts for.
    pub step: Option<usize>,
    started: Instant,
    /// None when nothing is owed from here.
    ending: Option<Ending>,
    /// The decision's receipt, until it is written.
    unwritten: Option<Queued<'a>>,
    _running: Running,
}

/// An outcome's receipt, which is written when this is dropped if not before.
pub struct Finished<'a>(Option<Result<Queued<'a>, Error>>);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Ok,
    Error,
    InputRequired,
    /// The server is working on it as an MCP task.
    Deferred,
    NotRun,
    Unknown,
}

/// What is kept of a call that the agent runs itself, until it reports the result.
#[derive(Clone, Serialize, Deserialize)]
pub struct HandedOver {
    /// The agent's own name for it.
    pub id: Option<String>,
    pub tool: String,
    pub arguments: Digest,
    #[serde(with = "jiff::fmt::serde::timestamp::millisecond::required")]
    pub since: Timestamp,
    /// Of the task's plan.
    pub step: Option<usize>,
    pub modification: Option<Arc<Modification>>,
}

impl<'a> Outcome<'a> {
    /// Writes an allowed call's decision. Until [`Self::start`], the call counts as not run.
    pub(super) async fn of(log: &'a Log, decision: Queued<'a>, step: Option<usize>) -> Result<(Self, Written), Error> {
        let mut outcome = Self::new(log, decision.id(), step, Instant::now(), Ending::NotRun);
        outcome.unwritten = Some(decision);
        company::wait(1).await;
        let written = outcome.unwritten.take().map_or(Err(Error::Closed), Queued::write);
        outcome.ending = outcome.ending.filter(|_| written.is_ok());
        Ok((outcome, written?))
    }

    pub(super) fn start(&mut self) {
        self.ending = Some(Ending::Unknown);
    }

    /// Leaves the receipt to be written by way of [`Self::resume`].
    pub fn hand_over(mut self) {
        self.ending = None;
    }

    pub fn resume(log: &'a Log, owed: &Owed<HandedOver>) -> Option<Self> {
        let age = Timestamp::now().duration_since(owed.call.since).try_into().unwrap_or_default();
        let started = Instant::now().checked_sub(age).unwrap_or_else(Instant::now);
        Some(Self::new(log, ReceiptId::parse(&owed.receipt)?, owed.call.step, started, Ending::Unknown))
    }

    pub fn finish(mut self, ending: Ending, violations: &[Violation]) -> Finished<'a> {
        self.ending = None;
        self.queue(ending, violations)
    }

    fn new(log: &'a Log, decision: ReceiptId, step: Option<usize>, started: Instant, ending: Ending) -> Self {
        Self { log, decision, step, started, ending: Some(ending), unwritten: None, _running: Running::start() }
    }

    fn queue(&self, ending: Ending, violations: &[Violation]) -> Finished<'a> {
        let queued = self.log.queue(Timestamp::now(), |receipt| {
            receipt.string("kind", "outcome").plain("decision", self.decision).value("outcome", &ending);
            receipt.value("microseconds", &(self.started.elapsed().as_micros() as u64));
            if !violations.is_empty() {
                receipt.value("violations", &violations);
            }
        });
        Finished(Some(queued))
    }
}

impl Drop for Outcome<'_> {
    fn drop(&mut self) {
        let has_decision = self.unwritten.take().is_none_or(|decision| decision.write().is_ok());
        if let Some(ending) = self.ending.filter(|_| has_decision) {
            self.queue(ending, &[]);
        }
    }
}

impl Drop for Finished<'_> {
    fn drop(&mut self) {
        // The call has run, so its result goes to the agent all the same.
        if let Some(Err(error)) = self.0.take().map(|queued| queued?.write()) {
            crate::telemetry::UNWRITTEN_RECEIPTS.add(1, &[]);
            tracing::error!("cannot write a call's outcome: {error}");
        }
    }
}
