//! Finds values among the passages. The index is built when a call needs it, so reads do not pay for it.

use super::Evidence;
use crate::{
    language::{Deeds, Letters, Needle, stems},
    memory::Wording,
};

#[derive(Default)]
pub struct Index {
    letters: Letters,
    /// For each passage: where its letters end, and the deeds that it names if it is a request.
    entries: Vec<(u32, Deeds)>,
    /// Built apart, as only a write to memory needs it.
    wording: Wording,
}

impl Evidence {
    pub(crate) fn update_index(&mut self) {
        let mut index = std::mem::take(&mut self.index);
        for at in index.entries.len()..self.passages.len() {
            let text = self.text_of(at);
            index.letters.push(text);
            let deeds = if self.is(at, super::Marks::REQUEST) { Deeds::of_stems(&stems(text)) } else { Deeds::empty() };
            index.entries.push((index.letters.len() as u32, deeds));
        }
        self.index = index;
    }

    pub(crate) fn update_wording(&mut self) {
        let mut wording = std::mem::take(&mut self.index.wording);
        (wording.len()..self.passages.len()).for_each(|at| wording.push(self.text_of(at)));
        self.index.wording = wording;
    }

    /// As of [`Self::update_wording`].
    pub(crate) fn wording(&self) -> &Wording {
        &self.index.wording
    }

    /// The passages that hold the needle, in order.
    pub(crate) fn holders<'a>(&'a self, needle: &'a Needle) -> impl Iterator<Item = usize> + 'a {
        let Index { letters, entries, .. } = &self.index;
        let mut from = 0;
        std::iter::from_fn(move || {
            let found = letters.find(needle, from..letters.len())?;
            let at = entries.partition_point(|(end, _)| *end as usize <= found);
            from = entries.get(at)?.0 as usize;
            Some(at)
        })
    }

    pub(crate) fn holds(&self, passages: std::ops::Range<usize>, needle: &Needle) -> bool {
        let end_before = |at: usize| at.checked_sub(1).map_or(0, |before| self.index.entries[before].0 as usize);
        self.index.letters.find(needle, end_before(passages.start)..end_before(passages.end)).is_some()
    }

    pub(crate) fn requested_deeds(&self, at: usize) -> Deeds {
        self.index.entries[at].1
    }
}
