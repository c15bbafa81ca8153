//! WatchTower looks for anomalies off the path of calls. All that a call does for it is here: it leaves an event on a
//! bounded queue, and reads what has been found. The rules are [`warden_pipeline::watchtower`].

pub mod ingest;
mod keeping;
mod report;
mod rounds;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use jiff::Timestamp;
use parking_lot::Mutex;
use warden_config::{Config, Producer};
use warden_model::{Label, Mode, Risk, Sensitivity, json::Json};
use warden_pipeline::{
    Call,
    watchtower::{Reading, Severity, encoded_bytes},
};
use warden_provenance::Arrival;
use warden_receipts::ReceiptId;
use warden_registry::Plane;

pub use self::report::Flagged;
use self::rounds::Running;
use crate::{
    gateway::Gateway,
    store::{Family, Subject, Task},
};

#[derive(Default)]
pub struct WatchTower {
    /// The consumer holds this only to swap it for an empty one, so it never keeps a call waiting.
    queue: Mutex<Vec<Event>>,
    /// Since the last round.
    dropped: AtomicU64,
    round: Mutex<rounds::State>,
    /// By subject. Each entry has a task of the runtime that is storing it.
    unstored: Mutex<HashMap<String, Vec<keeping::Noted>>>,
    allowances: Mutex<report::Allowances>,
}

/// For as long as this is kept, its call explains producers' events.
#[must_use]
pub struct InProgress(#[expect(dead_code, reason = "only its drop is watched")] Option<Arc<()>>);

struct Event {
    task: Arc<Task>,
    plane: Plane,
    deed: Deed,
}

enum Deed {
    /// `encoded` bytes go out with it.
    Act {
        has_side_effect: bool,
        encoded: usize,
        running: Option<Box<Running>>,
    },
    Read {
        reading: Reading,
        encoded: usize,
    },
}

impl WatchTower {
    /// For a call that is about to be forwarded. It `leaves` if it is a way out.
    pub fn saw_call(
        &self,
        config: &Config,
        task: &Arc<Task>,
        call: &Call<'_>,
        leaves: bool,
        receipt: ReceiptId,
    ) -> InProgress {
        let (action, agent) = (call.action, call.authority.agent);
        let is_explained = |producer: &Producer| {
            producer.agents.iter().any(|named| named == agent)
                && producer.explained_by.as_ref().is_some_and(|tools| action.is_within(tools))
        };
        let producers = config.watchtower.producers.iter().filter(|(_, producer)| is_explained(producer));
        let producers: Vec<_> = producers.map(|(name, _)| name.clone()).collect();
        let (acts, token) = (action.risk > Risk::Read, (!producers.is_empty()).then(Arc::default));
        let running = token.as_ref().map(|token| {
            let (since, owed) = (now(), action.is_own.then(|| receipt.to_string()));
            Box::new(Running { producers, acts, since, call: Arc::downgrade(token), owed })
        });
        let has_side_effect = acts && !call.continues;
        let encoded = if has_side_effect && leaves { encoded_bytes(call.arguments.raw()) } else { 0 };
        let plane = if action.is_remote { Plane::Api } else { Plane::Endpoint };
        self.push(config, task, plane, Deed::Act { has_side_effect, encoded, running });
        InProgress(token)
    }

    /// For content that is about to reach the agent. The family had seen `before`, and Perception gave it `level`.
    pub fn saw_content(
        &self,
        config: &Config,
        task: &Arc<Task>,
        arrival: &Arrival<'_>,
        before: Label,
        level: Sensitivity,
    ) {
        let is_labelled = level >= Sensitivity::Confidential && level == arrival.label.sensitivity;
        let reading = Reading::new(level, is_labelled.then(|| arrival.server.into()), highest_read(before));
        // A tool that echoes its arguments has told the agent nothing.
        let encoded = match encoded_bytes(arrival.content.raw()) {
            0 => 0,
            read => read.saturating_sub(2 * arrival.arguments.map(Json::raw).map_or(0, encoded_bytes)),
        };
        self.push(config, task, Plane::DataPipeline, Deed::Read { reading, encoded });
    }

    fn push(&self, config: &Config, task: &Arc<Task>, plane: Plane, deed: Deed) {
        if config.watchtower.mode == Mode::Disabled {
            return;
        }
        let event = Event { task: task.clone(), plane, deed };
        let mut queue = self.queue.lock();
        if queue.len() < config.watchtower.queue {
            queue.push(event);
        } else {
            self.dropped.fetch_add(1, Relaxed);
        }
    }
}

impl Gateway {
    /// For a task that has been opened or renewed. Delegating counts as a side effect.
    pub fn watch_token(&self, task: &Task) {
        let Some(task) = self.store.task(&task.record.id) else { return };
        let is_child = task.record.parent.is_some();
        let plane = if is_child { Plane::AgenticWorkflow } else { Plane::Token };
        let deed = Deed::Act { has_side_effect: is_child, encoded: 0, running: None };
        self.watchtower.push(&self.catalog.load().config, &task, plane, deed);
    }

    /// The worst that stands against a family or its agent, as far as it may tighten anything.
    pub fn anomaly(&self, config: &Config, family: &Family) -> Severity {
        if config.watchtower.mode != Mode::Enforce {
            return Severity::None;
        }
        let own = family.with_watch(|watch| watch.severity);
        // Only a producer can flag a whole agent.
        if config.watchtower.producers.is_empty() {
            return own;
        }
        own.max(self.store.with_watch(&Subject::Agent(family.identity.agent.clone()), |watch| watch.severity))
    }
}

/// None for the label of a family that has read nothing.
fn highest_read(seen: Label) -> Option<Sensitivity> {
    (seen != Label::default()).then_some(seen.sensitivity)
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
