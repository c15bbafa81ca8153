//! SUSPEND: ends a task, and keeps its caller from starting afresh.

use warden_model::{Stage, Verdict};
use warden_pipeline::{Cause, Finding};

use super::Client;
use crate::{
    permit::{Refusal, unreceipted},
    store::Suspension,
};

impl Client {
    /// A task that a launcher opened stands on the launcher's word, so its agent's flag does not stop it.
    pub(super) fn check_not_suspended(&self) -> Result<(), Finding> {
        if self.caller.task.is_launched() || !self.gateway.store.is_suspended(self.caller.identity()) {
            return Ok(());
        }
        Err(Finding::new(Stage::Rules, Cause::Suspended, self.caller.identity().why_suspended()))
    }

    /// Says whether the refusal ended the task.
    pub(super) async fn suspend_for(&self, refusal: &Refusal) -> bool {
        if refusal.verdict != Verdict::Suspend || refusal.finding.cause == Cause::Suspended {
            return false;
        }
        let (family, reason) = (&self.caller.task.family, refusal.finding.reason.clone());
        tracing::warn!("`{}` is suspended (receipt {}): {reason}", family.identity.agent, refusal.receipt);
        let suspension = Suspension {
            identity: family.identity.clone(),
            task: family.id.clone(),
            since: jiff::Timestamp::now(),
            receipt: refusal.receipt.to_string(),
            reason,
        };
        let record = |lifted: &Suspension| {
            let written = self.gateway.log.append(jiff::Timestamp::now(), |receipt| {
                receipt.string("kind", "resumption").string("event", "crowded_out");
                lifted.identity.name_in(receipt);
                receipt.string("decision", &lifted.receipt);
            });
            written.map_err(unreceipted).is_ok()
        };
        if let Err(error) = self.gateway.store.suspend(suspension, record).await {
            tracing::error!("cannot store the suspension, so it may not last: {error}");
        }
        self.caller.task.closed.is_cancelled()
    }
}
