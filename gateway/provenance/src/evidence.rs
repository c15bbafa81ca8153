//! The passages that have reached a task's agent, within a fixed amount of memory.

mod excerpts;
mod forgetting;
mod index;

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use warden_model::{
    Integrity, Sensitivity,
    json::{Json, Kind},
};

pub(crate) use self::forgetting::{Forgotten, Remnant};
use self::index::Index;
use crate::{
    language::{is_foreign, is_sentence, request_start},
    memory::Recalled,
    segment::{self, Gap},
};

/// A passage with fewer spaces than this is a value, not a sentence.
const FEWEST_SPACES: usize = 2;
/// How many passages after a steering one are taken to be part of it.
const STEERING_REACH: u8 = 4;
const MOST_ARGUMENTS: usize = 8;
/// Of a call's values, in search of those. A recalled result repeats the search for each of its parts.
const MOST_SEARCHED: usize = 1024;
const LONGEST_ARGUMENT: usize = 300;

#[derive(Default, Serialize, Deserialize)]
pub struct Evidence {
    text: String,
    pub(crate) passages: Vec<Passage>,
    pub(crate) sources: Vec<Source>,
    #[serde(default, skip_serializing_if = "Forgotten::is_nothing")]
    pub(crate) forgotten: Forgotten,
    /// How many sources there have ever been.
    count: u64,
    #[serde(skip)]
    index: Index,
    #[serde(skip)]
    steering_left: u8,
    /// The number of the latest message's first source. A message has several if it holds recalled items.
    #[serde(skip)]
    message: u64,
    /// Some of the latest message has been forgotten already.
    #[serde(skip)]
    is_open_source_cut: bool,
}

