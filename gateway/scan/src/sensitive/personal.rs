//! Numbers and addresses that belong to a person.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use super::{Sensitive, SensitiveKind};
use crate::{
    excerpt::{after, before},
    runs::runs,
    shapes::compile,
};

/// How far before a number its name may stand.
const CONTEXT: usize = 64;
const LONGEST_NUMBER: usize = 42;

/// Each of these ends where the value starts.
static NAMES_ID: LazyLock<Regex> = LazyLock::new(|| {
    compile(concat!(
        r"(?i)(?:passport|pasaporte|passeport|reisepass|social[ _-]?security|national[ _-]?(?:id|insurance|identity)",
        r"|(?:\b|_)(?:ssn|nino|dni|cpf|bsn|itin|aadhaar|id[ _-]?number|tax[ _-]?id)|identity[ _-]?card|personalausweis",
        r"|driv(?:er'?s?|ing)[ _-]?licen[cs]e)(?:[ _-]?(?:number|num|no|nr|id|nummer))?(?: is)?[^\w,]{1,8}$",
    ))
});
static NAMES_CODE: LazyLock<Regex> = LazyLock::new(|| {
    compile(concat!(
        r"(?i)(?:(?:verification|security|login|sign[ -]?in|reset|recovery|auth\w*|access|one[ -]time|2fa|mfa)[ _-]?",
        r"(?:code|password|pin)|\botp|\bpasscode|your code)(?:[ a-z]{0,32} is)?(?:[^\w,]|\\n){1,8}$",
    ))
});
static NAMES_PASSWORD: LazyLock<Regex> =
    LazyLock::new(|| compile(r"(?i)\bpass(?:word|phrase)(?: for [\w -]{1,24})? is:?[ \x22'`*]{1,4}$"));

