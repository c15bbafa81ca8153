//! The stretches of a value that are hashed, and the stretches of a text that are compared with them.

use std::{hash::Hasher, iter};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::{
    decode::unescape,
    letters::normalise,
    sensitive::{SensitiveKind, jumps},
};

const SHORTEST: usize = 6;
/// A secret this long does not turn up inside other words by chance.
const SHORTEST_ANYWHERE: usize = 9;
const FRAGMENT: usize = 12;
const LONGEST_WHOLE: usize = 63;
/// Decoding from the wrong place can leave this many stray letters at either end of a line.
const STRAY: usize = 4;
/// It can leave more, so in a short decoded text a word may start anywhere.
const SHORT_TEXT: usize = 1024;

/// A keyed hash in the high 56 bits, then whether it matches inside words, then its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Print(u64);

impl Print {
    /// A stretch and its reverse have the same print.
    fn new(forwards: &[u8], backwards: &[u8], anywhere: bool, hasher: &SipHasher13) -> Self {
        let is_forwards = forwards.iter().le(backwards);
        let hash = hasher.hash(if is_forwards { forwards } else { backwards });
        Self(hash << 8 | u64::from(anywhere) << 6 | forwards.len() as u64)
    }

    pub fn hash(self) -> u64 {
        self.0
    }

    pub fn matches_anywhere(self) -> bool {
        self.0 & 64 != 0
    }

    pub fn length(self) -> u64 {
        self.0 & 63
    }
}

/// Prints are keyed hashes already.
#[derive(Default)]
pub struct Prehashed(u64);

impl Hasher for Prehashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 =
            bytes.first_chunk().map_or(0, |print| u64::from_ne_bytes(*print) >> 8).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub fn of(value: &str, kind: SensitiveKind, most_fragments: usize, hasher: &SipHasher13) -> Vec<Print> {
    // A value that was read in JSON or in a URL can leave without its escapes.
    let value = normalise(value);
    let plain = unescape(value.as_bytes());
    let mut prints = of_spelling(&plain, kind, most_fragments, hasher);
    if plain != value.as_bytes() && kind != SensitiveKind::PrivateKey {
        prints.extend(of_spelling(value.as_bytes(), kind, most_fragments, hasher));
    }
    prints
}

fn of_spelling(value: &[u8], kind: SensitiveKind, most_fragments: usize, hasher: &SipHasher13) -> Vec<Print> {
    let print = |letters: &[u8], anywhere| {
        let forwards = letters.to_ascii_lowercase();
        Print::new(&forwards, &forwards.iter().rev().copied().collect::<Vec<_>>(), anywhere, hasher)
    };
    let letters = |text: &[u8]| text.iter().copied().filter(u8::is_ascii_alphanumeric).collect::<Vec<_>>();
    let (whole, is_grave) = (letters(value), kind.is_guarded());
    let mut prints = Vec::new();
    if (SHORTEST..=LONGEST_WHOLE).contains(&whole.len()) {
        let anywhere = kind.is_secret() && (SHORTEST_ANYWHERE..=FRAGMENT).contains(&whole.len());
        prints.push(print(&whole, anywhere));
    }
    if is_grave || kind == SensitiveKind::LinkToken {
        let own = letters(without_public_part(value, kind));
        let is_random = kind != SensitiveKind::Password || jumps(&own) * 4 >= own.len();
        let is_telling = |stretch: &&[u8]| {
            let is_varied = stretch.array_windows().filter(|[a, b]| a != b).count() >= FRAGMENT / 2;
            is_varied && (is_random || jumps(stretch) >= 3)
        };
        let stretches: Vec<_> = own.windows(FRAGMENT).filter(is_telling).collect();
        let stride = stretches.len().div_ceil(most_fragments).max(1);
        prints.extend(stretches.iter().step_by(stride).map(|stretch| print(stretch, true)));
    }
    if kind.is_secret() && prints.len() == 1 && (FRAGMENT + 1..=LONGEST_WHOLE).contains(&whole.len()) {
        prints = vec![print(&whole, true)];
    }
    if prints.is_empty() && whole.len() > LONGEST_WHOLE {
        prints.push(print(&whole[..2 * FRAGMENT], true));
    }
    prints
}

/// Without what other values of its sort share: a vendor's prefix, a JWT's header and claims, a key's preamble.
fn without_public_part(value: &[u8], kind: SensitiveKind) -> &[u8] {
    let is_signature = |part: &&[u8]| value.starts_with(b"eyJ") && (2 * FRAGMENT..value.len()).contains(&part.len());
    if let Some(signature) = value.rsplit(|&byte| byte == b'.').next().filter(is_signature) {
        return signature;
    }
    if kind == SensitiveKind::PrivateKey || value.starts_with(b"eyJ") || value.starts_with(b"pypi-") {
        return &value[(value.len() / 3 + 2).min(96).min(value.len())..];
    }
    let mut rest = value;
    while let Some(end) = rest.iter().take(16).position(|byte| matches!(byte, b'_' | b'-' | b'.' | b' ' | b'='))
        && kind.is_secret()
        && jumps(&rest[..end]) <= 1
        && rest.len() - end > 16
    {
        rest = &rest[end + 1..];
    }
    rest
}

/// A text's letters and digits in lower case, and where its words began and ended.
pub struct Letters {
    forwards: Vec<u8>,
    /// One more than there are letters.
    is_edge: Vec<bool>,
}

impl Letters {
    pub fn new(text: &[u8], is_decoded: bool) -> Self {
        let most_stray = if !is_decoded {
            0
        } else if text.len() <= SHORT_TEXT {
            SHORT_TEXT
        } else {
            STRAY
        };
        let (mut forwards, mut is_edge, mut kept) = (vec![0; text.len()], vec![false; text.len() + 1], 0);
        for line in text.split(|&byte| byte == b'\n') {
            let start = kept;
            for byte in line {
                let is_letter = crate::runs::is_alphanumeric(*byte);
                forwards[kept] = byte | 0x20;
                is_edge[kept] |= !is_letter;
                kept += usize::from(is_letter);
            }
            let stray = most_stray.min(kept - start);
            is_edge[start..=start + stray].fill(true);
            is_edge[kept - stray..=kept].fill(true);
        }
        forwards.truncate(kept);
        is_edge.truncate(kept + 1);
        Self { forwards, is_edge }
    }

    /// The print of every stretch that has one of the `lengths`.
    pub fn windows(&self, lengths: [u64; 2], hasher: &SipHasher13, mut each: impl FnMut(u64)) {
        let (backwards, total): (Vec<u8>, _) = (self.forwards.iter().rev().copied().collect(), self.forwards.len());
        // A bit for each edge, by its distance from the start.
        let mut edges = 1_u64;
        for start in (0..total).rev() {
            edges = edges << 1 | u64::from(self.is_edge[start]);
            let whole_words = if self.is_edge[start] { lengths[0] & edges } else { 0 };
            for (lengths, anywhere) in [(whole_words, false), (lengths[1], true)] {
                for end in bits(lengths).map(|length| start + length).take_while(|&end| end <= total) {
                    each(
                        Print::new(
                            &self.forwards[start..end],
                            &backwards[total - end..total - start],
                            anywhere,
                            hasher,
                        )
                        .0,
                    );
                }
            }
        }
    }
}

fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}
