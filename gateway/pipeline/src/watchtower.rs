//! WatchTower's rules. A [`Pulse`] is what one replica makes of a family's calls. A [`Watch`] is what lasts, and what
//! replicas share, of a family or of an agent.

mod cover;
mod crossings;
mod entropy;
mod pulse;
mod stream;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use warden_model::{Risk, Sensitivity, Stage};
pub use warden_policy::Severity;
use warden_registry::{Event, Plane};

use self::{cover::Cover, crossings::Crossings, stream::Stream};
pub use self::{cover::Span, crossings::Reading, entropy::encoded_bytes, pulse::Pulse, stream::GRACE};
use crate::{Cause, Finding};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Signal {
    Velocity,
    Entropy,
    Crossings,
    UnexplainedActivity,
    ForgedEvent,
    ReplayedEvent,
    MissingEvent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Anomaly {
    pub signal: Signal,
    pub severity: Severity,
    pub plane: Plane,
    pub reason: String,
    pub producer: Option<String>,
    pub task: Option<String>,
    /// It is worse than all that stood against its subject.
    pub is_worst: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Watch {
    pub severity: Severity,
    /// That of the first anomaly of this severity.
    pub reason: String,
    crossings: Crossings,
    /// By producer, and then by task. An agent's own have the empty name.
    streams: BTreeMap<String, BTreeMap<String, Stream>>,
    /// By producer.
    calls: BTreeMap<String, Cover>,
}

/// What Warden's own events add to a [`Watch`].
#[derive(Debug, PartialEq)]
pub enum Observation {
    Read(Reading),
    /// A call that can explain this producer's events was running.
    Call {
        producer: String,
        acts: bool,
        span: Span,
    },
    Found(Anomaly),
}

/// What became of a producer's event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Fate {
    Accepted,
    Unexplained,
    Replayed {
        next: u64,
    },
    /// Its task is not open, or is another agent's.
    NoTask,
}

impl Signal {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Velocity => "velocity",
            Self::Entropy => "entropy",
            Self::Crossings => "crossings",
            Self::UnexplainedActivity => "unexplained_activity",
            Self::ForgedEvent => "forged_event",
            Self::ReplayedEvent => "replayed_event",
            Self::MissingEvent => "missing_event",
        }
    }
}

impl Anomaly {
    pub fn new(signal: Signal, severity: Severity, plane: Plane, reason: String) -> Self {
        Self { signal, severity, plane, reason, producer: None, task: None, is_worst: false }
    }

    pub fn unexplained(event: &Event, severity: Severity) -> Self {
        let Event { actor, action, time, .. } = event;
        let reason = format!("no call explains {action:?} by {actor:?} at {time:.3}");
        Self::about(event, Signal::UnexplainedActivity, severity, reason)
    }

    /// Anyone who has seen the event can cause this, so it stands against no task.
    pub fn replayed(event: &Event) -> Self {
        Self::about(event, Signal::ReplayedEvent, Severity::Low, format!("event {} has come before", event.number))
    }

    fn about(event: &Event, signal: Signal, severity: Severity, reason: String) -> Self {
        let (producer, task) = (Some(event.producer.clone()), event.task.clone());
        Self { producer, task, ..Self::new(signal, severity, event.plane, reason) }
    }
}

impl Watch {
    /// Whether [`Self::observe`] would change anything.
    pub fn is_news(&self, observation: &Observation) -> bool {
        match observation {
            Observation::Read(reading) => self.crossings.is_news(reading),
            Observation::Call { producer, acts, span } => {
                !self.calls.get(producer).is_some_and(|cover| cover.holds(*acts, *span))
            }
            Observation::Found(_) => true,
        }
    }

    /// `crossings` is how many of them are a high anomaly.
    pub fn observe(&mut self, observation: &Observation, crossings: usize) -> Option<Anomaly> {
        let found = match observation {
            Observation::Read(reading) => self.crossings.add(reading, crossings, Plane::DataPipeline),
            Observation::Call { producer, acts, span } => {
                self.calls.entry(producer.clone()).or_default().add(*acts, *span);
                None
            }
            Observation::Found(anomaly) => Some(anomaly.clone()),
        };
        found.map(|anomaly| self.raise(anomaly))
    }

