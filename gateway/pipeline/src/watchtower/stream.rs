//! One producer's numbers for one task: which have come, which are late, and whose turn it is.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use warden_model::Sensitivity;
use warden_registry::{Event, Plane};

use super::{Anomaly, Severity, Signal};

/// How long an event may trail one with a higher number before it is reported missing.
pub const GRACE: Duration = Duration::from_secs(2);

/// Past this, the oldest is reported and closed, and its events count as replays if they do come.
const MOST_GAPS: usize = 32;
const MOST_WAITING: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stream {
    /// That of its latest event.
    pub plane: Plane,
    highest: u64,
    /// In order.
    gaps: Vec<Gap>,
    /// What was read by events that came ahead of their turn.
    waiting: BTreeMap<u64, Sensitivity>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Gap {
    first: u64,
    last: u64,
    /// When it is to be reported. None once it has been.
    due: Option<i64>,
}

impl Stream {
    pub fn next(&self) -> u64 {
        self.highest + 1
    }

    pub fn has_had(&self, number: u64) -> bool {
        number <= self.highest && self.gap_of(number).is_none()
    }

    pub fn add(&mut self, event: &Event, now: i64) {
        let number = event.number;
        if let Some(at) = self.gap_of(number) {
            let gap = self.gaps[at];
            let parts = [Gap { last: number - 1, ..gap }, Gap { first: number + 1, ..gap }];
            self.gaps.splice(at..=at, parts.into_iter().filter(|part| part.first <= part.last));
        } else if number > self.next() {
            self.gaps.push(Gap { first: self.next(), last: number - 1, due: Some(now + GRACE.as_millis() as i64) });
        }
        (self.highest, self.plane) = (self.highest.max(number), event.plane);
        // Crossings are a task's. An agent meets every level sooner or later.
        self.waiting.extend(event.sensitivity.filter(|_| event.task.is_some()).map(|level| (number, level)));
    }

    pub fn is_waiting(&self) -> bool {
        self.gaps.iter().any(|gap| gap.due.is_some())
    }

    pub fn take_missing(&mut self, now: i64) -> Option<Anomaly> {
        let (excess, mut count, mut first) = (self.gaps.len().saturating_sub(MOST_GAPS), 0, None);
        for (at, gap) in self.gaps.iter_mut().enumerate() {
            if gap.due.take_if(|due| *due <= now || at < excess).is_some() {
                (count, first) = (count + gap.last - gap.first + 1, first.or(Some(gap.first)));
            }
        }
        self.gaps.drain(..excess);
        let reason = match (count, first?) {
            (1, first) => format!("event {first} has not come"),
            (count, first) => format!("{count} events have not come, from number {first} on"),
        };
        Some(Anomaly::new(Signal::MissingEvent, Severity::Medium, self.plane, reason))
    }

    /// What was read by the events before the first that may yet come.
    pub fn take_in_order(&mut self) -> Vec<Sensitivity> {
        let awaited = self.gaps.iter().find(|gap| gap.due.is_some()).filter(|_| self.waiting.len() <= MOST_WAITING);
        let later = self.waiting.split_off(&awaited.map_or(u64::MAX, |gap| gap.first));
        std::mem::replace(&mut self.waiting, later).into_values().collect()
    }

    fn gap_of(&self, number: u64) -> Option<usize> {
        self.gaps.iter().position(|gap| (gap.first..=gap.last).contains(&number))
    }
}
