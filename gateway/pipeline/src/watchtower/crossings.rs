//! A family's steps into more sensitive data. Each place counts once, so going back and forth is no climb.

use serde::{Deserialize, Serialize};
use warden_model::Sensitivity;
use warden_registry::Plane;

use super::{Anomaly, Severity, Signal};

/// Past this, the oldest is forgotten, and would count again.
const MOST_PLACES: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    place: Place,
    /// The least sensitive of what the family is known to have read before.
    pub(super) earlier: Option<Sensitivity>,
}

/// A level and, for confidential or secret data, the server or producer that the operator says has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Place(Sensitivity, Option<Box<str>>);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Crossings {
    lowest: Option<Sensitivity>,
    /// Oldest first.
    places: Vec<Place>,
    /// How many of them have come since the last clearance.
    count: usize,
}

impl Reading {
    /// `source` is None where a scan, and no label, gave the level.
    pub fn new(level: Sensitivity, source: Option<Box<str>>, earlier: Option<Sensitivity>) -> Self {
        Self { place: Place(level, source.filter(|_| level >= Sensitivity::Confidential)), earlier }
    }

    pub(super) fn level(&self) -> Sensitivity {
        self.place.0
    }

    /// Whether the family has read other levels. If not, there is nothing to record.
    pub(super) fn differs(&self) -> bool {
        self.earlier.is_some_and(|earlier| earlier != self.level())
    }
}

impl Crossings {
    pub fn is_news(&self, reading: &Reading) -> bool {
        let is_lowest = self.lowest.map_or(reading.differs(), |lowest| reading.level() < lowest);
        is_lowest || self.is_crossing(reading)
    }

    pub fn add(&mut self, reading: &Reading, high: usize, plane: Plane) -> Option<Anomaly> {
        let is_crossing = self.is_crossing(reading);
        self.lowest = self.lowest.into_iter().chain(reading.earlier).chain([reading.level()]).min();
        if !is_crossing {
            return None;
        }
        // A scan has found this level before, and the first server that is labelled with it is no step further.
        if let Some(scanned) = self.places.iter_mut().find(|place| **place == Place(reading.level(), None)) {
            scanned.clone_from(&reading.place);
            return None;
        }
        if self.places.len() == MOST_PLACES {
            self.places.remove(0);
        }
        self.places.push(reading.place.clone());
        self.count += 1;
        (self.count >= high).then(|| {
            let latest = self.places.iter().skip(self.places.len().saturating_sub(high));
            let names: Vec<_> = latest.map(Place::describe).collect();
            let (count, names) = (self.count, names.join(", "));
            let reason = format!(
                "it has crossed into more sensitive data {count} times: {names} (`watchtower.crossings` is {high})"
            );
            Anomaly::new(Signal::Crossings, Severity::High, plane, reason)
        })
    }

    pub fn start_afresh(&mut self) {
        self.count = 0;
    }

    fn is_crossing(&self, reading: &Reading) -> bool {
        let rises = self.lowest.into_iter().chain(reading.earlier).any(|lower| lower < reading.level());
        let Place(level, source) = &reading.place;
        rises && !self.places.iter().any(|place| place.0 == *level && (source.is_none() || place.1 == *source))
    }
}

impl Place {
    fn describe(&self) -> String {
        self.1
            .as_ref()
            .map_or_else(|| self.0.as_str().to_owned(), |source| format!("{} at `{source}`", self.0.as_str()))
    }
}