    /// If the event's number has been used: the first that has not.
    pub fn has_had(&self, event: &Event) -> Option<u64> {
        let stream = self.streams.get(&event.producer)?.get(event.task.as_deref().unwrap_or_default())?;
        stream.has_had(event.number).then(|| stream.next())
    }

    /// With no `slack`, its producer's events need no explaining.
    pub fn explains(&self, event: &Event, slack: Option<Duration>) -> bool {
        let (cover, time) = (self.calls.get(&event.producer), event.time.as_millisecond());
        slack.is_none_or(|slack| cover.is_some_and(|cover| cover.reaches(event.writes, time, slack.as_millis() as i64)))
    }

    /// `now` is in milliseconds since 1970. [`Self::settle`] follows each batch.
    pub fn admit(&mut self, event: &Event, slack: Option<Duration>, now: i64) -> (Fate, Option<Anomaly>) {
        if let Some(next) = self.has_had(event) {
            return (Fate::Replayed { next }, Some(Anomaly::replayed(event)));
        }
        let streams = self.streams.entry(event.producer.clone()).or_default();
        streams.entry(event.task.clone().unwrap_or_default()).or_default().add(event, now);
        match self.explains(event, slack) {
            true => (Fate::Accepted, None),
            false => (Fate::Unexplained, Some(self.raise(Anomaly::unexplained(event, Severity::High)))),
        }
    }

    /// Reports the gaps whose grace is over, and counts the crossings of events whose turn has come. `seen` is the most
    /// sensitive content that Warden has given the family.
    pub fn settle(&mut self, now: i64, seen: Option<Sensitivity>, crossings: usize) -> Vec<Anomaly> {
        let mut found = Vec::new();
        for (producer, streams) in &mut self.streams {
            for (task, stream) in streams {
                let missing = stream.take_missing(now);
                let crossed = stream.take_in_order().into_iter().filter_map(|level| {
                    let reading = Reading::new(level, Some(producer.as_str().into()), seen);
                    self.crossings.add(&reading, crossings, stream.plane)
                });
                found.extend(missing.into_iter().chain(crossed).map(|anomaly| {
                    let task = Some(task.clone()).filter(|task| !task.is_empty());
                    Anomaly { producer: Some(producer.clone()), task, ..anomaly }
                }));
            }
        }
        found.into_iter().map(|anomaly| self.raise(anomaly)).collect()
    }

    /// Whether [`Self::settle`] will have more to do after [`GRACE`].
    pub fn is_waiting(&self) -> bool {
        self.streams.values().flat_map(BTreeMap::values).any(Stream::is_waiting)
    }

    /// A family may have any number of children over time.
    pub fn forget_tasks(&mut self, has_ended: impl Fn(&str) -> bool) {
        for streams in self.streams.values_mut() {
            streams.retain(|task, stream| task.is_empty() || stream.is_waiting() || !has_ended(task));
        }
    }

    /// Places that were crossed into stay known, so the same work does not trip it again.
    pub fn clear(&mut self) {
        (self.severity, self.reason) = Default::default();
        self.crossings.start_afresh();
    }

    fn raise(&mut self, anomaly: Anomaly) -> Anomaly {
        let is_worst = anomaly.severity > self.severity;
        if is_worst {
            (self.severity, self.reason) = (anomaly.severity, anomaly.reason.clone());
        }
        Anomaly { is_worst, ..anomaly }
    }
}

/// What a high anomaly does, unless a policy is stricter. A later round belongs to a call that is under way.
pub(crate) fn check(severity: Severity, risk: Risk, continues: bool) -> Result<(), Finding> {
    if severity < Severity::High || risk == Risk::Read || continues {
        return Ok(());
    }
    let reason = "it has a side effect, and a high anomaly stands against its task; an operator can see why, and \
                  clear it, with `warden watchtower`";
    Err(Finding::new(Stage::Rules, Cause::Anomaly, reason))
}
