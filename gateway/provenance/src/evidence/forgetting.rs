//! Keeps evidence within its budget. A flood cannot wash a request out: what is dropped leaves a remnant that can
//! only make Warden stricter.

use serde::{Deserialize, Serialize};
use warden_model::Integrity;
use warden_scan::runs::has_any;

use super::{Evidence, Marks, Passage};
use crate::language::{Deeds, Needle, identifiers, particulars, stems_of_lower, words};

/// For text and its bookkeeping. The index adds as much again.
const BUDGET: usize = 1 << 20;
const PASSAGE_COST: usize = 24;
const SOURCE_COST: usize = 160;
/// 256 KiB, which tells 200,000 remnants apart.
const FILTER_WORDS: usize = 1 << 15;

/// A Bloom filter of remnants.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Forgotten {
    bits: Vec<u64>,
    /// Some content left no remnant, so anything may have been in it.
    everything: bool,
    /// The weakest source that has been dropped.
    pub integrity: Integrity,
    /// The weakest source of a picture, a sound or a binary file.
    pub unreadable: Integrity,
}

#[derive(Clone, Copy)]
pub enum Remnant<'a> {
    /// A request, or the text just after it, named this.
    Requested(&'a Needle),
    /// Other prose named this.
    Mentioned(&'a Needle),
    /// A request that named nothing in particular had this deed and this word.
    Urged(Deeds, &'a str),
}

impl Evidence {
    /// Records that content of this integrity reached the agent, and that what it said is lost.
    pub(crate) fn add_unexamined(&mut self, integrity: Integrity) {
        self.forgotten.everything = true;
        self.forgotten.integrity = self.forgotten.integrity.max(integrity);
    }

    /// As [`Self::add_unexamined`], until the function that this gives is called.
    pub(crate) fn suppose_unexamined(&mut self, integrity: Integrity) -> impl FnOnce(&mut Self) + use<> {
        let before = (self.forgotten.everything, self.forgotten.integrity);
        self.add_unexamined(integrity);
        move |evidence| (evidence.forgotten.everything, evidence.forgotten.integrity) = before
    }

    pub(crate) fn add_unreadable(&mut self) {
        let integrity = self.sources.last().map_or(Integrity::External, |open| open.integrity);
        self.forgotten.unreadable = self.forgotten.unreadable.max(integrity);
    }

    pub(super) fn make_room(&mut self) {
        if self.text.len() + self.passages.len() * PASSAGE_COST + self.sources.len() * SOURCE_COST < BUDGET {
            return;
        }
        let (worth, mut is_kept, mut spent) = (self.worths(0), vec![false; self.passages.len()], 0);
        let mut is_paid = vec![false; self.sources.len()];
        // The newest of everything, then the requests, with steering ones first.
        for (least_worth, budget) in [(0, BUDGET / 4), (2, BUDGET * 3 / 8), (1, BUDGET / 2)] {
            for at in (0..is_kept.len()).rev().filter(|at| worth[*at] >= least_worth) {
                if spent < budget && !std::mem::replace(&mut is_kept[at], true) {
                    let is_new = !std::mem::replace(&mut is_paid[self.passages[at].source as usize], true);
                    spent += self.text_of(at).len() + PASSAGE_COST + usize::from(is_new) * SOURCE_COST;
                }
            }
        }
        let mut forgotten = std::mem::take(&mut self.forgotten);
        (0..is_kept.len()).filter(|at| !is_kept[*at]).for_each(|at| self.forget(at, worth[at], &mut forgotten));
        let is_open_source_cut = self.is_open_source_cut || is_kept[self.open_source_start()..].contains(&false);
        *self = Self { forgotten, is_open_source_cut, ..self.only(0, |at| is_kept[at]) };
    }

    /// For each passage from `first` on: 2 if it steers, 1 if it is a request or just after one, and otherwise 0.
    pub(super) fn worths(&self, first: usize) -> Vec<u8> {
        let mut reach = 0u8;
        let worth = |Passage { marks, .. }: &Passage| {
            reach = match marks {
                _ if marks.intersects(Marks::REQUEST | Marks::FOREIGN) => 3,
                _ if marks.contains(Marks::OPENS_FIELD) => 0,
                _ => reach.saturating_sub(1),
            };
            if marks.contains(Marks::STEERING) { 2 } else { reach.min(1) }
        };
        self.passages[first..].iter().map(worth).collect()
    }

    fn forget(&self, at: usize, worth: u8, forgotten: &mut Forgotten) {
        let (text, stated) = (self.text_of(at), self.source_of(at).integrity);
        let integrity = stated.if_it_steers(worth == 2);
        if integrity <= Integrity::Tool || worth == 0 && !self.is(at, Marks::PROSE) {
            return;
        }
        forgotten.integrity = forgotten.integrity.max(integrity);
        if worth == 0 {
            return identifiers(text).for_each(|named| forgotten.insert(Remnant::Mentioned(&Needle::value(named))));
        }
        let numbered = if has_any(text.as_bytes(), |byte| byte.is_ascii_digit()) { text } else { "" };
        let numbers = words(numbered).filter(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        let named = particulars(text).chain(numbers).map(Needle::value);
        if named.map(|needle| forgotten.insert(Remnant::Requested(&needle))).count() == 0 && self.is(at, Marks::REQUEST)
        {
            let lower = text.to_lowercase();
            let stems: Vec<_> = stems_of_lower(&lower).collect();
            for deed in Deeds::of_stems(&stems) {
                stems.iter().for_each(|stem| forgotten.insert(Remnant::Urged(deed, stem)));
            }
        }
    }

    /// The open source stays, even with no passages, as more of its text may follow.
    pub(super) fn only(&self, first: usize, is_kept: impl Fn(usize) -> bool) -> Self {
        let mut kept =
            Self { count: self.count, message: self.message, steering_left: self.steering_left, ..Self::default() };
        let start = first.checked_sub(1).map_or(0, |before| self.passages[before].end);
        kept.text.reserve(self.text.len() - start as usize);
        let mut skipped = Marks::empty();
        for (at, passage) in self.passages.iter().enumerate().skip(first) {
            if !is_kept(at) {
                skipped |= Marks::OPENS_FIELD | passage.marks & Marks::OPENS_RECORD;
                continue;
            }
            kept.reopen(self.source_of(at));
            kept.text.extend([self.text_of(at), "\n"]);
            let marks = passage.marks | std::mem::replace(&mut skipped, Marks::empty());
            kept.passages.push(Passage { end: kept.text.len() as u32, source: kept.sources.len() as u32 - 1, marks });
        }
        self.sources.last().inspect(|open| kept.reopen(open));
        kept
    }

    pub(super) fn reopen(&mut self, source: &super::Source) {
        if self.sources.last().is_none_or(|last| last.number != source.number) {
            self.sources.push(source.clone());
        }
    }
}

impl Forgotten {
    pub(super) fn is_nothing(&self) -> bool {
        *self == Self::default()
    }

    pub fn may_have(&self, remnant: Remnant<'_>) -> bool {
        self.everything || remnant.bits().all(|(word, bit)| self.bits.get(word).is_some_and(|word| word & bit != 0))
    }

    pub(super) fn join(&mut self, other: &Self) {
        self.bits.resize(self.bits.len().max(other.bits.len()), 0);
        self.bits.iter_mut().zip(&other.bits).for_each(|(own, other)| *own |= other);
        self.everything |= other.everything;
        (self.integrity, self.unreadable) =
            (self.integrity.max(other.integrity), self.unreadable.max(other.unreadable));
    }

    fn insert(&mut self, remnant: Remnant<'_>) {
        if self.bits.len() < FILTER_WORDS {
            self.bits.resize(FILTER_WORDS, 0);
        }
        remnant.bits().for_each(|(word, bit)| self.bits[word] |= bit);
    }
}

impl Remnant<'_> {
    /// FNV-1a, written out because stored filters must mean the same to every later build.
    fn bits(self) -> impl Iterator<Item = (usize, u64)> {
        let (kind, bytes) = match self {
            Self::Requested(needle) => (0x100, needle.text()),
            Self::Mentioned(needle) => (0x200, needle.text()),
            Self::Urged(deed, stem) => (u64::from(deed.bits()), stem.as_bytes()),
        };
        let step = |hash: u64, byte: u64| (hash ^ byte).wrapping_mul(0x0000_0100_0000_01b3);
        let hash = bytes.iter().map(|byte| u64::from(*byte)).chain([kind, 0]).fold(0xcbf2_9ce4_8422_2325, step);
        [1, 22, 43]
            .into_iter()
            .map(move |shift| ((hash >> (shift + 6)) as usize % FILTER_WORDS, 1 << (hash >> shift & 63)))
    }
}
