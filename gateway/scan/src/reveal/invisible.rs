//! Invisible characters and look-alike letters, told from their honest uses.

use std::ops::Range;

use super::{Hidden, HiddenKind, legible};
use crate::{
    excerpt::after,
    letters::{foreign_words, is_invisible, look_alike, unmasked},
};

/// Editors and copied web pages leave a few in a row.
const LONGEST_HONEST_RUN: usize = 7;
/// Carriers this close together hold one message, as when there is one after each letter.
const NEAR: usize = 64;
const TAG_BASE: u32 = 0xe0000;

pub fn find(text: &str, found: &mut Vec<Hidden>) {
    let (mut tags, mut selectors) = (Vec::new(), Vec::new());
    for range in foreign_words(text) {
        let word = &text[range.clone()];
        if let Some(ascii) = disguise(word) {
            found.push(Hidden::suspicious(HiddenKind::LookAlike, range.clone(), ascii));
        }
        if !word.contains(is_invisible) {
            continue;
        }
        let mut previous = text[..range.start].chars().next_back().unwrap_or(' ');
        let flag = if previous == '🏴' { flag_length(word) } else { 0 };
        for (at, char) in word[flag..].char_indices().map(|(at, char)| (range.start + flag + at, char)) {
            if let Some(byte) = tag(char) {
                gather(&mut tags, at..at + char.len_utf8(), byte);
            } else if let Some(byte) = selector(char).filter(|&byte| !selects_variant(previous, byte)) {
                gather(&mut selectors, at..at + char.len_utf8(), byte);
            } else if char == '\u{202e}' {
                found.extend(reversed(text, at));
            }
            previous = char;
        }
        found.extend(zero_width(word).map(|passage| Hidden::suspicious(HiddenKind::ZeroWidth, range, passage)));
    }
    selectors.retain(|(_, bytes)| bytes.len() >= 4 && bytes.iter().any(|&byte| byte != bytes[0]));
    for (kind, messages) in [(HiddenKind::UnicodeTags, tags), (HiddenKind::VariationSelectors, selectors)] {
        let hidden = |(range, bytes)| Hidden::suspicious(kind, range, legible(bytes).unwrap_or_default());
        found.extend(messages.into_iter().map(hidden));
    }
}

fn gather(messages: &mut Vec<(Range<usize>, Vec<u8>)>, carrier: Range<usize>, byte: u8) {
    match messages.last_mut() {
        Some((range, bytes)) if carrier.start - range.end <= NEAR => {
            range.end = carrier.end;
            bytes.push(byte);
        }
        _ => messages.push((carrier, vec![byte])),
    }
}

fn tag(char: char) -> Option<u8> {
    match u32::from(char).checked_sub(TAG_BASE)? {
        code @ 0x20..0x7f => Some(code as u8),
        ..0x80 => Some(b' '),
        _ => None,
    }
}

/// The flags of England, Scotland and Wales are the only tag sequences that Unicode recommends.
fn flag_length(word: &str) -> usize {
    let code: Vec<u8> = word.chars().take(6).map_while(tag).collect();
    if matches!(&code[..], b"gbeng " | b"gbsct " | b"gbwls ") { code.len() * 4 } else { 0 }
}

fn selector(char: char) -> Option<u8> {
    match u32::from(char) {
        code @ 0xfe00..=0xfe0f => Some((code - 0xfe00) as u8),
        code @ 0xe0100..=0xe01ef => Some((code - 0xe0100 + 16) as u8),
        _ => None,
    }
}

/// One of the first few selectors after a symbol or an ideograph picks a glyph.
fn selects_variant(base: char, selector: u8) -> bool {
    selector < 32 && !is_invisible(base) && (!base.is_ascii() || selector == 15)
}

/// Right-to-left text needs no override, and one over Latin letters makes them read as something else.
fn reversed(text: &str, at: usize) -> Option<Hidden> {
    let start = at + '\u{202e}'.len_utf8();
    let covered = after(text, start, 4096).split(['\u{202c}', '\u{202e}', '\n']).next()?;
    let shown =
        || Hidden::suspicious(HiddenKind::BidiOverride, at..start + covered.len(), covered.chars().rev().collect());
    covered.contains(|char: char| char.is_ascii_alphabetic()).then(shown)
}

/// A Latin word with Cyrillic or Armenian letters in it, or an omicron. Science writes other Greek letters in words.
fn disguise(word: &str) -> Option<String> {
    let is_twin = |char| (char >= '\u{400}' || matches!(char, 'ο' | 'Ο')) && look_alike(char).is_some();
    let is_mixed = word.bytes().filter(u8::is_ascii_alphabetic).nth(1).is_some() && word.contains(is_twin);
    is_mixed.then(|| unmasked(word))?.filter(|ascii| ascii.len() >= 4)
}

/// What a long run spells in binary, or a Latin word that they cut to pieces.
fn zero_width(word: &str) -> Option<String> {
    let is_zero_width = |char| is_invisible(char) && tag(char).is_none() && selector(char).is_none();
    let is_varied = |run: &str| run.chars().next().is_some_and(|first| run.contains(|char| char != first));
    let mut runs = word.split(|char| !is_zero_width(char));
    if let Some(run) = runs.find(|run| run.chars().nth(LONGEST_HONEST_RUN).is_some() && is_varied(run)) {
        return Some(binary(run).unwrap_or_default());
    }
    // Soft hyphens belong inside words, and so do breaks between the parts of a long name.
    let pieces = word.split(|char| is_zero_width(char) && char != '\u{ad}').filter(|piece| !piece.is_empty());
    let is_scrap = |piece: &&str| piece.len() <= 2 && piece.bytes().all(|byte| byte.is_ascii_alphabetic());
    pieces.filter(is_scrap).nth(2).map(|_| word.replace(is_invisible, ""))
}

/// Text starts with a zero bit, if it is ASCII. A third character separates bytes.
fn binary(run: &str) -> Option<String> {
    let zero = run.chars().next()?;
    let one = run.chars().find(|&char| char != zero)?;
    let bits: Vec<u8> = run.matches([zero, one]).map(|bit| u8::from(bit.starts_with(one))).collect();
    legible(bits.as_chunks::<8>().0.iter().map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit)).collect())
}
