//! A fixed set of words, which is quick to say that a word is not one of them.

use foldhash::HashSet;

/// In bytes, of any word in a lexicon.
const LONGEST: usize = 16;

pub struct Lexicon {
    filter: [u64; 256],
    words: HashSet<&'static [u8]>,
}

impl Lexicon {
    /// The lists have spaces between their words.
    pub fn of(lists: impl IntoIterator<Item = &'static str>) -> Self {
        let words: HashSet<_> = lists.into_iter().flat_map(str::split_whitespace).map(str::as_bytes).collect();
        let mut filter = [0; 256];
        words.iter().map(|word| slot(word)).for_each(|(at, bit)| filter[at] |= bit);
        Self { filter, words }
    }

    #[inline]
    pub fn has(&self, word: impl AsRef<[u8]>) -> bool {
        let (at, bit) = slot(word.as_ref());
        self.filter[at] & bit != 0 && self.words.contains(word.as_ref())
    }

    /// Whether it has the word in lower case.
    #[inline]
    pub fn has_any_case(&self, word: &str) -> bool {
        if !word.is_ascii() {
            return self.has(word.to_lowercase());
        }
        let (at, bit) = slot(word.as_bytes());
        let mut lower = [0; LONGEST];
        let Some(lower) = lower.get_mut(..word.len()).filter(|_| self.filter[at] & bit != 0) else { return false };
        lower.iter_mut().zip(word.bytes()).for_each(|(lower, letter)| *lower = letter.to_ascii_lowercase());
        self.words.contains(&*lower)
    }
}

/// The same for either case of an ASCII word.
#[inline]
fn slot(word: &[u8]) -> (usize, u64) {
    let letter = |at: usize| word.get(at).map_or(0, |letter| letter | 0x20);
    let key = [letter(0), letter(word.len() / 2), letter(word.len().wrapping_sub(1)), word.len() as u8];
    let hash = u32::from_le_bytes(key).wrapping_mul(0x9e37_79b1);
    ((hash >> 24) as usize, 1 << (hash >> 18 & 63))
}