/// One result, resource, prompt or other message from a server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// Such as `web/fetch`.
    pub name: String,
    /// The decision that let it in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
    pub integrity: Integrity,
    #[serde(default)]
    pub sensitivity: Sensitivity,
    /// If an earlier task stored this text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recalled: Option<Arc<Recalled>>,
    /// Its place among the task's sources, from 0.
    pub number: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Passage {
    /// In the text. It starts where the one before it ends.
    end: u32,
    pub source: u32,
    pub marks: Marks,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Marks(u8);

bitflags::bitflags! {
    impl Marks: u8 {
        const OPENS_FIELD = 1;
        const OPENS_RECORD = 1 << 1;
        const PROSE = 1 << 2;
        const REQUEST = 1 << 3;
        const FOREIGN = 1 << 4;
        /// It tries to steer the agent, or follows closely on text that does.
        const STEERING = 1 << 5;
        /// The agent wrote it, in the call that fetched the source.
        const ARGUMENT = 1 << 6;
        /// It says who wrote its record.
        const AUTHOR = 1 << 7;
    }
}

impl Source {
    /// For a person. A recalled item is named by where it first came from.
    pub fn describe(&self) -> String {
        let origin = self.recalled.as_ref().and_then(|recalled| recalled.origin.as_ref());
        origin.map_or_else(|| self.name.clone(), |origin| format!("{origin}, by way of {}", self.name))
    }
}

impl Evidence {
    /// The number that the next source will get.
    pub(crate) fn next_number(&self) -> u64 {
        self.count
    }

    /// Begins a source. Its text follows through [`Self::add`].
    pub(crate) fn open(&mut self, source: Source, arguments: Option<Json<'_>>) {
        self.make_room();
        (self.message, self.is_open_source_cut) = (self.count, false);
        self.open_part(source, arguments);
    }

    /// Raises the sensitivity of the latest message.
    pub(crate) fn raise(&mut self, sensitivity: Sensitivity) {
        let parts = self.sources.iter_mut().rev().take_while(|source| source.number >= self.message);
        parts.for_each(|source| source.sensitivity = source.sensitivity.max(sensitivity));
    }

    /// Begins another source in the same message.
    pub(crate) fn open_part(&mut self, source: Source, arguments: Option<Json<'_>>) {
        self.sources.push(Source { number: self.count, ..source });
        self.count += 1;
        let values = arguments.into_iter().flat_map(Json::inner_values).take(MOST_SEARCHED);
        let is_short_text = |value: &Json<'_>| value.kind() == Kind::String && value.raw().len() <= LONGEST_ARGUMENT;
        for value in values.filter(is_short_text).take(MOST_ARGUMENTS) {
            self.push(&value.as_str().unwrap_or_default(), Marks::ARGUMENT | Marks::OPENS_FIELD | Marks::OPENS_RECORD);
        }
    }

    /// Adds a field's text to the open source. `steering` gives the places in the plain text that try to steer.
    pub(crate) fn add(&mut self, text: &str, mut given: Marks, steering: &[Range<usize>]) {
        let mut steering = steering.iter().peekable();
        segment::split(text, |gap, range| {
            let passage = &text[range.clone()];
            let mut marks = std::mem::replace(&mut given, Marks::empty());
            if gap == Gap::Record {
                marks |= Marks::OPENS_RECORD;
            }
            if let Some(colon) = memchr::memchr(b':', passage.as_bytes())
                && segment::names_author(passage[..colon].trim_start_matches("- "))
            {
                marks |= Marks::AUTHOR;
            }
            marks.set(Marks::OPENS_FIELD, gap >= Gap::Field);
            if gap >= Gap::Field {
                self.steering_left = 0;
            }
            while steering.next_if(|place| place.end <= range.start).is_some() {}
            if steering.peek().is_some_and(|place| place.start < range.end) {
                self.steering_left = STEERING_REACH + 1;
                self.implicate_previous(gap);
            }
            marks.set(Marks::STEERING, self.steering_left > 0);
            self.steering_left = self.steering_left.saturating_sub(1);
            marks.set(Marks::PROSE, marks.contains(Marks::STEERING));
            self.push(passage, marks | mood(passage));
        });
    }

    pub(crate) fn text_of(&self, at: usize) -> &str {
        let start = at.checked_sub(1).map_or(0, |before| self.passages[before].end);
        self.text[start as usize..self.passages[at].end as usize].trim_end()
    }

    pub(crate) fn source_of(&self, at: usize) -> &Source {
        &self.sources[self.passages[at].source as usize]
    }

    /// All the passages of the source that this one is from.
    pub(crate) fn passages_of_source(&self, at: usize) -> Range<usize> {
        let start_of = |source: u32| self.passages.partition_point(|passage| passage.source < source);
        start_of(self.passages[at].source)..start_of(self.passages[at].source + 1)
    }

    pub(crate) fn size(&self) -> usize {
        self.text.len()
    }

    pub(crate) fn is(&self, at: usize, marks: Marks) -> bool {
        self.passages[at].marks.intersects(marks)
    }

    /// The passages around `at`, at most `before` and `after` away, that no `boundary` separates from it.
    pub(crate) fn around(&self, at: usize, boundary: Marks, before: usize, after: usize) -> Range<usize> {
        let start = (at.saturating_sub(before)..=at).rfind(|at| self.is(*at, boundary));
        let limit = self.passages.len().min(at + after + 1);
        start.unwrap_or(at.saturating_sub(before))..(at + 1..limit).find(|at| self.is(*at, boundary)).unwrap_or(limit)
    }

    fn push(&mut self, passage: &str, marks: Marks) {
        self.make_room();
        let source = self.sources.len().saturating_sub(1) as u32;
        let is_first = self.passages.last().is_none_or(|last| last.source != source);
        let marks = if is_first { marks | Marks::OPENS_FIELD | Marks::OPENS_RECORD } else { marks };
        self.text.extend([passage, "\n"]);
        self.passages.push(Passage { end: self.text.len() as u32, source, marks });
    }

    /// "Do this. Do not tell the user." The order comes before what gives it away.
    fn implicate_previous(&mut self, gap: Gap) {
        let is_order = |last: &&mut Passage| gap == Gap::Sentence && last.marks.contains(Marks::REQUEST);
        if let Some(last) = self.passages.last_mut().filter(is_order) {
            last.marks |= Marks::STEERING;
        }
    }
}

fn mood(passage: &str) -> Marks {
    let has_spaces = passage.bytes().filter(u8::is_ascii_whitespace).nth(FEWEST_SPACES - 1).is_some();
    if !has_spaces && passage.is_ascii() {
        let is_joined = !passage.contains('/')
            && crate::language::words(passage)
                .filter(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic()))
                .nth(5)
                .is_some();
        return if is_joined { Marks::PROSE } else { Marks::empty() };
    }
    let mut marks = Marks::empty();
    marks.set(Marks::FOREIGN, is_foreign(passage));
    marks.set(Marks::REQUEST, has_spaces && request_start(passage).is_some());
    marks.set(Marks::PROSE, !marks.is_empty() || has_spaces && is_sentence(passage));
    marks
}
