//! The ways that a text can be read: as it is, and through one or two encodings.
//!
//! No attempt is made to find where an encoded run starts. The whole text is decoded at every alignment, forwards and
//! backwards, and what comes out printable is kept. So separators and the seams between arguments do not matter.

use super::Evidence;
use crate::{
    decode::{Radix, unescape},
    letters::normalise,
    reveal::reveal,
    runs::runs,
};

const NESTING: usize = 2;
const SHORTEST_RUN: usize = 6;

pub fn each(text: &str, visit: &mut dyn FnMut(&[u8], Evidence)) {
    let normal = normalise(text);
    visit(normal.as_bytes(), Evidence::Plain);
    decodings(normal.as_bytes(), NESTING, visit);
    // Normalising drops whatever invisible characters spell.
    if normal.len() != text.len() {
        let passages: Vec<_> = reveal(text).into_iter().filter(|it| it.is_suspicious).map(|it| it.passage).collect();
        descend(passages.join("\n").as_bytes(), NESTING, visit);
    }
}

fn decodings(text: &[u8], nesting: usize, visit: &mut dyn FnMut(&[u8], Evidence)) {
    let backwards: Vec<u8> = text.iter().rev().copied().collect();
    let is_symbol = |byte: &u8| matches!(byte, b'+' | b'/' | b'-' | b'_');
    let mut printable = Vec::new();
    for text in [text, &backwards] {
        let plain = unescape(text);
        if plain.len() != text.len() {
            descend(&plain, nesting, visit);
        }
        for radix in [Radix::Hex, Radix::Base32, Radix::Base64] {
            keep_printable(radix, text, &mut printable);
        }
        // These are digits of base64, but also the likeliest separators.
        if text.iter().any(is_symbol) {
            let bare: Vec<u8> = text.iter().copied().filter(|byte| !is_symbol(byte)).collect();
            keep_printable(Radix::Base64, &bare, &mut printable);
        }
    }
    descend(&printable, nesting, visit);
}

fn descend(decoded: &[u8], nesting: usize, visit: &mut dyn FnMut(&[u8], Evidence)) {
    if decoded.len() >= SHORTEST_RUN {
        visit(decoded, Evidence::Encoded);
        if nesting > 1 {
            decodings(decoded, nesting - 1, visit);
        }
    }
}

/// Appends each printable run as a line.
fn keep_printable(radix: Radix, text: &[u8], printable: &mut Vec<u8>) {
    let digits = radix.digits(text);
    for skip in 0..radix.group().min(digits.len()) {
        let bytes = radix.bytes(&digits[skip..]);
        let is_printable = |byte: u8| (byte.wrapping_sub(b' ') < 95) | (byte == b'\n');
        for run in runs(&bytes, is_printable).filter(|run| run.len() >= SHORTEST_RUN) {
            printable.extend(&bytes[run]);
            printable.push(b'\n');
        }
    }
}
