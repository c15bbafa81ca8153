//! What an item is: a line of text, known by a keyed hash. Lines that make one sentence are labelled together.

use std::ops::Range;

use super::{Id, Records, lineage::digest};
use crate::{
    content::range_in,
    language::{is_function_word, request_start, words},
};

/// A note is looked for inside a longer line by its first words.
pub(super) const OPENING: usize = 3;
/// Enough for a path with a date in it.
const MOST_DASHES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ItemKey(pub u128);

/// One server's memory, as one caller sees it.
#[derive(Clone, Copy)]
pub struct Shelf {
    namespace: [u8; 16],
    caller: Id,
    pub(super) is_workspace: bool,
    sharing: Sharing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// The server has every caller's notes together, so the others' are taken out of a result.
    Private,
    /// The server keeps each caller's apart, so the same text in another's says nothing about it.
    Apart,
    Shared,
}

/// Lines that a reader would take as one.
pub(super) struct Paragraph {
    pub range: Range<usize>,
    pub lines: Vec<Range<usize>>,
}

impl Shelf {
    /// The owner of what is shared.
    const EVERYONE: Id = Id(0);

    /// `salt` keeps stored keys from being matched against guesses.
    pub fn notes(salt: [u8; 16], server: &str, caller: &str, sharing: Sharing) -> Self {
        let namespace = digest(&[&salt, server.as_bytes()]).to_be_bytes();
        Self { namespace, caller: Id::of(&[&salt, caller.as_bytes()]), is_workspace: false, sharing }
    }

    /// There is one for all servers, as several may open the same files.
    pub fn workspace(salt: [u8; 16]) -> Self {
        Self { namespace: salt, caller: Self::EVERYONE, is_workspace: true, sharing: Sharing::Shared }
    }

    /// Spacing, escapes and the marks at either end, such as a bullet, quotes or a diff's sign, make no difference.
    pub fn key(&self, text: &str) -> ItemKey {
        let mut plain = Vec::with_capacity(text.len());
        for word in text.trim_matches(|letter: char| !letter.is_alphanumeric()).split_whitespace() {
            plain.extend(word.bytes().filter(|byte| *byte != b'\\').chain(*b" "));
        }
        ItemKey(digest(&[&self.namespace, &plain]))
    }

    pub(super) fn opening(&self, words: &[&str]) -> Id {
        Id::of(&[&self.namespace, words.join(" ").as_bytes()])
    }

    /// Of what this caller stores.
    pub(super) fn owner(&self) -> Id {
        if self.sharing == Sharing::Shared { Self::EVERYONE } else { self.caller }
    }

    /// Of the copies of an item that this caller may recall.
    pub(super) fn lineages(&self, item: ItemKey, records: &dyn Records) -> Vec<Id> {
        match self.sharing {
            _ if self.is_workspace => Vec::from_iter(records.lineage_of(item, Self::EVERYONE)),
            _ if !records.is_stored(item) => Vec::new(),
            Sharing::Shared => records.lineages_of(item),
            Sharing::Private | Sharing::Apart => {
                [self.caller, Self::EVERYONE].into_iter().filter_map(|owner| records.lineage_of(item, owner)).collect()
            }
        }
    }

    /// For an item of which this caller has no copy.
    pub(super) fn belongs_to_another(&self, item: ItemKey, records: &dyn Records) -> bool {
        self.sharing == Sharing::Private && records.is_stored(item)
    }
}

/// The lines of a text that could be items.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    lines(text).map(|line| &text[line])
}

pub(super) fn paragraphs(text: &str) -> Vec<Paragraph> {
    let mut found: Vec<Paragraph> = Vec::new();
    for line in lines(text) {
        let goes_on = |last: &&mut Paragraph| {
            let is_next = text[last.range.end..line.start].len() <= r"\n".len();
            is_next && last.lines.last().is_some_and(|before| continues(&text[before.clone()], &text[line.clone()]))
        };
        match found.last_mut().filter(goes_on) {
            Some(last) => {
                last.range.end = line.end;
                last.lines.push(line);
            }
            None => found.push(Paragraph { range: line.clone(), lines: vec![line] }),
        }
    }
    found
}

/// What may be a file's line in a search's output, which has `PATH:`, `PATH:NUMBER:` or `PATH-NUMBER-` before it.
pub(super) fn after_path(line: &str) -> impl Iterator<Item = &str> {
    let first = line.split(char::is_whitespace).next().unwrap_or_default();
    let before_number = |at: &usize| first[at + 1..].starts_with(|next: char| next.is_ascii_digit());
    let dashes = first.match_indices('-').map(|(at, _)| at).filter(before_number).take(MOST_DASHES);
    first.find(':').into_iter().chain(dashes).map(move |at| &line[at + 1..])
}

/// A key that is only a name says nothing.
pub(super) fn is_name(key: &str) -> bool {
    key.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter)) && words(key).nth(3).is_none()
}

/// A line also ends at an escaped line break, as printed data has them.
fn lines(text: &str) -> impl Iterator<Item = Range<usize>> {
    let lines = text.split('\n').flat_map(|line| line.split(r"\n"));
    lines.filter(|line| line.contains(char::is_alphanumeric)).map(|line| range_in(text, line))
}

fn continues(before: &str, line: &str) -> bool {
    let before = before.trim();
    match before.chars().next_back() {
        Some('.' | '!' | '?') => false,
        // A heading introduces its list, but an order is finished by it.
        Some(':') => request_start(before).is_some(),
        _ => {
            line.trim_start().starts_with(char::is_lowercase) || before.rsplit(' ').next().is_some_and(is_function_word)
        }
    }
}
