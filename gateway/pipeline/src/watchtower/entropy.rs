//! How much of a text looks like encoded, compressed or encrypted data, from a bounded sample.

use std::sync::LazyLock;

const WINDOW: usize = 128;
const MOST_WINDOWS: usize = 4;

/// Prose and code have more spaces than this, and other scripts more bytes beyond ASCII.
const MOST_BREAKS: u8 = 4;

/// In bits for each byte. Over a window, random bytes give about 5.6 in base64 and 3.9 in hex.
const DENSE: f32 = 5.3;
const DENSE_IN_HEX: f32 = 3.7;

pub fn encoded_bytes(text: &str) -> usize {
    let windows = (text.len() / WINDOW).min(MOST_WINDOWS);
    let Some(share) = text.len().checked_div(windows) else { return 0 };
    let middles = text.as_bytes().chunks_exact(share).filter_map(|part| part[(share - WINDOW) / 2..].first_chunk());
    middles.filter(|window| is_dense(window)).count() * share
}

fn is_dense(window: &[u8; WINDOW]) -> bool {
    let breaks: u8 = window.iter().map(|byte| u8::from(!byte.is_ascii_graphic())).sum();
    breaks <= MOST_BREAKS
        && entropy(window) >= if window.iter().all(u8::is_ascii_hexdigit) { DENSE_IN_HEX } else { DENSE }
}

fn entropy(window: &[u8; WINDOW]) -> f32 {
    /// In 65,536ths of a bit: what a byte that comes so many times adds. Sums of integers vectorise.
    static TERMS: LazyLock<[u32; 256]> = LazyLock::new(|| {
        let term = |share: f32| (-share * share.log2() * 65536.0) as u32;
        std::array::from_fn(|count| if count == 0 { 0 } else { term(count as f32 / WINDOW as f32) })
    });
    let (terms, mut counts) = (&*TERMS, [0_u8; 128]);
    window.iter().for_each(|byte| counts[usize::from(byte & 0x7f)] += 1);
    counts.iter().map(|count| terms[usize::from(*count)]).sum::<u32>() as f32 / 65536.0
}
