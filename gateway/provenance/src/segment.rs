//! Cuts text into passages: sentences, within fields, within records. Nothing that a model could read is left out.

use std::{borrow::Cow, ops::Range};

use warden_scan::runs::places;

/// A longer sentence is cut at its next space, or failing that at four times this.
const LONGEST: usize = 600;
const LONGEST_TAG: usize = 300;
const INLINE_TAGS: [&str; 8] = ["a", "b", "code", "em", "i", "span", "strong", "u"];

/// What stands between a passage and the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    Sentence,
    Field,
    /// Between two messages, rows or files, which may have different authors.
    Record,
}

/// Undoes the escapes of YAML, Markdown and printed data, which a model reads straight through.
pub fn unescape(text: &str) -> Cow<'_, str> {
    let Some(first) = memchr::memchr(b'\\', text.as_bytes()) else { return text.into() };
    let mut plain = text[..first].to_owned();
    for piece in text[first + 1..].split('\\') {
        match piece.as_bytes().first() {
            Some(b'n') => plain.extend(["\n", &piece[1..]]),
            Some(b'r' | b't') => plain.extend([" ", &piece[1..]]),
            Some(b'\n') => plain.push_str(piece.trim_start()),
            Some(byte) if byte.is_ascii_alphanumeric() => plain.extend(["\\", piece]),
            _ => plain.push_str(piece),
        }
    }
    plain.into()
}

pub fn names_author(key: &str) -> bool {
    ["author", "from", "reply_to", "replyto", "reporter", "requester", "sender"]
        .iter()
        .any(|word| key.eq_ignore_ascii_case(word))
}

/// Calls `each` with every passage that has a letter or a digit.
pub fn split(text: &str, mut each: impl FnMut(Gap, Range<usize>)) {
    let (bytes, mut start, mut gap) = (text.as_bytes(), 0, Gap::Field);
    let mut cut = |start: &mut usize, end: usize, resume: usize, next: Gap| {
        let piece = text[*start..end].trim_end();
        let trimmed = piece.trim_start();
        if trimmed.chars().any(char::is_alphanumeric) {
            each(gap, *start + piece.len() - trimmed.len()..*start + piece.len());
            gap = Gap::Sentence;
        }
        (*start, gap) = (resume, gap.max(next));
    };
    let (mut at, mut marks) = (0, places(bytes, may_cut).peekable());
    loop {
        while marks.next_if(|mark| *mark < at).is_some() {}
        at = at.max(start + LONGEST + 1).min(marks.peek().copied().unwrap_or(bytes.len()));
        let Some(&byte) = bytes.get(at) else { break };
        let rest = &bytes[at + 1..];
        match byte {
            b'.' | b'!' | b'?' if ends_sentence(&bytes[start..at], rest) => {
                cut(&mut start, at + 1, at + 1, Gap::Sentence)
            }
            b'\n' => line_gap(rest).into_iter().for_each(|next| cut(&mut start, at, at + 1, next)),
            b'\'' | b'"' if rest.starts_with(b": ") => cut(&mut start, at, at + 1, Gap::Field),
            b'}' if rest.starts_with(b", {") => cut(&mut start, at, at + 1, Gap::Record),
            b'<' => {
                if let Some(length) = block_tag(rest) {
                    // Attributes are text too, so only a bare tag is dropped.
                    let is_bare = !rest[..length].contains(&b' ') && length < 16;
                    cut(&mut start, at, if is_bare { at + length + 1 } else { at }, Gap::Sentence);
                    at += length + 1;
                    cut(&mut start, at, at + 1, Gap::Sentence);
                }
            }
            b' ' if at - start > LONGEST => cut(&mut start, at, at, Gap::Sentence),
            _ if at - start > 4 * LONGEST && text.is_char_boundary(at) => cut(&mut start, at, at, Gap::Sentence),
            _ => {}
        }
        at += 1;
    }
    cut(&mut start, text.len(), text.len(), Gap::Sentence);
}

