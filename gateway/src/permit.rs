//! The permit that only a receipt for an allowed call can yield.

mod case;
mod outcome;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_model::{
    Grant, Redaction, Risk,
    json::{Json, ObjectWriter},
};
use warden_pipeline::{Cause, Decision};
use warden_receipts::{Log, ReceiptId, Written};
use warden_wire::{Governed, Message};

pub use self::{
    case::{Case, Refusal},
    outcome::{Ending, HandedOver, Outcome},
};
use crate::{catalog::Tool, telemetry};

/// The right to forward one call once. It holds the message that was judged.
pub struct Permit<'a> {
    call: Forward<'a>,
    grant: Grant,
    /// For the verdict MODIFY.
    pub modification: Option<Arc<Modification>>,
    _receipt: Written,
}

/// What MODIFY means for a call's result.
#[derive(Serialize, Deserialize)]
pub struct Modification {
    pub receipt: String,
    pub redaction: Redaction,
    /// Tells the model that its arguments were changed.
    pub note: Option<String>,
}

/// A call as its server will get it. The arguments are the client's own bytes, unless a policy changed them.
pub struct Forward<'a> {
    pub method: Governed,
    pub request: &'a Message,
    pub amended: Option<Json<'a>>,
    pub warden_task: &'a str,
    pub tool: &'a Tool,
    /// The tool's or prompt's name at its server, or the resource's URI.
    pub subject: &'a str,
    /// A legacy client's wish to have it run as an MCP task.
    pub task: Option<Json<'a>>,
    /// JSON, for a later round of the call.
    pub request_state: Option<&'a str>,
    pub input_responses: Option<&'a str>,
    /// JSON, for a server that asks for approvals.
    pub approval: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("Warden cannot write a receipt, so it refuses the call; the operator's log has the cause")]
pub struct Unreceipted;

impl<'a> Permit<'a> {
    /// Writes the decision's receipt. An irreversible call waits until that is on disk.
    pub async fn issue(
        log: &'static Log,
        case: &Case<'_>,
        mut decision: Decision<'_>,
        call: Forward<'a>,
    ) -> Result<Result<(Self, Outcome<'static>), Refusal>, Unreceipted> {
        case.count_strike(&mut decision);
        if let Some(finding) = decision.refusal() {
            return Ok(Err(Refusal {
                hold: case.hold().cloned(),
                verdict: decision.verdict(),
                finding: finding.clone(),
                receipt: case.record(log, &decision)?,
            }));
        }
        let step = decision.plan.as_ref().and_then(|placement| placement.counted_at());
        let span = telemetry::receipt_span();
        let (mut outcome, receipt) = Outcome::of(log, case.queue(log, &decision)?, step).await.map_err(unreceipted)?;
        // Only now, as the id of a receipt that is not written goes to another.
        telemetry::decided(case, &decision, receipt.id());
        drop(span);
        if decision.assessment.risk == Risk::Irreversible {
            let _span = telemetry::span("sync receipt");
            Box::pin(log.durable(&receipt)).await.map_err(unreceipted)?;
        }
        outcome.start();
        let modification = Modification::of(&decision, receipt.id());
        Ok(Ok((Self { call, grant: decision.grant, modification, _receipt: receipt }, outcome)))
    }

    /// What the kernel opens while the call runs.
    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub fn into_call(self) -> Forward<'a> {
        self.call
    }
}

impl Modification {
    fn of(decision: &Decision<'_>, receipt: ReceiptId) -> Option<Arc<Self>> {
        let changes = decision.findings.iter().filter(|it| it.enforced && it.cause == Cause::ChangedArguments);
        let reasons: Vec<_> = changes.map(|finding| finding.reason.as_str()).collect();
        let note =
            (!reasons.is_empty()).then(|| format!("Warden changed this call's arguments: {}.", reasons.join("; ")));
        (note.is_some() || !decision.redaction.is_empty())
            .then(|| Arc::new(Self { receipt: receipt.to_string(), redaction: decision.redaction.clone(), note }))
    }
}

/// Writes a receipt on which nothing waits.
pub fn note(log: &Log, kind: &str, fill: impl FnOnce(&mut ObjectWriter<'_>)) {
    if let Err(error) = log.append(Timestamp::now(), |receipt| fill(receipt.string("kind", kind))) {
        telemetry::UNWRITTEN_RECEIPTS.add(1, &[]);
        tracing::error!("cannot write a receipt of the kind `{kind}`: {error}");
    }
}

pub fn unreceipted(error: warden_receipts::Error) -> Unreceipted {
    telemetry::UNWRITTEN_RECEIPTS.add(1, &[]);
    tracing::error!("cannot write a receipt: {error}");
    Unreceipted
}
