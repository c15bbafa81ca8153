//! The part of the evidence that is stored: passages that ask for something or name something, with secrets blanked.

use warden_scan::SensitiveKind;

use super::{Evidence, Marks};
use crate::language::identifiers;

impl Evidence {
    pub(crate) fn excerpts(&self) -> Self {
        Self { forgotten: self.forgotten.clone(), ..self.excerpts_from(0) }
    }

    /// Of the open source alone. None if there is nothing in it to store.
    pub(crate) fn latest_excerpts(&self) -> Option<Self> {
        if self.is_open_source_cut {
            return Some(self.excerpts());
        }
        let mut latest = self.excerpts_from(self.open_source_start());
        latest.forgotten.unreadable = self.forgotten.unreadable;
        Some(latest).filter(|latest| !latest.passages.is_empty() || latest.forgotten.unreadable != Default::default())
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

    pub(crate) fn skip_to(&mut self, number: u64) {
        self.count = self.count.max(number);
    }

    pub(super) fn open_source_start(&self) -> usize {
        self.passages.partition_point(|passage| passage.source as usize + 1 < self.sources.len())
    }

    fn excerpts_from(&self, first: usize) -> Self {
        let worth = self.worths(first);
        let is_kept = |at: usize| match self.is(at, Marks::ARGUMENT) {
            true => self.text_of(at).contains("://"),
            false => worth[at - first] > 0 || identifiers(self.text_of(at)).next().is_some(),
        };
        let mut excerpts = self.only(first, is_kept);
        for found in warden_scan::sensitive(&excerpts.text) {
            if !matches!(found.kind, SensitiveKind::Email | SensitiveKind::Iban) {
                excerpts.text.replace_range(found.range.clone(), &"*".repeat(found.range.len()));
            }
        }
        excerpts
    }
}