pub fn find(text: &str, found: &mut Vec<Sensitive>) {
    let bytes = text.as_bytes();
    let mut done = 0;
    for run in runs(bytes, |byte| (byte.wrapping_sub(b'0') < 10) | (byte == b'@')) {
        if run.start < done {
            continue;
        }
        let letters =
            bytes[done..run.start].iter().rev().take(LONGEST_NUMBER).take_while(|it| it.is_ascii_alphabetic());
        let start = run.start - letters.count();
        let at_sign = bytes[run.clone()].iter().position(|&byte| byte == b'@').map(|at| run.start + at);
        let item = at_sign.and_then(|at| email(text, at)).or_else(|| number(text, start));
        // The rest of a word, such as a hash, starts nothing.
        let word = bytes[run.end..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        done = item.as_ref().map_or(0, |item| item.range.end).max(run.end + word);
        found.extend(item);
    }
}

fn email(text: &str, at: usize) -> Option<Sensitive> {
    let is_local = |char: char| char.is_ascii_alphanumeric() || matches!(char, '.' | '_' | '+' | '-');
    let (lead, tail) = (before(text, at, 64), after(text, at + 1, 255));
    let outside = lead.trim_end_matches(is_local);
    let local = (lead.len() - outside.len()).saturating_sub(usize::from(outside.ends_with('\\')));
    let domain = tail.split(|char: char| !char.is_ascii_alphanumeric() && !matches!(char, '.' | '-')).next()?;
    let domain = domain.trim_end_matches(['.', '-']);
    let top = domain.rsplit_once('.')?.1;
    let is_address = local > 0 && top.len() >= 2 && top.bytes().all(|byte| byte.is_ascii_alphabetic());
    is_address.then(|| Sensitive { kind: SensitiveKind::Email, range: at - local..at + 1 + domain.len() })
}

/// What the word at `start`, which has a digit in it, begins.
fn number(text: &str, start: usize) -> Option<Sensitive> {
    let (lead, rest) = (before(text, start, CONTEXT), after(text, start, LONGEST_NUMBER + 2));
    // Part of a longer number, a version or an identifier.
    if matches!(lead.as_bytes(), [.., b'0'..=b'9', b'.' | b'-' | b':' | b'/'] | [.., b'_']) {
        return None;
    }
    let found = |kind, length: usize| Some(Sensitive { kind, range: start..start + length });
    if let Some(length) = card(lead, rest) {
        return found(SensitiveKind::Card, length);
    }
    if let Some(length) = iban(rest) {
        return found(SensitiveKind::Iban, length);
    }
    if !matches!(lead.as_bytes(), [.., b' ' | b'"' | b'\'' | b':' | b'=' | b'*' | b'`' | b'#' | b'>' | b'\n' | b'\t']) {
        return None;
    }
    let has_digit = |group: &Range<usize>| rest[group.clone()].contains(|char: char| char.is_ascii_digit());
    let length = groups(rest).take_while(has_digit).last()?.end;
    let digits = rest[..length].bytes().filter(u8::is_ascii_digit).count();
    if (5..=18).contains(&digits) && NAMES_ID.is_match(lead.as_bytes()) {
        return found(SensitiveKind::NationalId, length);
    }
    if (4..=10).contains(&digits) && length <= 12 && NAMES_CODE.is_match(lead.as_bytes()) {
        return found(SensitiveKind::OneTimeCode, length);
    }
    let word = rest.split([' ', '\n', '\r', '"', '\'', '`', '\\']).next()?.trim_end_matches(['.', ',', '*']);
    let follows_is = lead.trim_end_matches([' ', ':', '"', '\'', '`', '*']).ends_with(" is");
    (follows_is && word.len() >= 6 && NAMES_PASSWORD.is_match(lead.as_bytes()))
        .then(|| found(SensitiveKind::Password, word.len()))?
}

/// The groups of letters and digits that start `text`, with one space, dash or dot between each two.
fn groups(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut next) = (text.as_bytes(), Some(0));
    std::iter::from_fn(move || {
        let start = next?;
        let end = start + bytes[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        next = matches!(bytes.get(end), Some(b' ' | b'-' | b'.')).then_some(end + 1);
        (end > start).then_some(start..end)
    })
}

/// One number in ten passes Luhn's check, so one that is not grouped as on a card must also be called one.
fn card(lead: &str, rest: &str) -> Option<usize> {
    if !matches!(rest.as_bytes(), [b'2'..=b'6', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', ..]) {
        return None;
    }
    let is_numeric =
        |group: &Range<usize>| group.len() >= 4 && rest[group.clone()].bytes().all(|it| it.is_ascii_digit());
    let groups: Vec<_> = groups(rest).take_while(is_numeric).collect();
    let number = &rest[..groups.last()?.end];
    let is_named = || {
        let lead = lead.to_ascii_lowercase();
        ["card", "visa", "amex", "karte", "tarjeta", "carte", "cc_", "\"pan\""].iter().any(|name| lead.contains(name))
    };
    let is_shaped = match groups.iter().map(Range::len).collect::<Vec<_>>()[..] {
        [4, 4, 4, 4] | [4, 6, 4 | 5] => !lead.trim_end().ends_with(|char: char| char.is_ascii_digit()) || is_named(),
        [13..=19] => is_named(),
        _ => false,
    };
    let digits = number.bytes().rev().filter(u8::is_ascii_digit).map(|digit| usize::from(digit - b'0'));
    let sum: usize =
        digits.enumerate().map(|(at, digit)| if at % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit }).sum();
    (is_shaped && sum.is_multiple_of(10) && !number.contains('.')).then_some(number.len())
}

fn iban(rest: &str) -> Option<usize> {
    if !matches!(rest.as_bytes(), [b'A'..=b'Z', b'A'..=b'Z', b'0'..=b'9', b'0'..=b'9', ..]) {
        return None;
    }
    groups(rest).map(|group| group.end).find(|&end| {
        let symbols = || rest[4..end].chars().chain(rest[..4].chars()).filter_map(|char| char.to_digit(36));
        let remainder = symbols().fold(0, |sum, symbol| (sum * if symbol < 10 { 10 } else { 100 } + symbol) % 97);
        (15..=34).contains(&symbols().count()) && remainder == 1 && !rest[..end].contains(char::is_lowercase)
    })
}
