//! The consumer of Warden's own events. It waits for nothing: what must be stored is handed on.

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use warden_pipeline::watchtower::{Observation, Span};
use warden_registry::Plane;

use super::{Deed, Event, now, report};
use crate::{
    gateway::Gateway,
    store::{Subject, Task},
};

const EVERY: Duration = Duration::from_millis(100);

/// How long a stopping gateway waits for the store to take what the last round found.
const FAREWELL: Duration = Duration::from_secs(2);

/// In milliseconds: how long a tool that the agent runs itself counts as running, if it never reports.
const LONGEST_UNREPORTED: i64 = 15 * 60 * 1000;

#[derive(Default)]
pub(super) struct State {
    /// It takes turns with the queue, so neither is allocated again.
    events: Vec<Event>,
    running: Vec<(Arc<Task>, Running)>,
}

/// A call that explains what these producers see.
pub(super) struct Running {
    pub producers: Vec<String>,
    pub acts: bool,
    /// The start of what has yet to be noted, in milliseconds since 1970.
    pub since: i64,
    pub call: Weak<()>,
    /// Its receipt, if the agent runs it.
    pub owed: Option<String>,
}

impl Gateway {
    pub async fn keep_watch(&'static self) {
        report::start_counters();
        loop {
            tokio::time::sleep(EVERY).await;
            self.watch_round();
        }
    }

    /// So that a restart washes out no crossing, and leaves no anomaly without its receipt.
    pub async fn finish_watch(&'static self) {
        self.watch_round();
        let stored = async {
            while !self.watchtower.unstored.lock().is_empty() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        if tokio::time::timeout(FAREWELL, stored).await.is_err() {
            tracing::warn!("the store has not taken WatchTower's last observations, which may be lost");
        }
    }

    pub(super) fn watch_round(&'static self) {
        let State { events, running } = &mut *self.watchtower.round.lock();
        std::mem::swap(events, &mut *self.watchtower.queue.lock());
        let (now, mut counts) = (now(), [0; Plane::ALL.len()]);
        for event in events.drain(..) {
            counts[event.plane as usize] += 1;
            self.consume(event, now, running);
        }
        running.retain_mut(|(task, call)| self.note_running(task, call, now));
        for (plane, count) in Plane::ALL.into_iter().zip(counts).filter(|(_, count)| *count > 0) {
            report::count_events(plane, count);
        }
        report::count_dropped(self.watchtower.dropped.swap(0, Relaxed));
    }

    fn consume(&'static self, Event { task, plane, deed }: Event, now: i64, running: &mut Vec<(Arc<Task>, Running)>) {
        let family = &task.family;
        let note = |observation| self.note(Subject::Family(family.clone()), observation, &task);
        let mut pulse = family.pulse.lock();
        match deed {
            Deed::Act { has_side_effect, encoded, running: call } => {
                let found = pulse.beat(now, has_side_effect, plane).into_iter().chain(pulse.send(encoded, plane));
                found.map(Observation::Found).for_each(note);
                running.extend(call.map(|call| (task.clone(), *call)));
            }
            Deed::Read { reading, encoded } => {
                let observation = Observation::Read(pulse.read(reading, encoded));
                if family.with_watch(|watch| watch.is_news(&observation)) {
                    note(observation);
                }
            }
        }
    }

    /// Says whether it still runs. Its time is noted as it passes, so a replica that dies leaves nothing open.
    fn note_running(&'static self, task: &Task, call: &mut Running, now: i64) -> bool {
        let span = Span::around(std::mem::replace(&mut call.since, now), now);
        for producer in &call.producers {
            for subject in [Subject::Family(task.family.clone()), Subject::Agent(task.family.identity.agent.clone())] {
                let observation = Observation::Call { producer: producer.clone(), acts: call.acts, span };
                if self.store.with_watch(&subject, |watch| watch.is_news(&observation)) {
                    self.note(subject, observation, task);
                }
            }
        }
        let is_owed = |receipt: &String| {
            task.owed()
                .iter()
                .any(|owed| owed.receipt == *receipt && now - owed.call.since.as_millisecond() < LONGEST_UNREPORTED)
        };
        call.call.strong_count() > 0 || call.owed.as_ref().is_some_and(is_owed)
    }
}
