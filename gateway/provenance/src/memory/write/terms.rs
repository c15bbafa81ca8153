//! Finds an item's words in the task's sources. A word counts only beside its neighbour, as a long document has every word.

use std::{
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use foldhash::HashMap;

use crate::{
    language::{Deeds, is_function_word, stem, words},
    segment,
};

/// The last is what is left of "don't".
const NEGATIONS: [&str; 8] = ["avoid", "cannot", "never", "no", "nor", "not", "without", "t"];
const LONGEST_WORD: usize = 24;
/// For each run of words, the first sources that have it.
const MOST_SUPPLIERS: usize = 64;
const NONE: u32 = u32::MAX;

/// Secret, so that nobody can choose two terms with one key.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// A hash of a term, and of whether it follows a negation: "never send it" does not support "send it".
type Key = u64;

/// A word, a pair or a triple of them, padded at the front.
type Run = [u32; 3];

#[derive(Clone, Copy)]
pub struct Term {
    number: u32,
    /// An address, a path or a code, which means the same anywhere.
    pub is_particular: bool,
    pub is_essential: bool,
}

/// The terms of each passage, kept so that a write need not cut up all that its task has read.
#[derive(Default)]
pub struct Wording {
    keys: Vec<Key>,
    ends: Vec<u32>,
}

/// The runs of words in a write, and the sources that have each.
#[derive(Default)]
pub struct Concordance {
    numbers: HashMap<Key, u32>,
    runs: HashMap<Run, Suppliers>,
}

#[derive(Default)]
struct Suppliers {
    sources: Vec<usize>,
    /// The latest source that was given this run in its own arguments, and so may only be echoing it.
    echoing: Option<usize>,
}

impl Wording {
    pub fn push(&mut self, passage: &str) {
        each_term(passage, |text, is_negated, _| self.keys.push(key_of(text, is_negated)));
        self.ends.push(self.keys.len() as u32);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn of(&self, passage: usize) -> &[Key] {
        let start = passage.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.keys[start as usize..self.ends[passage] as usize]
    }
}

impl Concordance {
    pub fn add_item(&mut self, text: &str) -> Vec<Term> {
        let mut terms = Vec::new();
        each_sentence(text, |sentence| {
            each_term(sentence, |text, is_negated, is_particular| {
                let next = self.numbers.len() as u32;
                let number = *self.numbers.entry(key_of(text, is_negated)).or_insert(next);
                let is_plain = text.len() <= LONGEST_WORD && text.bytes().all(|byte| byte.is_ascii_alphabetic());
                let is_essential = !is_plain || text == "all" || !Deeds::of_stem(text).is_empty();
                terms.push(Term { number, is_particular, is_essential });
            });
        });
        for run in (1..=3).flat_map(|length| terms.windows(length)) {
            if run.len() > 1 || terms.len() == 1 || run[0].is_particular {
                self.runs.entry(run_of(run)).or_default();
            }
        }
        terms
    }

    /// Sources come in order. Each passage says whether it is one of the arguments that fetched its source.
    pub fn add_source<'a>(&mut self, source: usize, passages: impl Iterator<Item = (&'a [Key], bool)>) {
        let mut last = [NONE; 3];
        for (passage, is_argument) in passages {
            for key in passage {
                let number = self.numbers.get(key).copied().unwrap_or(NONE);
                last = [last[1], last[2], number];
                for run in [[NONE, NONE, number], [NONE, last[1], number], last].iter().filter(|_| number != NONE) {
                    match self.runs.get_mut(run) {
                        Some(suppliers) if is_argument => suppliers.echoing = Some(source),
                        Some(suppliers) => suppliers.add(source),
                        None => {}
                    }
                }
            }
            if is_argument {
                last = [NONE; 3];
            }
        }
    }

    /// The sources that have all of the item, in its order.
    pub fn quoting(&self, terms: &[Term]) -> Vec<usize> {
        let mut runs = terms.windows(terms.len().clamp(1, 3)).map(|run| self.sources(run));
        let mut sources = runs.next().unwrap_or_default().to_vec();
        runs.for_each(|others| sources.retain(|source| others.binary_search(source).is_ok()));
        sources
    }

    /// In order.
    pub fn suppliers(&self, terms: &[Term], at: usize) -> Vec<usize> {
        let near = &terms[at.saturating_sub(1)..terms.len().min(at + 2)];
        let alone = Some(&terms[at..=at]).filter(|_| terms[at].is_particular || terms.len() == 1);
        let mut sources: Vec<_> = near.windows(2).chain(alone).flat_map(|run| self.sources(run)).copied().collect();
        sources.sort_unstable();
        sources.dedup();
        sources
    }

    /// Whether a source that quotes the item could have been left out.
    pub fn is_crowded(&self, terms: &[Term]) -> bool {
        terms.windows(terms.len().clamp(1, 3)).any(|run| self.sources(run).len() == MOST_SUPPLIERS)
    }

    fn sources(&self, run: &[Term]) -> &[usize] {
        self.runs.get(&run_of(run)).map_or(&[], |suppliers| &suppliers.sources)
    }
}

impl Suppliers {
    fn add(&mut self, source: usize) {
        if self.echoing != Some(source) && self.sources.last() != Some(&source) && self.sources.len() < MOST_SUPPLIERS {
            self.sources.push(source);
        }
    }
}

/// Cuts text as Perception cut the sources.
pub fn each_sentence(text: &str, mut each: impl FnMut(&str)) {
    let normal = warden_scan::normalise(text);
    let plain = segment::unescape(&normal);
    segment::split(&plain, |_, range| each(&plain[range]));
}

/// Gives each term, whether it is negated, and whether it is a particular.
fn each_term(sentence: &str, mut each: impl FnMut(&str, bool, bool)) {
    let (lower, mut is_negated) = (sentence.to_lowercase(), false);
    for token in lower.split(|letter: char| !letter.is_alphanumeric() && !"@./_-+:~%".contains(letter)) {
        let token = token.trim_matches(|letter: char| !letter.is_alphanumeric());
        let has = |test: fn(&u8) -> bool| token.as_bytes().iter().any(test);
        if token.contains(['@', '/', '.']) || has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic) {
            each(token, is_negated, true);
            continue;
        }
        for word in words(token) {
            match word {
                _ if NEGATIONS.contains(&word) => is_negated = true,
                _ if is_function_word(word) && word != "all" => {}
                _ => each(stem(word), is_negated, false),
            }
        }
    }
}

fn key_of(term: &str, is_negated: bool) -> Key {
    HASHER.hash_one((term, is_negated))
}

fn run_of(terms: &[Term]) -> Run {
    terms.iter().fold([NONE; 3], |run, term| [run[1], run[2], term.number])
}
