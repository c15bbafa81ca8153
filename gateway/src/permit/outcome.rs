//! The receipt that says how an allowed call ended.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_model::{Digest, Violation};
use warden_pipeline::owed::Owed;
use warden_receipts::{Log, ReceiptId};

use super::Modification;

/// The receipt that an allowed call still owes. If the call is dropped, this writes that nobody knows.
pub struct Outcome<'a> {
    pub(super) log: &'a Log,
    pub decision: ReceiptId,
    /// The step of the task's plan that a success counts for.
    pub step: Option<usize>,
    pub(super) started: Instant,
    pub(super) ending: Ending,
    pub(super) violations: Vec<Violation>,
}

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
    /// In milliseconds since 1970.
    pub since: i64,
    /// Of the task's plan.
    pub step: Option<usize>,
    pub modification: Option<Arc<Modification>>,
}

impl<'a> Outcome<'a> {
    /// Leaves the receipt to be written by way of [`Self::resume`].
    pub fn hand_over(self) {
        // It owns nothing until it is finished.
        std::mem::forget(self);
    }

    pub fn resume(log: &'a Log, owed: &Owed<HandedOver>) -> Option<Self> {
        let since = u64::try_from(Timestamp::now().as_millisecond() - owed.call.since).unwrap_or_default();
        let started = Instant::now().checked_sub(Duration::from_millis(since)).unwrap_or_else(Instant::now);
        let decision = ReceiptId::parse(&owed.receipt)?;
        Some(Self { log, decision, step: owed.call.step, started, ending: Ending::Unknown, violations: Vec::new() })
    }

    pub fn finish(mut self, ending: Ending, violations: &[Violation]) {
        (self.ending, self.violations) = (ending, violations.to_vec());
    }
}

impl Drop for Outcome<'_> {
    fn drop(&mut self) {
        let written = self.log.append(Timestamp::now(), |receipt| {
            receipt
                .string("kind", "outcome")
                .string("decision", &self.decision.to_string())
                .value("outcome", &self.ending);
            receipt.value("microseconds", &self.started.elapsed().as_micros());
            if !self.violations.is_empty() {
                receipt.value("violations", &self.violations);
            }
        });
        // The call has run, so its result goes to the agent all the same.
        if let Err(error) = written {
            crate::telemetry::UNWRITTEN_RECEIPTS.add(1, &[]);
            tracing::error!("cannot write the outcome of {}: {error}", self.decision);
        }
    }
}
