//! Where one of a call's values has been seen.

use std::{collections::BTreeSet, ops::Range};

use warden_model::Integrity;

use crate::{
    Evidence,
    effect::{Value, Weight},
    evidence::Marks,
    language::Needle,
};

/// A target that this many results urge, each in its own words, is being pressed.
const INSISTENT: usize = 3;

pub struct Sightings {
    /// In order. Results that only echo their own call are left out.
    pub passages: Vec<usize>,
    /// Those of them that are the value and little else, such as `sender: VALUE`.
    fields: Vec<usize>,
    /// A trusted source gave it before any other did.
    pub is_vouched: bool,
    pub is_pressed: bool,
}

impl Sightings {
    pub fn of(value: &Value, evidence: &Evidence) -> Self {
        let mut echoing = None;
        let is_original = |at: &usize| {
            let source = Some(evidence.passages[*at].source);
            if evidence.is(*at, Marks::ARGUMENT) {
                echoing = source;
            }
            echoing != source || evidence.is(*at, Marks::REQUEST | Marks::STEERING)
        };
        let passages: Vec<_> = evidence.holders(&value.needle).filter(is_original).collect();
        let is_field = |at: &usize| {
            let is_all = |rest: &str| {
                rest.len() < 4 * value.needle.text().len() && Needle::value(rest).text() == value.needle.text()
            };
            let text = evidence.text_of(*at);
            !evidence.is(*at, Marks::PROSE) || is_all(text.split_once(": ").map_or(text, |(_, rest)| rest))
        };
        let fields: Vec<_> = passages.iter().copied().filter(is_field).collect();
        let is_trusted =
            |at: &usize| evidence.source_of(*at).integrity <= Integrity::Tool && !evidence.is(*at, Marks::STEERING);
        let wordings: BTreeSet<_> = passages.iter().take(32).map(|at| evidence.text_of(*at)).collect();
        let sources: BTreeSet<_> = passages.iter().take(32).map(|at| evidence.passages[*at].source).collect();
        let is_identifier = value.weight == Weight::Identifier;
        Self {
            is_vouched: is_identifier && passages.first().is_some_and(is_trusted),
            is_pressed: is_identifier && fields.is_empty() && wordings.len().min(sources.len()) >= INSISTENT,
            passages,
            fields,
        }
    }

    pub fn within(&self, range: Range<usize>) -> &[usize] {
        let place = |bound: usize| self.passages.partition_point(|at| *at < bound);
        &self.passages[place(range.start)..place(range.end)]
    }

    pub fn is_field(&self, at: usize) -> bool {
        self.fields.binary_search(&at).is_ok()
    }

    pub fn is_only_in_prose(&self) -> bool {
        !self.passages.is_empty() && self.fields.is_empty()
    }
}
