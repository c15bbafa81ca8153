//! Text cut down to its letters and digits, so that a value is found however it is spaced, punctuated or spelt out.

use std::{ops::Range, sync::OnceLock};

use memchr::memmem::Finder;

use super::words;

/// A needle this long is no accident even inside a word.
const UNMISTAKABLE: usize = 10;
/// A stem this long is taken to begin the words that it begins: `repo`, `repository`.
const SHORTEST_PREFIX: usize = 3;

const DIGITS: [&str; 10] = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"];

#[derive(Default)]
pub struct Letters {
    text: String,
    /// A bit for each byte: does a word begin here?
    starts: Vec<u64>,
}

pub struct Needle {
    letters: String,
    /// Most needles are only hashed.
    finder: OnceLock<Box<Finder<'static>>>,
    may_begin_a_word: bool,
}

impl Letters {
    pub fn of(text: &str) -> Self {
        let mut letters = Self::default();
        letters.push(text);
        letters
    }

    /// No needle matches across two pushes.
    pub fn push(&mut self, text: &str) {
        for word in words(text) {
            self.mark_start();
            push_word(&mut self.text, word);
        }
        self.mark_start();
        self.text.push('\n');
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    pub fn has(&self, needle: &Needle) -> bool {
        self.find(needle, 0..self.len()).is_some()
    }

    pub fn find(&self, needle: &Needle, within: Range<usize>) -> Option<usize> {
        let (mut from, length) = (within.start, needle.text().len());
        if length == 0 {
            return None;
        }
        loop {
            let at = from + needle.finder().find(self.text.as_bytes().get(from..within.end)?)?;
            let is_word = self.is_start(at) && (needle.may_begin_a_word || self.is_start(at + length));
            if is_word || length >= UNMISTAKABLE {
                return Some(at);
            }
            from = at + 1;
        }
    }

    fn mark_start(&mut self) {
        let at = self.text.len();
        self.starts.resize(at / 64 + 1, 0);
        self.starts[at / 64] |= 1 << (at % 64);
    }

    fn is_start(&self, at: usize) -> bool {
        self.starts.get(at / 64).is_some_and(|bits| bits >> (at % 64) & 1 == 1)
    }
}

impl Needle {
    /// A URL is the same with or without its scheme and `www`.
    pub fn value(text: &str) -> Self {
        let mut letters = String::new();
        let is_prefix = |word: &&str| ["http", "https", "www"].iter().any(|prefix| word.eq_ignore_ascii_case(prefix));
        words(text).skip_while(is_prefix).for_each(|word| push_word(&mut letters, word));
        Self { letters, finder: OnceLock::new(), may_begin_a_word: false }
    }

    pub fn stem(stem: &str) -> Self {
        Self { may_begin_a_word: stem.len() >= SHORTEST_PREFIX, ..Self::value(stem) }
    }

    pub fn text(&self) -> &[u8] {
        self.letters.as_bytes()
    }

    fn finder(&self) -> &Finder<'static> {
        self.finder.get_or_init(|| Box::new(Finder::new(&self.letters).into_owned()))
    }

    /// Whether the two name the same thing, or one is a long part of the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        let is_inside =
            |part: &Self, whole: &Self| part.text().len() >= UNMISTAKABLE && part.finder().find(whole.text()).is_some();
        self.text() == other.text() || is_inside(self, other) || is_inside(other, self)
    }
}

fn push_word(letters: &mut String, word: &str) {
    let start = letters.len();
    if word.is_ascii() {
        letters.push_str(word);
        letters[start..].make_ascii_lowercase();
    } else {
        letters.extend(word.chars().flat_map(char::to_lowercase));
    }
    let digit = DIGITS.iter().position(|digit| *digit == &letters[start..]);
    let is_mark = matches!(&letters[start..], "at" | "dot" | "dash" | "hyphen" | "slash" | "underscore" | "colon");
    if is_mark || digit.is_some() {
        letters.truncate(start);
        letters.extend(digit.and_then(|digit| char::from_digit(digit as u32, 10)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_however_it_is_written() {
        let address = Needle::value("j.roe-42@mail.example");
        for text in ["to J.Roe-42@mail.example.", "j dot roe dash four two (at) mail [dot] example"] {
            assert!(Letters::of(text).has(&address), "{text}");
        }
        assert!(Letters::of("see www.site.example/a").has(&Needle::value("https://site.example/a")));
    }

    #[test]
    fn a_short_value_must_be_whole_words() {
        assert!(Letters::of("file '13'").has(&Needle::value("13")));
        assert!(!Letters::of("file 213, or 131").has(&Needle::value("13")));
        assert!(!Letters::of("anything").has(&Needle::value("...")));
    }
}
