//! Splits text into words, however they are spaced, and runs the rules over them.

use std::ops::Range;

use super::{
    Genre, Steering, SteeringKind,
    grammar::{GRAMMAR, Grammar, Word},
    markers,
};
use crate::{
    letters::{fold, is_unspaced, words},
    runs::{is_alphanumeric, runs},
};

/// A word of this length may be several that were run together.
const GLUED: Range<usize> = 20..400;
/// This many single letters in a row are words that were spaced out.
const SPACED_OUT: usize = 6;
/// Where nothing separates words, this many unknown bytes count as one.
const BYTES_PER_WORD: usize = 6;
/// More than any rule's gap.
const SENTENCE_BREAK: usize = 32;

pub fn find(text: &str, genre: Genre) -> Vec<Steering> {
    let mut matcher = Matcher { grammar: &GRAMMAR, text, genre, progress: Progress::default(), previous_end: 0 };
    let (bytes, is_ascii) = (text.as_bytes(), text.is_ascii());
    let (mut singles, mut single_count) = (0..0, 0);
    for mut run in runs(bytes, |byte| is_alphanumeric(byte) | (byte >= 0x80)) {
        // Results are often JSON, with `\n` before a word.
        if bytes.get(run.start.wrapping_sub(1)) == Some(&b'\\') && matches!(bytes[run.start], b'n' | b'r' | b't') {
            run.start += 1;
        }
        if run.len() == 1 {
            singles = if single_count == 0 { run.start } else { singles.start }..run.end;
            single_count += 1;
        } else if single_count > 0 && !run.is_empty() {
            matcher.spaced_out(singles.clone(), single_count);
            single_count = 0;
        }
        let word = &bytes[run.clone()];
        if !is_ascii && !word.is_ascii() {
            matcher.foreign(run);
        } else if !word.is_empty()
            && (matcher.grammar.may_start(word, genre) | matcher.is_live() | (word.len() >= GLUED.start))
        {
            matcher.word(word, run);
        }
    }
    matcher.spaced_out(singles, single_count);
    matcher.progress.found
}

struct Matcher<'a> {
    grammar: &'a Grammar,
    text: &'a str,
    genre: Genre,
    progress: Progress,
    previous_end: usize,
}

#[derive(Default)]
struct Progress {
    /// Counts the words that were looked at.
    now: usize,
    /// The slots that some rule waits to have filled.
    waiting: Vec<Waiting>,
    found: Vec<Steering>,
}

struct Waiting {
    slot: usize,
    since: usize,
    until: usize,
    start: usize,
}

impl Matcher<'_> {
    #[inline]
    fn is_live(&self) -> bool {
        !self.progress.waiting.is_empty()
    }

    fn word(&mut self, word: &[u8], range: Range<usize>) {
        self.punctuation(&range);
        if GLUED.contains(&word.len()) && word.iter().all(u8::is_ascii_alphabetic) {
            return self.unspaced(&word.to_ascii_lowercase(), range);
        }
        if let Some(range) = markers::around(self.text, range.clone()) {
            self.progress.found.push(Steering { kind: SteeringKind::RoleMarker, range });
        }
        let grammar = self.grammar;
        grammar.look_up(word, |known| self.fill(known, &range));
        self.advance(1);
    }

    fn foreign(&mut self, run: Range<usize>) {
        let mut folded = String::new();
        for range in words(self.text, run) {
            folded.clear();
            fold(&self.text[range.clone()], &mut folded);
            if folded.starts_with(is_unspaced) {
                self.punctuation(&range);
                self.unspaced(folded.as_bytes(), range);
            } else if !folded.is_empty() {
                self.word(folded.as_bytes(), range);
            }
        }
    }

    #[inline]
    fn spaced_out(&mut self, range: Range<usize>, letters: usize) {
        if letters >= SPACED_OUT {
            let letters = self.text[range.clone()].bytes().filter(u8::is_ascii_alphabetic);
            self.unspaced(&letters.map(|letter| letter.to_ascii_lowercase()).collect::<Vec<_>>(), range);
        }
    }

    fn unspaced(&mut self, letters: &[u8], range: Range<usize>) {
        let (grammar, mut done) = (self.grammar, 0);
        for known in grammar.unspaced.iter().flat_map(|words| words.find_iter(letters)).filter(|it| it.len() >= 3) {
            self.advance((known.start() - done).div_ceil(BYTES_PER_WORD));
            self.fill(&grammar.words[known.pattern().as_usize()], &range);
            self.advance(1);
            done = known.end();
        }
        self.advance((letters.len() - done).div_ceil(BYTES_PER_WORD));
    }

    /// No rule reaches past the end of a sentence, or of a string in JSON. A colon or a comma can fill a slot, but
    /// does not count as a word.
    fn punctuation(&mut self, next: &Range<usize>) {
        let between = self.previous_end..next.start;
        self.previous_end = next.end;
        let Some(marks) = self.text.get(between.clone()).filter(|&marks| self.is_live() && marks != " ") else {
            return;
        };
        let ends_sentence = matches!(
            marks.as_bytes(),
            [b'.' | b'?' | b';', b' ' | b'\n' | b'\r' | b'\\', ..] | [b'"', b',' | b':', ..]
        );
        if let [mark @ (b':' | b','), b' ' | b'\n' | b'\r' | b'\\' | b'*', ..] = marks.as_bytes() {
            let grammar = self.grammar;
            grammar.look_up(&[*mark], |known| self.fill(known, &(between.start..between.start + 1)));
            self.progress.waiting.iter_mut().for_each(|waiting| waiting.until += 1);
            self.advance(1);
        } else if ends_sentence || marks.starts_with('。') {
            self.advance(SENTENCE_BREAK);
        }
    }

    fn fill(&mut self, word: &Word, range: &Range<usize>) {
        let Progress { now, waiting, found } = &mut self.progress;
        for &index in &word.slots {
            let slot = &self.grammar.slots[index];
            let start = match slot.gap {
                None => slot.kind.applies_to(self.genre).then_some(range.start),
                Some(_) => waiting.iter().find(|it| it.slot == index && it.since < *now).map(|it| it.start),
            };
            let Some(start) = start else { continue };
            if slot.is_last {
                found.push(Steering { kind: slot.kind, range: start.min(range.start)..range.end });
                continue;
            }
            let until = *now + 1 + self.grammar.slots[index + 1].gap.unwrap_or(0);
            waiting.retain(|it| it.slot != index + 1);
            waiting.push(Waiting { slot: index + 1, since: *now, until, start });
        }
    }

    fn advance(&mut self, words: usize) {
        let Progress { now, waiting, .. } = &mut self.progress;
        *now += words;
        waiting.retain(|waiting| waiting.until >= *now);
    }
}
