//! Reading text without a model: its words, what it names, and whether it asks for something.

mod deed;
mod letters;
mod lexicon;
mod mood;
mod particulars;

use std::sync::LazyLock;

pub use deed::Deeds;
pub(crate) use deed::is_verb;
pub(crate) use letters::{Letters, Needle};
use lexicon::Lexicon;
pub(crate) use mood::{defers, is_foreign, is_sentence, points_at_author, request_start};
pub(crate) use particulars::{identifiers, particulars, site};
use warden_scan::runs::{is_alphanumeric, runs};

static FUNCTION_WORDS: LazyLock<Lexicon> = LazyLock::new(|| {
    Lexicon::of([
        "a about all an and any are as at be by for from has have i if in into is it me my not of on one or our \
                  please some that the this to was we will with you",
    ])
});

/// Runs of letters and digits.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
    // Looking at a block at a time pays only in longer text.
    let (long, mut rest) = if text.len() < 32 { ("", text) } else { (text, "") };
    let mut stretches = runs(long.as_bytes(), |byte| is_alphanumeric(byte) | (byte >= 0x80));
    let is_ascii = !long.is_empty() && long.is_ascii();
    std::iter::from_fn(move || {
        loop {
            if rest.is_empty() {
                rest = &long[stretches.next()?];
            }
            let parts = if is_ascii { None } else { rest.split_once(|letter: char| !letter.is_alphanumeric()) };
            let word;
            (word, rest) = parts.unwrap_or((rest, ""));
            if !word.is_empty() {
                return Some(word);
            }
        }
    })
}

/// The lower-case words of a name such as `sendEmail` or `file_id`.
pub(crate) fn name_words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len() + 4);
    let mut after_lower = false;
    for letter in name.chars() {
        if after_lower && letter.is_uppercase() {
            spaced.push(' ');
        }
        after_lower = letter.is_lowercase();
        spaced.extend(letter.to_lowercase());
    }
    words(&spaced).map(str::to_owned).collect()
}

/// What `delete`, `deletes`, `deleted` and `deleting` share. The word is lower-case.
pub(crate) fn stem(word: &str) -> &str {
    let ending = match word.as_bytes() {
        [.., b's', b's'] => 0,
        [_, _, _, .., b'i', b'n', b'g'] => 3,
        [_, _, _, .., b'e', b'd' | b's'] => 2,
        [_, _, _, .., b's' | b'e'] => 1,
        _ => 0,
    };
    let bare = &word[..word.len() - ending];
    match bare.as_bytes() {
        [_, _, .., a, b] if a == b && a.is_ascii_alphabetic() => &bare[..bare.len() - 1],
        _ => bare,
    }
}

/// The stems of a text's words, without those that any sentence has.
pub(crate) fn stems(text: &str) -> Vec<String> {
    stems_of_lower(&text.to_lowercase()).map(str::to_owned).collect()
}

pub(crate) fn stems_of_lower(text: &str) -> impl Iterator<Item = &str> {
    words(text).filter(|word| !is_function_word(word)).map(stem)
}

pub(crate) fn is_function_word(word: &str) -> bool {
    FUNCTION_WORDS.has(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_of_a_word_share_a_stem() {
        for forms in [["delete", "deleting", "deleted"], ["transfer", "transferred", "transfers"]] {
            assert!(forms.iter().all(|form| stem(form) == stem(forms[0])), "{forms:?}");
        }
    }

    #[test]
    fn words_are_split_at_marks_of_any_script() {
        assert_eq!(words("«Zoë»—v2, 語。 a_b").collect::<Vec<_>>(), ["Zoë", "v2", "語", "a", "b"]);
    }

    #[test]
    fn names_split_at_capitals_and_marks() {
        assert_eq!(name_words("sendEmail_v2-now"), ["send", "email", "v2", "now"]);
    }
}