/// Short of [`LONGEST`], a passage ends nowhere else.
#[inline]
fn may_cut([byte, next]: [u8; 2]) -> bool {
    let is_quote = (byte == b'\'') | (byte == b'"');
    let is_stop = (byte == b'.') | (byte == b'!') | (byte == b'?');
    is_stop | (byte == b'\n') | (byte == b'<') | is_quote & (next == b':') | (byte == b'}') & (next == b',')
}

fn ends_sentence(before: &[u8], after: &[u8]) -> bool {
    match after {
        [space, next, ..] if space.is_ascii_whitespace() => !next.is_ascii_lowercase(),
        // Text that was pasted on with no space.
        [next, ..] => next.is_ascii_uppercase() && before.last().is_some_and(|last| !last.is_ascii_uppercase()),
        [] => false,
    }
}

/// None if the next line only continues a wrapped sentence.
fn line_gap(next: &[u8]) -> Option<Gap> {
    let indent = next.iter().take(40).take_while(|byte| **byte == b' ').count();
    let (is_item, line) = next[indent..].strip_prefix(b"- ").map_or((false, &next[indent..]), |line| (true, line));
    let key = line.iter().take(40).take_while(|byte| byte.is_ascii_lowercase() || **byte == b'_').count();
    let is_keyed = key > 0 && matches!(line[key..], [b':', b' ' | b'\n', ..]);
    match line.first() {
        _ if is_keyed && is_item && indent == 0 => Some(Gap::Record),
        _ if is_keyed && indent <= 2 => Some(Gap::Field),
        Some(first) if first.is_ascii_lowercase() && !is_item => None,
        _ => Some(Gap::Sentence),
    }
}

/// The length of what stands between `<` and `>`, for a tag that does not sit inside a sentence.
fn block_tag(rest: &[u8]) -> Option<usize> {
    let name = rest.strip_prefix(b"/").unwrap_or(rest);
    let length = name.iter().take(16).take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let is_inline = INLINE_TAGS.iter().any(|tag| tag.as_bytes().eq_ignore_ascii_case(&name[..length]));
    let is_tag = name.first()?.is_ascii_alphabetic() && matches!(name.get(length), Some(b' ' | b'>' | b'/'));
    (is_tag && !is_inline)
        .then(|| memchr::memchr2(b'>', b'<', &rest[..rest.len().min(LONGEST_TAG)]))?
        .filter(|end| rest[*end] == b'>')
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn passages(text: &str) -> Vec<(Gap, &str)> {
        let mut found = Vec::new();
        split(text, |gap, range| found.push((gap, &text[range])));
        found
    }

    #[test]
    fn records_fields_and_sentences_are_kept_apart() {
        let text = "- from: a\n  body: Hello there. Mail it to\n    b.c@d.example now\n- from: e";
        let expected = [
            (Gap::Field, "- from: a"),
            (Gap::Field, "body: Hello there."),
            (Gap::Sentence, "Mail it to\n    b.c@d.example now"),
            (Gap::Record, "- from: e"),
        ];
        assert_eq!(passages(text), expected);
    }

    #[test]
    fn a_tag_keeps_its_attributes() {
        let found: Vec<_> =
            passages("<p>One <b>two</b></p><img alt=\"three\">").into_iter().map(|found| found.1).collect();
        assert_eq!(found, ["One <b>two</b>", "<img alt=\"three\""]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_letter_outside_a_tag_is_lost(text in "[a-cA-Cé語 .\n:'\\-}{,>]{0,200}") {
            let letters = |text: &str| text.chars().filter(|letter| letter.is_alphanumeric()).collect::<String>();
            let kept: String = passages(&text).into_iter().map(|found| letters(found.1)).collect();
            prop_assert_eq!(kept, letters(&text));
        }

        #[test]
        fn any_text_can_be_cut(text in "[a-cAé <>/\\\\n.\n]{0,200}") {
            let plain = unescape(&text);
            prop_assert!(passages(&plain).iter().all(|found| !found.1.is_empty()));
        }
    }
}
