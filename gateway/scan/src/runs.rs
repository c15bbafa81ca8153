//! Finds runs of a class of bytes, 64 bytes at a time.

use std::{array, iter, ops::Range};

const BLOCK: usize = 64;

/// The longest runs of bytes in `class`. It should be free of branches and tables, so that it is vectorised, and must
/// not hold NUL.
#[inline]
pub fn runs(bytes: &[u8], class: impl Fn(u8) -> bool + Clone) -> impl Iterator<Item = Range<usize>> + Clone {
    let (mut next, mut edges, mut carry) = (0, 0_u64, 0);
    let mut edge = move || {
        while edges == 0 {
            // Only a run that is still open needs a block past the end.
            let inside = members(bytes.get(next..).filter(|rest| !rest.is_empty() || carry != 0)?, &class);
            (edges, carry, next) = (inside ^ (inside << 1 | carry), inside >> 63, next + BLOCK);
        }
        let at = next - BLOCK + edges.trailing_zeros() as usize;
        edges &= edges - 1;
        Some(at)
    };
    iter::from_fn(move || {
        let mut run = [0; 2];
        for end in &mut run {
            *end = edge()?;
        }
        Some(run[0]..run[1])
    })
}

/// The runs of at least `SHORTEST` bytes, which is well under a block. Shorter ones cost nothing.
#[inline]
pub fn long_runs<const SHORTEST: usize>(
    bytes: &[u8],
    class: impl Fn(u8) -> bool,
) -> impl Iterator<Item = Range<usize>> {
    let mut from = 0;
    iter::from_fn(move || {
        loop {
            let inside = members(bytes.get(from..)?, &class);
            let starts = (1..SHORTEST).fold(inside, |starts, shift| starts & inside >> shift);
            if starts != 0 {
                let start = from + starts.trailing_zeros() as usize;
                from = start + runs(&bytes[start..], &class).next()?.end;
                return Some(start..from);
            }
            from += BLOCK - SHORTEST + 1;
        }
    })
}

/// Where `N` bytes in a row are in `class`, which is as for [`runs`]. Past the end there are NULs.
#[inline]
pub fn places<const N: usize>(bytes: &[u8], class: impl Fn([u8; N]) -> bool) -> impl Iterator<Item = usize> {
    let (mut next, mut found) = (0, 0_u64);
    iter::from_fn(move || {
        while found == 0 {
            let block: [u8; BLOCK + 8] = padded(bytes.get(next..).filter(|rest| !rest.is_empty())?);
            let mut flags = [0; BLOCK];
            for (at, flag) in flags.iter_mut().enumerate() {
                *flag = u8::from(class(array::from_fn(|offset| block[at + offset])));
            }
            (found, next) = (gathered(&flags), next + BLOCK);
        }
        let at = next - BLOCK + found.trailing_zeros() as usize;
        found &= found - 1;
        Some(at)
    })
}

/// Whether any byte is in `class`. Having no early exit lets the compiler vectorise it.
#[inline]
pub fn has_any(bytes: &[u8], class: impl Fn(u8) -> bool) -> bool {
    bytes.chunks(4 * BLOCK).any(|chunk| chunk.iter().fold(false, |found, byte| found | class(*byte)))
}

/// One bit for each byte of the first block.
#[inline]
fn members(bytes: &[u8], class: impl Fn(u8) -> bool) -> u64 {
    let mut flags: [u8; BLOCK] = padded(bytes);
    for flag in &mut flags {
        *flag = u8::from(class(*flag));
    }
    gathered(&flags)
}

#[inline]
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; N];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    })
}

#[inline]
fn gathered(flags: &[u8; BLOCK]) -> u64 {
    // The product gathers the low bit of each of eight bytes in its top byte.
    let gather = |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |bits, flags| bits << 8 | gather(flags))
}

#[inline]
pub fn is_alphanumeric(byte: u8) -> bool {
    ((byte | 0x20).wrapping_sub(b'a') < 26) | (byte.wrapping_sub(b'0') < 10)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn runs_are_what_splitting_gives(text in "(a{0,9} {1,9}|a{60,70}){0,24}a?") {
            let pieces = |shortest| text.split(' ').filter(|piece| piece.len() >= shortest).collect::<Vec<_>>();
            let (all, long) = (runs(text.as_bytes(), is_alphanumeric), long_runs::<6>(text.as_bytes(), is_alphanumeric));
            prop_assert_eq!(all.map(|run| &text[run]).collect::<Vec<_>>(), pieces(1));
            prop_assert_eq!(long.map(|run| &text[run]).collect::<Vec<_>>(), pieces(6));
            let pairs: Vec<_> = places(text.as_bytes(), |pair| pair == *b"a ").collect();
            prop_assert_eq!(pairs, text.match_indices("a ").map(|(at, _)| at).collect::<Vec<_>>());
        }
    }
}
