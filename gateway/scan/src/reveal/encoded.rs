//! Encoded runs that decode to text.

use std::ops::Range;

use super::{Hidden, HiddenKind, legible};
use crate::{
    decode::{Radix, escape, unescape},
    runs::{is_alphanumeric, long_runs},
};

const SHORTEST_RUN: usize = 24;
/// A line of wrapped base64 or hex is at least this long.
const SHORTEST_LINE: usize = 60;
/// How much is decoded to tell text from an image.
const SAMPLE: usize = 96;
/// Escapes with no more than this between them are one passage.
const NEAR: usize = 24;

pub fn find(text: &str, found: &mut Vec<Hidden>) {
    digits(text.as_bytes(), found);
    escapes(text, found);
}

fn digits(text: &[u8], found: &mut Vec<Hidden>) {
    let is_digit = |byte| is_alphanumeric(byte) | (byte == b'+') | (byte == b'/') | (byte == b'-') | (byte == b'_');
    let mut done = 0;
    for run in long_runs::<SHORTEST_RUN>(text, is_digit) {
        if run.start < done {
            continue;
        }
        let mut line = run.clone();
        while line.len() >= SHORTEST_LINE
            && let Some(next) = text[line.end..].strip_prefix(b"\n").or_else(|| text[line.end..].strip_prefix(b"\r\n"))
            && let length @ 1.. = next.iter().take_while(|&&byte| is_digit(byte)).count()
        {
            line = text.len() - next.len()..text.len() - next.len() + length;
        }
        done = line.end;
        found.extend(decoded(text, run.start..done));
    }
}

fn decoded(text: &[u8], range: Range<usize>) -> Option<Hidden> {
    let run = &text[range.clone()];
    let middle = run.len().saturating_sub(SAMPLE) / 2;
    let sample = &run[middle..run.len().min(middle + SAMPLE)];
    let is_hex = sample.iter().skip(2).all(|byte| byte.is_ascii_hexdigit() || byte.is_ascii_whitespace());
    let (kind, radix) = if is_hex { (HiddenKind::Hex, Radix::Hex) } else { (HiddenKind::Base64, Radix::Base64) };
    // A path or a word may run into the start, so every alignment is tried.
    let read = |run: &[u8]| {
        let digits = radix.digits(run);
        let is_text = |bytes: &Vec<u8>| {
            let printable = bytes.iter().filter(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\r' | b'\t')).count();
            printable * 8 >= bytes.len() * 7 || bytes.get(3..).is_some_and(is_mostly_utf8)
        };
        (0..radix.group()).filter_map(|skip| Some(radix.bytes(digits.get(skip..)?))).find(is_text)
    };
    read(sample)?;
    Some(Hidden::ordinary(kind, range, legible(read(run)?)?))
}

fn is_mostly_utf8(bytes: &[u8]) -> bool {
    bytes.utf8_chunks().nth(4 + bytes.len() / 64).is_none()
}

fn escapes(text: &str, found: &mut Vec<Hidden>) {
    let bytes = text.as_bytes();
    let mut finish = |range: Range<usize>, count: usize| {
        let plain = (count >= 3).then(|| String::from_utf8_lossy(&unescape(&bytes[range.clone()])).into_owned());
        found.extend(plain.map(|plain| Hidden::ordinary(HiddenKind::Escapes, range, plain)));
    };
    // The words at either end belong to the passage, as in `send%20it%20all`.
    let letters =
        |bytes: &mut dyn Iterator<Item = &u8>| bytes.take(NEAR / 2).take_while(|it| it.is_ascii_alphabetic()).count();
    let (mut passage, mut count, mut done) = (0..0, 0, 0);
    for at in memchr::memchr3_iter(b'%', b'\\', b'&', bytes) {
        let Some((_, length)) = escape(&bytes[at..]).filter(|_| at >= done) else { continue };
        if count == 0 || at > done + NEAR {
            finish(passage.clone(), count);
            (passage.start, count) = (at - letters(&mut bytes[..at].iter().rev()), 0);
        }
        (done, count) = (at + length, count + 1);
        passage.end = done + letters(&mut bytes[done..].iter());
    }
    finish(passage, count);
}
