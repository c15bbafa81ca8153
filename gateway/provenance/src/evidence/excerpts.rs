//! The part of the evidence that is stored: passages that ask for something or name something.

use warden_scan::runs::has_any;

use super::{Evidence, Marks};
use crate::language::identifiers;

impl Evidence {
    pub(crate) fn excerpts(&self) -> Self {
        Self { forgotten: self.forgotten.clone(), ..self.excerpts_from(0, true) }
    }

    /// Of the latest message alone. None if there is nothing in it to store.
    pub(crate) fn latest_excerpts(&self) -> Option<Self> {
        if self.is_open_source_cut {
            return Some(self.excerpts());
        }
        self.latest(false)
    }

    /// Adds excerpts that were stored later. Sources that are here already are skipped.
    pub(crate) fn append(&mut self, later: &Self) {
        let known = self.count;
        for at in (0..later.passages.len()).filter(|at| later.source_of(*at).number >= known) {
            self.reopen(later.source_of(at));
            self.push(later.text_of(at), later.passages[at].marks);
        }
        self.forgotten.join(&later.forgotten);
        self.skip_to(later.count);
    }

    /// Of the latest message, with all its prose, for a dossier that has not seen it. None if there is nothing to tell.
    pub(crate) fn latest_for_others(&self) -> Option<Self> {
        if self.is_open_source_cut {
            let latest = self.excerpts_from(self.open_source_start(), true);
            return Some(Self { forgotten: self.forgotten.clone(), ..latest });
        }
        self.latest(true)
    }

    /// Adds excerpts that were numbered elsewhere, as the newest sources.
    pub(crate) fn adopt(&mut self, mut other: Self) {
        other.sources.iter_mut().zip(self.count..).for_each(|(source, number)| source.number = number);
        other.count = self.count + other.sources.len() as u64;
        self.append(&other);
    }

    pub(crate) fn skip_to(&mut self, number: u64) {
        self.count = self.count.max(number);
    }

    pub(super) fn open_source_start(&self) -> usize {
        let earlier = |passage: &super::Passage| self.sources[passage.source as usize].number < self.message;
        self.passages.iter().rposition(earlier).map_or(0, |last| last + 1)
    }

    fn latest(&self, all_prose: bool) -> Option<Self> {
        let mut latest = self.excerpts_from(self.open_source_start(), all_prose);
        latest.forgotten.unreadable = self.forgotten.unreadable;
        Some(latest).filter(|latest| !latest.passages.is_empty() || latest.forgotten.unreadable != Default::default())
    }

    /// `all_prose` is too much to write for each result, but not for a whole task now and then.
    fn excerpts_from(&self, first: usize, all_prose: bool) -> Self {
        let worth = self.worths(first);
        let is_kept = |at: usize| {
            let text = self.text_of(at);
            if self.is(at, Marks::ARGUMENT) {
                // Unless the result repeats it, nothing has looked for a secret in it.
                let is_address = text.contains(['/', '.']) && !text.contains(['?', ' ']);
                return (is_address || all_prose && self.is_echoed(at)) && warden_scan::sensitive(text).is_empty();
            }
            let may_name = || all_prose || has_any(text.as_bytes(), |byte| byte.is_ascii_digit());
            worth[at - first] > 0 || self.is(at, Marks::PROSE) && may_name() || identifiers(text).next().is_some()
        };
        self.only(first, is_kept)
    }

    /// Whether a result's prose, which is stored too, has every word of this argument.
    /// Without the argument, the echo would seem to be an order.
    fn is_echoed(&self, argument: usize) -> bool {
        let end = self.passages_of_source(argument).end;
        let is_in_prose = |word| (argument..end).any(|at| self.is(at, Marks::PROSE) && self.text_of(at).contains(word));
        self.text_of(argument).split_whitespace().all(is_in_prose)
    }
}
