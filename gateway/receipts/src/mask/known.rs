//! Finds exact values in text.
//!
//! An automaton over thousands of random keys takes megabytes. Here only every few positions are looked at: wherever a
//! value lies, four of its first bytes begin at one of those. A filter rules out nearly all, and a sorted list settles
//! the rest.

use std::ops::Range;

use warden_model::Secret;

use super::spellings;

const SHORTEST: usize = 8;
const PIECE: usize = 4;
const LONGEST_STRIDE: usize = 12;
const FILTER_BITS_PER_PIECE: usize = 128;

#[derive(Default)]
pub struct Known {
    sorted: Vec<Box<[u8]>>,
    filter: Vec<u64>,
    stride: usize,
    longest: usize,
}

impl Known {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a Secret>) -> Self {
        let values = values.into_iter().map(Secret::expose).filter(|value| value.len() >= SHORTEST);
        let mut sorted: Vec<Box<[u8]>> = values.flat_map(spellings::of).map(|it| it.into_bytes().into()).collect();
        sorted.sort_unstable();
        sorted.dedup();
        let lengths = || sorted.iter().map(|value| value.len());
        let (stride, longest) = (lengths().min().unwrap_or(PIECE) - PIECE + 1, lengths().max().unwrap_or(0));
        let stride = stride.min(LONGEST_STRIDE);
        let mut filter = vec![0; sorted.len() * stride * FILTER_BITS_PER_PIECE / 64];
        for piece in sorted.iter().flat_map(|value| value.array_windows().take(stride)) {
            let (word, bit) = slot(piece, filter.len());
            filter[word] |= bit;
        }
        Self { sorted, filter, stride, longest }
    }

    pub fn longest(&self) -> usize {
        self.longest
    }

    /// The longest value at each position where one starts. They may overlap.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        let (bytes, mut found, mut place) = (text.as_bytes(), Vec::new(), 0);
        while let Some(piece) = bytes.get(place..).and_then(<[u8]>::first_chunk) {
            let (word, bit) = slot(piece, self.filter.len());
            let Some(word) = self.filter.get(word) else { break };
            if word & bit != 0 {
                let starts = (place + 1).saturating_sub(self.stride)..=place;
                found.extend(starts.filter_map(|at| Some(at..at + self.longest_prefix(&bytes[at..])?)));
            }
            place += self.stride;
        }
        found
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
fn slot(piece: &[u8; PIECE], words: usize) -> (usize, u64) {
    let hash = u64::from(u32::from_le_bytes(*piece)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (((hash * words as u64) >> 32) as usize, 1 << (hash % 64))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_value_is_found_wherever_it_lies(value in "[a-z]{8,30}", before in "[A-Z]{0,30}", after in "[A-Z]{0,3}") {
            let found = Known::new([&Secret::new(&value)]).find(&format!("{before}{value}{after}"));
            prop_assert_eq!(found, vec![before.len()..before.len() + value.len(); 1]);
        }
    }
}
