//! Work that may go on in a process after its request has left. No later call's grant may reach it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use warden_model::json::quoted;
use warden_wire::{Plain, code};

use super::{Failure, Link};

/// Of requests, and of MCP tasks. Past it, the process counts as busy for good.
const MOST_TRACKED: usize = 4096;
const ASK_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Unfinished(Mutex<Work>);

#[derive(Default)]
struct Work {
    requests: BTreeSet<u64>,
    tasks: BTreeSet<String>,
    has_overflowed: bool,
}

impl Unfinished {
    pub fn expect_answer(&self, id: u64) {
        self.add(|work| work.requests.insert(id));
    }

    pub fn note_answer(&self, id: u64) {
        self.0.lock().requests.remove(&id);
    }

    pub fn note_task(&self, id: &str) {
        self.add(|work| work.tasks.insert(id.to_owned()));
    }

    /// Only once no request holds a turn does this mean that one was given up.
    pub fn is_unsettled(&self) -> bool {
        let work = self.0.lock();
        work.has_overflowed || !work.requests.is_empty()
    }

    pub fn any_task(&self) -> Option<String> {
        self.0.lock().tasks.first().cloned()
    }

    fn add(&self, insert: impl FnOnce(&mut Work) -> bool) {
        let mut work = self.0.lock();
        if work.requests.len().max(work.tasks.len()) < MOST_TRACKED {
            insert(&mut work);
        } else {
            work.has_overflowed = true;
        }
    }
}

impl Link {
    pub(super) fn has_tasks(&self) -> bool {
        !self.is_broken() && self.gate().is_some_and(|gate| gate.unfinished.any_task().is_some())
    }

    /// Returns once its MCP tasks have ended. It asks the server, as their client may never do so.
    pub(super) async fn outwait_tasks(self: &Arc<Self>) {
        let Some(gate) = self.gate() else { return };
        while let Some(id) = gate.unfinished.any_task().filter(|_| !self.is_broken()) {
            let has_ended = match self.ask(Plain::GetTask, &format!(r#"{{"taskId":{}}}"#, quoted(&id))).await {
                Ok(task) => matches!(task.get_str("status").as_deref(), Some("completed" | "failed" | "cancelled")),
                Err(Failure::Declined { code: error, .. }) => error == code::INVALID_PARAMS,
                Err(_) => false,
            };
            if has_ended {
                gate.unfinished.0.lock().tasks.remove(&id);
            } else {
                tokio::time::sleep(ASK_EVERY).await;
            }
        }
    }
}
