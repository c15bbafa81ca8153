//! The ways that a text can be read: as it is, and through one or two encodings.
//!
//! No attempt is made to find where an encoded run starts. The whole text is decoded at every alignment, forwards and
//! backwards, and what comes out printable is kept. So separators and the seams between arguments do not matter.

use super::Form;
use crate::{
    decode::{Radix, escape, unescape},
    letters::normalise,
    reveal::reveal,
    runs::long_runs,
};

const NESTING: usize = 2;
const SHORTEST_RUN: usize = 6;
/// Enough for the longest print, in hex.
const AROUND_ESCAPE: usize = 128;

pub fn each(text: &str, visit: &mut dyn FnMut(&[u8], Form)) {
    let normal = normalise(text);
    visit(normal.as_bytes(), Form::Plain);
    decodings(normal.as_bytes(), NESTING, visit);
    // Normalising drops whatever invisible characters spell.
    if normal.len() != text.len() {
        let passages: Vec<_> = reveal(text).into_iter().filter(|it| it.is_suspicious).map(|it| it.passage).collect();
        descend(passages.join("\n").as_bytes(), NESTING, visit);
    }
}

fn decodings(text: &[u8], nesting: usize, visit: &mut dyn FnMut(&[u8], Form)) {
    let backwards: Vec<u8> = text.iter().rev().copied().collect();
    let is_symbol = |byte: &u8| matches!(byte, b'+' | b'/' | b'-' | b'_');
    let mut printable = Vec::new();
    for text in [text, &backwards] {
        descend(&unescape(&near_escapes(text)), nesting, visit);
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

fn descend(decoded: &[u8], nesting: usize, visit: &mut dyn FnMut(&[u8], Form)) {
    if decoded.len() >= SHORTEST_RUN {
        visit(decoded, Form::Encoded);
        if nesting > 1 {
            decodings(decoded, nesting - 1, visit);
        }
    }
}

/// The rest reads the same unescaped, and has been read already.
fn near_escapes(text: &[u8]) -> Vec<u8> {
    let is_escape =
        |&at: &usize| matches!(text[at..], [b'\\', b'n' | b'r' | b't', ..]) || escape(&text[at..]).is_some();
    let (mut near, mut done) = (Vec::new(), 0);
    for at in memchr::memchr3_iter(b'%', b'\\', b'&', text).filter(is_escape) {
        let (start, end) = (at.saturating_sub(AROUND_ESCAPE).max(done), text.len().min(at + AROUND_ESCAPE));
        if start > done {
            near.push(b'\n');
        }
        near.extend(&text[start..end]);
        done = end;
    }
    near
}

/// Appends each printable run as a line.
fn keep_printable(radix: Radix, text: &[u8], printable: &mut Vec<u8>) {
    let digits = radix.digits(text);
    for skip in 0..radix.group().min(digits.len()) {
        let bytes = radix.bytes(&digits[skip..]);
        let is_printable = |byte: u8| (byte.wrapping_sub(b' ') < 95) | (byte == b'\n');
        for run in long_runs::<SHORTEST_RUN>(&bytes, is_printable) {
            printable.extend(&bytes[run]);
            printable.push(b'\n');
        }
    }
}
