//! What is counted of a task's plan apart from a call's own commit.

use warden_pipeline::{Charge, Decision, plan};

use super::Client;

impl Client {
    /// If this is lost, the steps after this one are held.
    pub(super) async fn count_step(&self, step: usize) {
        self.count_in_plan(&[plan::success(&self.caller.task.family.id, step)]).await;
    }

    /// For a tool that the agent runs itself, and says has succeeded.
    pub(super) async fn count_reported_step(&self, step: usize) {
        self.count_in_plan(&[plan::reported_success(&self.caller.task.family.id, step)]).await;
    }

    /// If this is lost, the report lacks a call that never ran.
    pub(super) async fn count_stop(&self, decision: &Decision<'_>, action: &str) {
        let (root_task, store) = (&self.caller.task.family.id, &self.gateway.store);
        let charges: Vec<_> = decision.plan.iter().flat_map(|placed| placed.stop(root_task, action, store)).collect();
        self.count_in_plan(&charges).await;
    }

    /// A limit that only observes stops a call's commit and not the call, which the report must still show.
    pub(super) async fn count_despite_limit(&self, decision: &mut Decision<'_>) {
        if decision.verdict().forwards() {
            decision.charges.retain(|charge| matches!(charge, Charge::Add { .. }));
            self.count_in_plan(&decision.charges).await;
        }
    }

    async fn count_in_plan(&self, charges: &[Charge<'_>]) {
        // A child may close while its call runs, and the plan is its root's.
        if let Some(root) = self.gateway.store.task(&self.caller.task.family.id).filter(|_| !charges.is_empty())
            && let Err(error) = self.gateway.store.spend(&root, charges).await
        {
            tracing::error!("cannot record the progress of task {}: {error}", root.record.id);
        }
    }
}
