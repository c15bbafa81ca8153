//! Looks up the lines of one text.

use std::{collections::HashMap, ops::Range, sync::Arc};

use warden_model::{Integrity, Label};

use super::{Part, Parts, QUARANTINED, Query, UNCLEARED, Withheld, is_mark};
use crate::{
    content::{range_in, splice},
    language::{identifiers, request_start, words},
    memory::{
        Id, Recalled, Records,
        items::{OPENING, after_path, paragraphs},
        lattice::both,
    },
};

/// For each byte of a result, how many may be hashed in search of notes inside its lines.
const EFFORT: usize = 256;
/// What a server puts around a note, such as its number and date, has no more words of letters than this.
const LONGEST_FRAME: usize = 6;

pub struct Finder<'a> {
    pub query: Query<'a>,
    pub rest: Label,
    pub withheld: Withheld,
    records: &'a dyn Records,
    lineages: HashMap<Id, Lookup>,
    effort_left: usize,
}

#[derive(Clone)]
pub enum Lookup {
    Unknown,
    Known(Part),
    /// With the mark that takes its place.
    Withheld(&'static str),
    /// Another caller's.
    Private,
}

/// What became of a text.
#[derive(Clone, Default)]
pub struct Sifted {
    pub rewritten: Option<String>,
    pub had_private: bool,
    /// None if it has no lines.
    pub label: Option<Label>,
    pub parts: Parts,
}

impl<'a> Finder<'a> {
    pub fn new(query: Query<'a>, rest: Label, records: &'a dyn Records, size: usize) -> Self {
        let (withheld, lineages) = Default::default();
        Self { query, rest, withheld, records, lineages, effort_left: EFFORT * size }
    }

    pub fn is_spent(&self) -> bool {
        self.effort_left == 0
    }

    pub fn sift(&mut self, text: &str) -> Sifted {
        let (mut sifted, mut replacements) = (Sifted::default(), Vec::new());
        for paragraph in paragraphs(text) {
            let whole =
                if paragraph.lines.len() > 1 { self.item(&text[paragraph.range.clone()]) } else { Lookup::Unknown };
            let lines = paragraph.lines.into_iter().filter(|line| !is_mark(&text[line.clone()]));
            let lookups: Vec<_> = match whole {
                Lookup::Unknown => lines.map(|line| (line.clone(), self.line(&text[line]))).collect(),
                whole => vec![(paragraph.range.clone(), whole)],
            };
            for (range, lookup) in &lookups {
                sifted.had_private |= matches!(lookup, Lookup::Private);
                replacements
                    .extend(self.withhold(lookup).map(|mark| (reach(text, range.clone(), mark), mark.to_owned())));
            }
            // A sentence is only as good as its worst line.
            let part = match lookups.into_iter().map(|(_, lookup)| lookup).reduce(|a, b| self.worse(a, b)) {
                Some(Lookup::Known(part)) => Some(part),
                Some(_) => None,
                None => continue,
            };
            let label = part.as_ref().map_or(self.rest, |part| part.label);
            sifted.label = Some(sifted.label.unwrap_or_default().join(label));
            sifted.parts.pop_if(|last| last.1 == part);
            sifted.parts.push((paragraph.range.end, part));
        }
        sifted.parts.last_mut().into_iter().for_each(|last| last.0 = text.len());
        sifted.rewritten = splice(text, replacements).map(|mut rest| {
            rest.truncate(if text.ends_with('\n') { rest.len() } else { rest.trim_end_matches('\n').len() });
            rest
        });
        sifted
    }

    /// Counts what is withheld, and gives what stands in its place.
    pub fn withhold(&mut self, lookup: &Lookup) -> Option<&'static str> {
        let (count, mark) = match lookup {
            Lookup::Private => (&mut self.withheld.private, ""),
            Lookup::Withheld(QUARANTINED) => (&mut self.withheld.quarantined, QUARANTINED),
            Lookup::Withheld(mark) => (&mut self.withheld.policy, *mark),
            Lookup::Unknown | Lookup::Known(_) => return None,
        };
        *count += 1;
        Some(mark)
    }

    pub fn item(&mut self, text: &str) -> Lookup {
        let (shelf, records) = (self.query.shelf, self.records);
        let key = shelf.key(text);
        let lookups: Vec<_> = shelf.lineages(key, records).into_iter().map(|id| self.lineage(id)).collect();
        let otherwise = || if shelf.belongs_to_another(key, records) { Lookup::Private } else { Lookup::Unknown };
        lookups.into_iter().reduce(|a, b| self.worse(a, b)).unwrap_or_else(otherwise)
    }

    fn numbered(&mut self, line: &str) -> Lookup {
        let unnumbered = line.trim_start().trim_start_matches(|letter: char| letter.is_ascii_digit());
        match self.item(line) {
            Lookup::Unknown if unnumbered.len() < line.trim_start().len() => self.item(unnumbered),
            lookup => lookup,
        }
    }

