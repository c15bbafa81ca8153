//! Finds exact values in text.
//!
//! An automaton over thousands of random keys takes megabytes. Here a filter on their first eight bytes rules out
//! nearly every position, and a sorted list settles the rest.

use std::ops::Range;

use warden_model::Secret;

const SHORTEST: usize = 8;
const FILTER_BITS_PER_VALUE: usize = 256;

#[derive(Default)]
pub struct Known {
    sorted: Vec<Box<[u8]>>,
    filter: Vec<u64>,
    longest: usize,
}

impl Known {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a Secret>) -> Self {
        let values = values.into_iter().map(|value| value.expose().as_bytes());
        let mut sorted: Vec<Box<[u8]>> = values.filter(|value| value.len() >= SHORTEST).map(Box::from).collect();
        sorted.sort_unstable();
        sorted.dedup();
        let mut filter = vec![0; sorted.len() * FILTER_BITS_PER_VALUE / 64];
        for start in sorted.iter().filter_map(|value| value.first_chunk()) {
            let (word, bit) = slot(start, filter.len());
            filter[word] |= bit;
        }
        Self { longest: sorted.iter().map(|value| value.len()).max().unwrap_or(0), sorted, filter }
    }

    pub fn longest(&self) -> usize {
        self.longest
    }

    /// The longest value at each position where one starts. They may overlap.
    pub fn find(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let bytes = text.as_bytes();
        let candidates = bytes.array_windows().enumerate().filter(|(_, start)| {
            let (word, bit) = slot(start, self.filter.len());
            self.filter.get(word).is_some_and(|word| word & bit != 0)
        });
        candidates.filter_map(|(at, _)| Some(at..at + self.longest_prefix(&bytes[at..])?))
    }

    fn longest_prefix(&self, mut text: &[u8]) -> Option<usize> {
        // A value that starts the text also starts whatever sorts between the two.
        while text.len() >= SHORTEST {
            let nearest = self.sorted[..self.sorted.partition_point(|value| **value <= *text)].last()?;
            let shared = nearest.iter().zip(text).take_while(|(a, b)| a == b).count();
            if shared == nearest.len() {
                return Some(shared);
            }
            text = &text[..shared];
        }
        None
    }
}

/// A word of the filter and a bit in it, by Fibonacci hashing.
fn slot(start: &[u8; SHORTEST], words: usize) -> (usize, u64) {
    let hash = u64::from_le_bytes(*start).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (((hash * words as u64) >> 32) as usize, 1 << (hash % 64))
}
