//! What the rest of the gateway does when a task begins or ends.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use warden_model::json::ObjectWriter;

use crate::{
    gateway::Gateway,
    permit::{Unreceipted, unreceipted},
    store::{Ending, Task, Witness},
};

/// A token is refused from the instant that it expires. Its open streams end within this time.
const EXPIRE_EVERY: Duration = Duration::from_millis(100);

impl Gateway {
    /// Every task's end passes here, once.
    fn task_ended(&'static self, task: &Arc<Task>, ending: Ending) {
        if task.record.parent.is_none() {
            self.report_on_plan(&task.family, ending);
            self.store.standings.forget_task(&task.family.identity, &task.record.id);
        }
        if !task.is_implicit() {
            let _ends_all_the_same = self.record_task(task, ending.as_str(), |_| {});
        }
    }

    pub async fn expire_tasks(&self) {
        while self.stopping.run_until_cancelled(tokio::time::sleep(EXPIRE_EVERY)).await.is_some() {
            while self.store.expire() {
                tokio::task::yield_now().await;
            }
        }
    }

    fn record_task(
        &self,
        task: &Task,
        event: &str,
        fill: impl FnOnce(&mut ObjectWriter<'_>),
    ) -> Result<(), Unreceipted> {
        let written = self.log.append(Timestamp::now(), |receipt| {
            receipt.string("kind", "task").string("event", event);
            receipt.string("agent", &task.family.identity.agent);
            task.name_in(receipt);
            if let Some(chain) = &task.record.cards {
                receipt.value("card_chain", chain);
            }
            fill(receipt);
        });
        written.map(drop).map_err(unreceipted)
    }
}

impl Witness for &'static Gateway {
    fn granted(&self, task: &Task, event: &str) -> Result<(), Unreceipted> {
        self.watch_token(task);
        let link = task.link().sign(&self.task_key);
        self.record_task(task, event, |receipt| {
            receipt.value("link", &link);
        })?;
        if event == "opened" && !task.is_implicit() {
            crate::vault::Leases::open(self, &self.catalog.load(), task);
        }
        Ok(())
    }

    fn ended(&self, tasks: &[Arc<Task>], ending: Ending) {
        let gateway: &'static Gateway = self;
        tasks.iter().filter(|_| ending != Ending::Elsewhere).for_each(|task| gateway.task_ended(task, ending));
        // The request that brought a suspension about has yet to be answered in its session.
        if ending != Ending::Suspended {
            let callers: HashSet<_> = tasks.iter().map(|task| &task.family.identity).collect();
            let principals = callers.into_iter().filter_map(|caller| Some(gateway.principals.get(caller)?.clone()));
            principals.for_each(|principal| principal.sessions.drop_closed());
        }
    }
}
