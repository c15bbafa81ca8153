//! What operators get of WatchTower: receipts, counters, and the list of what is flagged.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use warden_pipeline::watchtower::{Anomaly, Severity, Signal};
use warden_registry::Plane;

use crate::{
    gateway::Gateway,
    permit,
    store::Subject,
    telemetry::{self, Counter},
    terminal::printable,
};

/// Receipts for one signal about one producer's events, within [`PERIOD`]. Whoever reaches the port can cause some.
const MOST_REPORTS: u32 = 10;
const PERIOD: Duration = Duration::from_mins(1);

static EVENTS: Counter = Counter::new("warden.watchtower.events", "Events that WatchTower has taken");
static DROPPED: Counter = Counter::new("warden.watchtower.dropped", "Events that WatchTower had no room for");
static ANOMALIES: Counter = Counter::new("warden.watchtower.anomalies", "Anomalies that WatchTower has found");

/// A task's family, or a whole agent, with an anomaly standing.
#[derive(Serialize, Deserialize)]
pub struct Flagged {
    pub agent: String,
    pub task: Option<String>,
    pub severity: Severity,
    pub reason: String,
}

/// By signal, and by configured producer.
#[derive(Default)]
pub(super) struct Allowances(HashMap<(Signal, Option<String>), Allowance>);

struct Allowance {
    since: Instant,
    used: u32,
    suppressed: u64,
}

impl Gateway {
    pub fn flagged(&self) -> Vec<Flagged> {
        let describe = |subject: &Subject| {
            let (severity, reason) = self.store.with_watch(subject, |watch| (watch.severity, watch.reason.clone()));
            Flagged { agent: subject.agent().into(), task: subject.root_task().map(Into::into), severity, reason }
        };
        self.store.flagged().iter().map(describe).collect()
    }

    pub(super) fn report(&self, subject: Option<&Subject>, anomaly: Anomaly) {
        let (signal, severity) = (anomaly.signal.as_str(), anomaly.severity.as_str());
        ANOMALIES.add(1, &[("signal", signal), ("severity", severity)]);
        let Some(suppressed) = self.watchtower.allowances.lock().take(&anomaly) else { return };
        permit::note(&self.log, "anomaly", |receipt| {
            receipt.string("signal", signal).string("severity", severity);
            receipt.string("plane", anomaly.plane.as_str()).string("reason", &anomaly.reason);
            let task = anomaly.task.as_deref();
            let names = [
                ("agent", subject.map(Subject::agent)),
                ("task", task),
                ("root_task", subject.and_then(Subject::root_task).filter(|root| Some(*root) != task)),
                ("producer", anomaly.producer.as_deref()),
            ];
            for (key, name) in names.into_iter().filter_map(|(key, name)| Some((key, name?))) {
                receipt.string(key, name);
            }
            if suppressed > 0 {
                receipt.value("suppressed", &suppressed);
            }
        });
        if let Some(subject) = subject.filter(|_| anomaly.is_worst && anomaly.severity == Severity::High) {
            let (agent, reason) = (subject.agent(), printable(&anomaly.reason));
            tracing::warn!(target: telemetry::LOCAL, "a high anomaly of `{agent}`: {reason}; see `warden watchtower`");
        }
    }
}

impl Allowances {
    /// None if the anomaly is to have no receipt. Otherwise, how many like it have had none since the last.
    fn take(&mut self, anomaly: &Anomaly) -> Option<u64> {
        if matches!(anomaly.signal, Signal::Velocity | Signal::Entropy | Signal::Crossings) {
            return Some(0);
        }
        let fresh = |suppressed| Allowance { since: Instant::now(), used: 0, suppressed };
        let allowance = self.0.entry((anomaly.signal, anomaly.producer.clone())).or_insert_with(|| fresh(0));
        if allowance.since.elapsed() >= PERIOD {
            *allowance = fresh(allowance.suppressed);
        }
        if allowance.used >= MOST_REPORTS && !anomaly.is_worst {
            allowance.suppressed += 1;
            return None;
        }
        allowance.used += 1;
        Some(std::mem::take(&mut allowance.suppressed))
    }
}

pub(super) fn start_counters() {
    Plane::ALL.into_iter().for_each(|plane| count_events(plane, 0));
    DROPPED.add(0, &[]);
    // So that an alert on their increase sees the first.
    for signal in [Signal::Crossings, Signal::UnexplainedActivity] {
        ANOMALIES.add(0, &[("signal", signal.as_str()), ("severity", Severity::High.as_str())]);
    }
}

pub(super) fn count_events(plane: Plane, count: u64) {
    EVENTS.add(count, &[("plane", plane.as_str())]);
}

pub(super) fn count_dropped(count: u64) {
    if count > 0 {
        DROPPED.add(count, &[]);
    }
}
