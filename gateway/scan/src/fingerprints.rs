//! Remembers sensitive values without keeping them, and recognises them on their way out.
//!
//! A value is reduced to its letters and digits. The set holds keyed hashes of that, and of its random-looking
//! stretches of twelve. Without the key they tell only a value's kind and length. With it, a guess can be tested,
//! either of a whole value or of one such stretch: no way of recognising fragments can avoid that.

mod prints;
mod views;

use std::{
    collections::{HashMap, HashSet},
    fmt,
    hash::BuildHasherDefault,
};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use self::prints::{Letters, Prehashed, Print};
use crate::sensitive::{Sensitive, SensitiveKind};

/// For each kind, so that a flood of one cannot crowd out another.
const MOST_PRINTS: usize = 16_384;
/// The stretches kept of one value, while its kind is under half full, and afterwards.
const MOST_FRAGMENTS: [usize; 2] = [64, 3];

/// Nothing is ever evicted. Once a kind is full, [`recognise`](Self::recognise) reports it for any text.
#[derive(Clone)]
pub struct Fingerprints {
    hasher: SipHasher13,
    known: HashMap<u64, (Print, Origin), BuildHasherDefault<Prehashed>>,
    counts: [usize; SensitiveKind::COUNT],
    /// A bit for each length of print: those that match only whole words, and those that match anywhere.
    lengths: [u64; 2],
    overflows: Vec<Origin>,
}

/// Additions to a set. It holds neither values nor the key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delta {
    values: Vec<(Origin, Vec<Print>)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    overflows: Vec<Origin>,
}

impl Delta {
    /// The same additions, for a set whose tags are numbered in another way.
    #[must_use]
    pub fn tagged(mut self, tag: u32) -> Self {
        self.values.iter_mut().map(|(origin, _)| origin).chain(&mut self.overflows).for_each(|origin| origin.1 = tag);
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Origin(SensitiveKind, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Recognised {
    pub kind: SensitiveKind,
    /// As given when the value was first remembered.
    pub tag: u32,
    pub evidence: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// The value or a fragment of it, perhaps split, reversed or in another case.
    Plain,
    Encoded,
    /// More of this kind was seen than can be remembered, so the text may hold any of the rest.
    Overflow,
}

impl Delta {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.overflows.is_empty()
    }
}

impl Fingerprints {
    pub fn new(key: [u8; 16]) -> Self {
        let hasher = SipHasher13::new_with_key(&key);
        Self { hasher, known: HashMap::default(), counts: [0; _], lengths: [0; 2], overflows: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty() && self.overflows.is_empty()
    }

    /// What the set lacks of the values `found` in `text`. One with under six letters and digits is not remembered.
    pub fn additions(&self, text: &str, found: &[Sensitive], tag: u32) -> Delta {
        let (mut delta, mut counts, mut added) = (Delta::default(), self.counts, HashSet::new());
        for (kind, value) in found.iter().filter_map(|found| Some((found.kind, text.get(found.range.clone())?))) {
            if self.overflows.iter().chain(&delta.overflows).any(|full| full.0 == kind) {
                continue;
            }
            let count = &mut counts[kind as usize];
            let mut prints =
                prints::of(value, kind, MOST_FRAGMENTS[usize::from(*count >= MOST_PRINTS / 2)], &self.hasher);
            prints.retain(|print| self.lacks(print, kind) && added.insert((print.hash(), kind)));
            *count += prints.len();
            if *count > MOST_PRINTS {
                delta.overflows.push(Origin(kind, tag));
            } else if !prints.is_empty() {
                delta.values.push((Origin(kind, tag), prints));
            }
        }
        delta
    }

    /// The delta must have been made with the same key. Applying one twice changes nothing.
    pub fn apply(&mut self, delta: &Delta) {
        for &(origin, ref prints) in &delta.values {
            for print in prints {
                if !self.lacks(print, origin.0) {
                    continue;
                }
                if self.counts[origin.0 as usize] == MOST_PRINTS {
                    self.overflow(origin);
                    break;
                }
                self.counts[origin.0 as usize] += 1;
                self.lengths[usize::from(print.matches_anywhere())] |= 1 << print.length();
                self.known.insert(print.hash(), (*print, origin));
            }
        }
        delta.overflows.iter().for_each(|&origin| self.overflow(origin));
    }

    /// The whole set as one delta.
    pub fn snapshot(&self) -> Delta {
        let mut all: Vec<_> = self.known.values().map(|&(print, origin)| (origin, print)).collect();
        all.sort_unstable();
        let values = all.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|it| it.1).collect()));
        Delta { values: values.collect(), overflows: self.overflows.clone() }
    }

    /// What is in `pieces`, which are read as one text. Each kind and tag comes once, the gravest kind first.
    pub fn recognise<'a>(&self, pieces: impl IntoIterator<Item = &'a str>) -> Vec<Recognised> {
        let mut found = HashMap::new();
        if !self.known.is_empty() {
            let text = pieces.into_iter().collect::<Vec<_>>().join(" ");
            views::each(&text, &mut |view, evidence| {
                Letters::new(view, evidence == Form::Encoded).windows(self.lengths, &self.hasher, |hash| {
                    if let Some(&(_, Origin(kind, tag))) = self.known.get(&hash) {
                        found.entry((kind, tag)).or_insert(evidence);
                    }
                });
            });
        }
        for &Origin(kind, tag) in &self.overflows {
            found.entry((kind, tag)).or_insert(Form::Overflow);
        }
        let mut found: Vec<_> =
            found.into_iter().map(|((kind, tag), evidence)| Recognised { kind, tag, evidence }).collect();
        found.sort_unstable();
        found
    }

    /// A value that was first seen as something harmless is remembered again as something graver.
    fn lacks(&self, print: &Print, kind: SensitiveKind) -> bool {
        self.known.get(&print.hash()).is_none_or(|(_, known)| kind < known.0)
    }

    fn overflow(&mut self, origin: Origin) {
        if self.overflows.iter().all(|full| full.0 != origin.0) {
            self.overflows.push(origin);
        }
    }
}

impl fmt::Debug for Fingerprints {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Fingerprints").field("prints", &self.known.len()).finish_non_exhaustive()
    }
}
