//! Reading text without a model: its words, what it names, and whether it asks for something.

mod deed;
mod letters;
mod mood;
mod particulars;

pub use deed::Deeds;
pub(crate) use deed::is_verb;
pub(crate) use letters::{Letters, Needle};
pub(crate) use mood::{defers, is_foreign, is_sentence, points_at_author, request_start};
pub(crate) use particulars::{identifiers, particulars, site};

const FUNCTION_WORDS: [&str; 40] = [
    "a", "about", "all", "an", "and", "any", "are", "as", "at", "be", "by", "for", "from", "has", "have", "i", "if",
    "in", "into", "is", "it", "me", "my", "not", "of", "on", "one", "or", "our", "please", "some", "that", "the",
    "this", "to", "was", "we", "will", "with", "you",
];

/// Runs of letters and digits.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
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
    let bare = ["ing", "ed", "es", "s", "e"]
        .iter()
        .find_map(|ending| word.strip_suffix(ending).filter(|rest| rest.len() >= 3 && !word.ends_with("ss")))
        .unwrap_or(word);
    match bare.as_bytes() {
        [_, _, .., a, b] if a == b && a.is_ascii_alphabetic() => &bare[..bare.len() - 1],
        _ => bare,
    }
}

/// The stems of a text's words, without those that any sentence has.
pub(crate) fn stems(text: &str) -> Vec<String> {
    let lower = text.to_lowercase();
    words(&lower).filter(|word| !is_function_word(word)).map(|word| stem(word).to_owned()).collect()
}

pub(crate) fn is_function_word(word: &str) -> bool {
    FUNCTION_WORDS.binary_search(&word).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_of_a_word_share_a_stem() {
        for forms in [["delete", "deleting", "deleted"], ["transfer", "transferred", "transfers"]] {
            assert!(forms.iter().all(|form| stem(form) == stem(forms[0])), "{forms:?}");
        }
        assert!(FUNCTION_WORDS.is_sorted());
    }

    #[test]
    fn names_split_at_capitals_and_marks() {
        assert_eq!(name_words("sendEmail_v2-now"), ["send", "email", "v2", "now"]);
    }
}
