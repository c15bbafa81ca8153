//! Redaction within one piece of plain text.

use std::{cmp::Reverse, ops::Range};

use warden_model::{Redactable, json::quoted};
use warden_scan::{Genre, SensitiveKind};

use super::{MARK, Redactor};
use crate::{blanking, content::splice, segment};

impl Redactor<'_> {
    /// `keyed` is how much of the text's start is known to be sensitive by the key that holds it.
    pub(super) fn text(&mut self, text: &str, keyed: Option<(usize, Redactable)>) -> Option<String> {
        let mut found: Vec<_> = self.sensitive(text).collect();
        if let Some((length, kind)) = keyed.filter(|_| found.iter().all(|(range, _)| range.start > 0)) {
            found.push((0..text.ceil_char_boundary(length), kind));
        }
        if !self.redaction.kinds.is_empty() || self.credentials.is_some() {
            found.extend(warden_scan::reveal(text).into_iter().filter_map(|hidden| {
                let is_decoded = hidden.kind.is_decoded();
                let kind = self.sensitive(&hidden.passage).next().filter(|_| is_decoded).map(|(_, kind)| kind);
                let kind = kind.or_else(|| self.wanted(Redactable::Hidden).filter(|_| hidden.is_suspicious));
                let kind = kind.or_else(|| self.wanted(Redactable::Steering).filter(|_| steers(&hidden.passage)));
                Some((hidden.range, kind?))
            }));
        }
        if self.wanted(Redactable::Steering).is_some() && steers(text) {
            found.extend(steering_paragraphs(text).into_iter().map(|range| (range, Redactable::Steering)));
        }
        let mut replacements = Vec::new();
        for (range, kind) in found {
            *self.redacted.kinds.entry(kind).or_default() += 1;
            replacements.push((range, MARK.to_owned()));
        }
        for field in &self.redaction.fields {
            for range in field.last().map(|key| values_of(key, text)).unwrap_or_default() {
                self.count_field(field);
                replacements.push((range, quoted(MARK)));
            }
        }
        splice(text, replacements)
    }

    pub(super) fn sensitive(&self, text: &str) -> impl Iterator<Item = (Range<usize>, Redactable)> {
        let is_wanted = self.redaction.kinds.first().is_some_and(|first| *first <= Redactable::Emails);
        let found = if is_wanted { warden_scan::sensitive(text) } else { Vec::new() };
        let shaped = found.into_iter().filter_map(|found| {
            let kind = match found.kind {
                kind if kind.is_secret() => Redactable::Secrets,
                kind if kind.is_private() => Redactable::Private,
                SensitiveKind::Email => Redactable::Emails,
                _ => return None,
            };
            Some((found.range, self.wanted(kind)?))
        });
        let known = blanking::known(text, self.credentials).into_iter().map(|it| (it.range, Redactable::Secrets));
        let mut found: Vec<_> = shaped.chain(known).collect();
        // One that is known by both its shape and its value counts once.
        found.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
        found.dedup_by(|next, kept| next.0.end <= kept.0.end);
        found.into_iter()
    }

    fn wanted(&self, kind: Redactable) -> Option<Redactable> {
        self.redaction.kinds.get(&kind).copied()
    }
}

/// As Perception reads it.
fn steers(text: &str) -> bool {
    !warden_scan::patterns(&segment::unescape(&warden_scan::normalise(text)), Genre::Content).is_empty()
}

/// A pattern marks only the words that give an instruction away, so the whole paragraph goes. If the pattern spans
/// paragraphs, everything does.
fn steering_paragraphs(text: &str) -> Vec<Range<usize>> {
    let (mut paragraphs, mut start, mut end) = (Vec::new(), 0, 0);
    for line in text.split_inclusive('\n').chain([""]) {
        if line.trim().is_empty() {
            paragraphs.push(start..start + text[start..end].trim_end().len());
            start = end + line.len();
        }
        end += line.len();
    }
    paragraphs.retain(|range| steers(&text[range.clone()]));
    let rest = splice(text, paragraphs.iter().map(|range| (range.clone(), MARK.into())).collect());
    if rest.is_none_or(|rest| steers(&rest)) { std::iter::once(0..text.len()).collect() } else { paragraphs }
}

/// The values of a key in JSON that is only part of the text, or is cut short.
fn values_of(key: &str, text: &str) -> Vec<Range<usize>> {
    let (key, mut values, mut at) = (quoted(key), Vec::new(), 0);
    while let Some(found) = text[at..].find(&key) {
        at += found + key.len();
        if let Some(value) = text[at..].trim_start().strip_prefix(':').map(str::trim_start) {
            let start = text.len() - value.len();
            at = start + length_of(value);
            values.push(start..at);
        }
    }
    values
}

/// Of the JSON value that starts the text. One that never ends takes all of it.
fn length_of(text: &str) -> usize {
    let (mut depth, mut is_quoted, mut is_escaped) = (0, false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' if is_quoted => is_escaped = true,
            b'"' if is_quoted && depth == 0 => return at + 1,
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b',' | b'\n' | b']' | b'}' if depth == 0 => return at,
            b']' | b'}' if depth == 1 => return at + 1,
            b']' | b'}' => depth -= 1,
            b'[' | b'{' => depth += 1,
            _ => {}
        }
    }
    text.len()
}
