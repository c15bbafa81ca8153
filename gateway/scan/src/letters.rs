//! Characters that cannot be seen, and letters that pass for others.

use std::{borrow::Cow, iter, ops::Range, sync::LazyLock};

use unicode_normalization::char::decompose_compatible;
use unicode_security::skeleton;

use crate::runs::runs;

/// Strips invisible characters, and writes in ASCII the words that only look as if they were. The result is for
/// matching, not for display: emoji and Persian lose their joiners.
pub fn normalise(text: &str) -> Cow<'_, str> {
    let (mut normal, mut done) = (String::new(), 0);
    for range in foreign_words(text) {
        let word = &text[range.clone()];
        let changed = unmasked(word).or_else(|| word.contains(is_invisible).then(|| word.replace(is_invisible, "")));
        if let Some(changed) = changed {
            normal.extend([&text[done..range.start], &changed]);
            done = range.end;
        }
    }
    if done == 0 { Cow::Borrowed(text) } else { Cow::Owned(normal + &text[done..]) }
}

/// Unicode's default ignorable code points.
pub fn is_invisible(char: char) -> bool {
    matches!(
        u32::from(char),
        0xad | 0x34f | 0x61c | 0x115f | 0x1160 | 0x17b4 | 0x17b5 | 0x180b..=0x180f | 0x200b..=0x200f | 0x202a..=0x202e
            | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0 | 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3
            | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff
    )
}

/// Chinese and Japanese put no spaces between words, and Korean none before its particles.
pub fn is_unspaced(char: char) -> bool {
    matches!(u32::from(char), 0x3041..=0x30fa | 0x30fc..=0x30ff | 0x3400..=0x9fff | 0xac00..=0xd7a3)
}

pub fn is_in_word(char: char) -> bool {
    is_plain_cyrillic(char)
        || is_unspaced(char)
        || char.is_alphanumeric()
        || is_invisible(char)
        || is_accent(char)
        || char == '\u{94d}'
}

/// Lower case with no accent. Unicode's tables are slow, and these need none.
fn is_plain_cyrillic(char: char) -> bool {
    matches!(char, 'а'..='и' | 'к'..='я')
}

fn is_accent(char: char) -> bool {
    matches!(char, '\u{300}'..='\u{36f}')
}

/// The words that are not all ASCII.
pub fn foreign_words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut done = 0;
    let stretches = runs(text.as_bytes(), |byte| byte >= 0x80).filter_map(move |run| {
        let start = done + text.get(done..run.start)?.trim_end_matches(|it: char| it.is_ascii_alphanumeric()).len();
        let rest = text.as_bytes()[run.end..].iter().take_while(|it| !it.is_ascii() || it.is_ascii_alphanumeric());
        done = run.end + rest.count();
        Some(start..done)
    });
    stretches.flat_map(|stretch| words(text, stretch)).filter(|word| !text[word.clone()].is_ascii())
}

/// Splits at whatever is not part of a word, and where a script without spaces starts or ends.
pub fn words(text: &str, mut within: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    iter::from_fn(move || {
        let start = within.start + text[within.clone()].find(is_in_word)?;
        let rest = &text[start..within.end];
        let unspaced = rest.starts_with(is_unspaced);
        let length = rest.find(|char| !is_in_word(char) || is_unspaced(char) != unspaced && !is_invisible(char));
        within.start = start + length.unwrap_or(rest.len());
        Some(start..within.start)
    })
}

/// The ASCII word that `word` passes for. A word wholly in Greek or Cyrillic passes for none.
pub fn unmasked(word: &str) -> Option<String> {
    let visible = || word.chars().filter(|&char| !is_invisible(char));
    let is_latin = visible().any(|char| char.is_ascii_alphabetic() || styled(char).is_some());
    is_latin.then(|| visible().map(|char| styled(char).or_else(|| look_alike(char))).collect())?
}

/// The ASCII behind itself, or behind a full-width, circled or mathematical letter.
fn styled(char: char) -> Option<char> {
    if char.is_ascii() {
        return Some(char).filter(char::is_ascii_alphanumeric);
    }
    let mut plain = None;
    if matches!(u32::from(char), 0x24b6..=0x24e9 | 0xff10..=0xff5a | 0x1d400..=0x1d7ff) {
        decompose_compatible(char, |part| plain = Some(part));
    }
    plain.filter(char::is_ascii_alphanumeric)
}

/// The ASCII letter that a Greek, Cyrillic or Armenian one is taken for.
pub fn look_alike(char: char) -> Option<char> {
    const SCRIPTS: Range<char> = '\u{370}'..'\u{590}';
    static TWINS: LazyLock<Vec<Option<char>>> = LazyLock::new(|| {
        let twin = |char: char| match skeleton(&char.to_string()).collect::<Vec<_>>()[..] {
            // Unicode's tables take a capital I for a small L.
            ['l'] if char.is_uppercase() => Some('I'),
            [twin] if twin.is_ascii_alphabetic() => Some(twin),
            _ => None,
        };
        SCRIPTS.map(twin).collect()
    });
    if SCRIPTS.contains(&char) { TWINS[char as usize - SCRIPTS.start as usize] } else { None }
}

/// Appends `word` in lower case, without accents, disguises or invisible characters.
pub fn fold(word: &str, folded: &mut String) {
    if let Some(ascii) = unmasked(word) {
        return folded.extend(ascii.chars().map(|char| char.to_ascii_lowercase()));
    }
    for char in word.chars().filter(|&char| !is_invisible(char)) {
        if is_plain_cyrillic(char) || is_unspaced(char) {
            folded.push(char);
        } else {
            decompose_compatible(char, |part| folded.extend(part.to_lowercase().filter(|&part| !is_accent(part))));
        }
    }
}
