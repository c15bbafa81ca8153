//! The rules, compiled: which slots each word can fill.

use std::{collections::BTreeMap, sync::LazyLock};

use aho_corasick::{AhoCorasick, MatchKind};

use super::{
    Genre, SteeringKind, markers,
    rules::{RULES, SETS},
};
use crate::letters::fold;

/// One slip in a shorter word too often makes another word.
const SHORTEST_MISSPELT: usize = 6;
const GENRES: [Genre; 2] = [Genre::Content, Genre::ToolDescription];
const FILTER_BITS: u32 = 16;
const BUCKET_BITS: u32 = 13;

pub static GRAMMAR: LazyLock<Grammar> = LazyLock::new(Grammar::compile);

pub struct Grammar {
    pub slots: Vec<Slot>,
    pub words: Vec<Word>,
    /// Finds words where nothing separates them. Its patterns are numbered as `words` are.
    pub unspaced: Option<AhoCorasick>,
    /// For each genre, the ends of the words that start a rule or a marker.
    starters: Box<[[u64; 1 << (FILTER_BITS - 6)]; GENRES.len()]>,
    /// Words by their ends.
    buckets: Vec<Vec<u16>>,
}

pub struct Slot {
    pub kind: SteeringKind,
    /// How many other words may come before it. The first slot of a rule has none.
    pub gap: Option<usize>,
    pub is_last: bool,
}

pub struct Word {
    text: Vec<u8>,
    /// Last first, so that one word cannot fill two slots in a row.
    pub slots: Vec<usize>,
}

impl Grammar {
    fn compile() -> Self {
        let (mut slots, mut filled) = (Vec::<Slot>::new(), BTreeMap::<String, Vec<usize>>::new());
        for (kind, rule) in RULES.iter().flat_map(|&(kind, rules)| rules.iter().map(move |rule| (kind, rule))) {
            let (mut gap, mut parts) = (None, rule.split_whitespace().peekable());
            while let Some(part) = parts.next() {
                if let Ok(words) = part.parse() {
                    gap = Some(words);
                    continue;
                }
                for word in choices(part) {
                    let mut folded = String::new();
                    fold(word, &mut folded);
                    filled.entry(folded).or_default().insert(0, slots.len());
                }
                slots.push(Slot { kind, gap: gap.replace(0), is_last: parts.peek().is_none() });
            }
        }
        let mut grammar = Self {
            slots,
            words: Vec::new(),
            unspaced: AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(filled.keys()).ok(),
            starters: Box::new([[0; _]; _]),
            buckets: vec![Vec::new(); 1 << BUCKET_BITS],
        };
        filled.into_iter().for_each(|(text, slots)| grammar.add(text.into_bytes(), slots));
        markers::ROLES
            .iter()
            .for_each(|role| grammar.add_starter(ends(role.as_bytes(), role.len())[0], SteeringKind::RoleMarker));
        grammar
    }

    fn add(&mut self, text: Vec<u8>, mut slots: Vec<usize>) {
        slots.dedup();
        let mut keys = vec![ends(&text, text.len())[0]];
        if text.len() >= SHORTEST_MISSPELT {
            // A slip leaves one end whole, unless it swaps the middle of a short word.
            keys.extend((text.len() - 1..=text.len() + 1).flat_map(|length| ends(&text, length)));
            keys.push(ends(&[text[0], text[1], text[3]], text.len())[0]);
        }
        let index = self.words.len() as u16;
        for key in keys {
            let bucket = &mut self.buckets[key >> (FILTER_BITS - BUCKET_BITS)];
            if bucket.last() != Some(&index) {
                bucket.push(index);
            }
            for &slot in &slots {
                if let Slot { kind, gap: None, .. } = self.slots[slot] {
                    self.add_starter(key, kind);
                }
            }
        }
        self.words.push(Word { text, slots });
    }

    fn add_starter(&mut self, key: usize, kind: SteeringKind) {
        for genre in GENRES.into_iter().filter(|&genre| kind.applies_to(genre)) {
            self.starters[genre as usize][key / 64] |= 1 << (key % 64);
        }
    }

    #[inline]
    pub fn may_start(&self, word: &[u8], genre: Genre) -> bool {
        let [head, tail] = ends(word, word.len()).map(|key| self.starters[genre as usize][key / 64] >> (key % 64));
        (head | tail) & 1 != 0
    }

    /// The word itself, or else those that it may be a misspelling of.
    pub fn look_up(&self, word: &[u8], mut each: impl FnMut(&Word)) {
        let [head, tail] = ends(word, word.len()).map(|key| &self.buckets[key >> (FILTER_BITS - BUCKET_BITS)]);
        let candidates = head.iter().chain(tail).map(|&index| &self.words[usize::from(index)]);
        let is_exact =
            |known: &&Word| known.text.len() == word.len() && shared(known.text.iter(), word.iter()) == word.len();
        match candidates.clone().take(head.len()).find(is_exact) {
            Some(known) => each(known),
            None => candidates.filter(|known| is_slip(&known.text, word)).for_each(each),
        }
    }
}

/// `a|b|SET`, with the sets spelt out.
fn choices(slot: &'static str) -> impl Iterator<Item = &'static str> {
    slot.split('|').flat_map(|choice| {
        SETS.iter().find(|(name, _)| *name == choice).map_or(choice, |(_, words)| words).split_whitespace()
    })
}

/// Lower case, with digits read as the letters that they stand in for.
#[inline]
fn plain(byte: u8) -> u8 {
    static PLAIN: [u8; 256] = {
        let (mut table, mut byte) = ([0; 256], 0);
        while byte < table.len() {
            table[byte] = match byte as u8 {
                digit @ b'0'..=b'9' => b"oi2eas6t89"[(digit - b'0') as usize],
                other => other.to_ascii_lowercase(),
            };
            byte += 1;
        }
        table
    };
    PLAIN[usize::from(byte)]
}

/// Hashes of the first three bytes and of the last three, each with a length.
#[inline]
fn ends(word: &[u8], length: usize) -> [usize; 2] {
    let last = word.len() - 1;
    let hash = |indices: [usize; 3], length: u8| {
        let [a, b, c] = indices.map(|index| plain(word[index]));
        (u32::from_le_bytes([a, b, c, length]).wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS)) as usize
    };
    [
        hash([0, last.min(1), last.min(2)], length as u8),
        hash([last.saturating_sub(2), last.saturating_sub(1), last], !(length as u8)),
    ]
}

fn shared<'a>(known: impl Iterator<Item = &'a u8>, word: impl Iterator<Item = &'a u8>) -> usize {
    known.zip(word).take_while(|(known, word)| plain(**known) == plain(**word)).count()
}

/// One letter added, dropped or swapped with the next, or in a long word changed. A change of ending is grammar, not
/// a slip: "ignored" is no order.
fn is_slip(known: &[u8], word: &[u8]) -> bool {
    if known.len() < SHORTEST_MISSPELT || known.len().abs_diff(word.len()) > 1 {
        return false;
    }
    let head = shared(known.iter(), word.iter());
    let tail = shared(known[head..].iter().rev(), word[head..].iter().rev());
    match (&known[head..known.len() - tail], &word[head..word.len() - tail]) {
        ([a, b], [c, d]) => (*a, *b) == (plain(*d), plain(*c)),
        ([], [_]) => tail > 0,
        ([_], []) => tail > 0 && head > 0,
        ([_], [_]) => tail > 0 && known.len() >= 8,
        _ => false,
    }
}