    /// The path has no record, so it gains no trust from the line.
    fn search_hit(&mut self, line: &str) -> Lookup {
        let mut lookups = after_path(line).map(|rest| self.numbered(rest));
        let found = lookups.find(|found| !matches!(found, Lookup::Unknown)).unwrap_or(Lookup::Unknown);
        self.worse(found, Lookup::Unknown)
    }

    fn line(&mut self, line: &str) -> Lookup {
        let lookup = match self.numbered(line) {
            Lookup::Unknown if self.query.shelf.is_workspace => return self.search_hit(line),
            Lookup::Unknown => self.notes_inside(line),
            lookup => return lookup,
        };
        match lookup {
            Lookup::Unknown if self.query.is_recall && !self.is_cleared(self.rest) => Lookup::Withheld(UNCLEARED),
            Lookup::Known(part) if self.query.is_recall && !self.is_cleared(part.label) => Lookup::Withheld(UNCLEARED),
            lookup => lookup,
        }
    }

    fn notes_inside(&mut self, line: &str) -> Lookup {
        let all: Vec<_> = words(line).collect();
        let (mut lookups, mut frame, mut done, mut at) = (Vec::new(), String::new(), 0, 0);
        while let Some(opening) = all.get(at..at + OPENING).filter(|_| !self.is_spent()) {
            let lengths = self.records.lengths(self.query.shelf.opening(opening));
            let found = lengths.into_iter().rev().map(|length| length as usize).find_map(|length| {
                let last = all.get(at + length - 1);
                let span = last.map(|last| range_in(line, all[at]).start..range_in(line, last).end);
                self.effort_left = self.effort_left.saturating_sub(span.as_ref().map_or(1, Range::len));
                let span = span.filter(|_| !self.is_spent())?;
                Some((self.item(&line[span.clone()]), span, length)).filter(|found| !matches!(found.0, Lookup::Unknown))
            });
            at += found.as_ref().map_or(1, |found| found.2);
            if let Some((lookup, span, _)) = found {
                frame.extend([&line[std::mem::replace(&mut done, span.end)..span.start], " "]);
                lookups.push(lookup);
            }
        }
        frame.push_str(&line[done..]);
        // Otherwise a trusted order would lend its trust to a target that was put beside it.
        let says_more = words(&frame).filter(|word| word.contains(char::is_alphabetic)).count() > LONGEST_FRAME
            || identifiers(&frame).next().is_some()
            || request_start(frame.trim()).is_some();
        lookups.extend(says_more.then_some(Lookup::Unknown));
        lookups.into_iter().reduce(|a, b| self.worse(a, b)).unwrap_or(Lookup::Unknown)
    }

    fn lineage(&mut self, id: Id) -> Lookup {
        if let Some(lookup) = self.lineages.get(&id) {
            return lookup.clone();
        }
        let Some(lineage) = self.records.lineage(id) else { return Lookup::Unknown };
        let labels = both(&lineage.labels, &[Label { integrity: Integrity::Principal, ..self.query.label }]);
        let lookup = match labels.into_iter().find(|label| self.is_cleared(*label)) {
            _ if lineage.sources.iter().any(|source| self.records.is_quarantined(*source)) => {
                Lookup::Withheld(QUARANTINED)
            }
            Some(label) => {
                let recalled =
                    Recalled { origin: lineage.origin, is_imported: lineage.is_imported, lineages: vec![id] };
                Lookup::Known(Part { label, recalled: Arc::new(recalled) })
            }
            None => Lookup::Withheld(UNCLEARED),
        };
        self.lineages.entry(id).or_insert(lookup).clone()
    }

    fn is_cleared(&self, label: Label) -> bool {
        self.query.clearance.is_none_or(|clearance| label.is_within(clearance))
    }

    fn worse(&self, a: Lookup, b: Lookup) -> Lookup {
        use Lookup::*;
        match (a, b) {
            (Private, _) | (_, Private) => Private,
            (Withheld(mark), _) | (_, Withheld(mark)) => Withheld(mark),
            (Unknown, Unknown) => Unknown,
            (Known(part), Unknown) | (Unknown, Known(part)) => {
                Known(Part { label: part.label.join(self.rest), ..part })
            }
            (Known(a), Known(b)) => Known(a.join(&b)),
        }
    }
}

impl Part {
    fn join(mut self, other: &Self) -> Self {
        if self.recalled != other.recalled {
            let is_worse = other.label.integrity > self.label.integrity;
            let own = Arc::make_mut(&mut self.recalled);
            if is_worse {
                own.origin.clone_from(&other.recalled.origin);
            }
            own.is_imported |= other.recalled.is_imported;
            for id in &other.recalled.lineages {
                if let Err(place) = own.lineages.binary_search(id) {
                    own.lineages.insert(place, *id);
                }
            }
        }
        Self { label: self.label.join(other.label), ..self }
    }
}

/// A line that leaves no mark takes its line break with it.
fn reach(text: &str, line: Range<usize>, mark: &str) -> Range<usize> {
    line.start..line.end + usize::from(mark.is_empty() && text[line.end..].starts_with('\n'))
}
