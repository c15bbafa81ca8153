//! Other people's text, on its way to a terminal or a log.

/// Letters and marks that Unicode lets a font leave blank, and that Rust does not count as unprintable.
const BLANKS: [char; 5] = ['\u{115f}', '\u{1160}', '\u{2800}', '\u{3164}', '\u{ffa0}'];

/// Whether a reader could miss it, or a terminal would obey it.
pub fn is_hidden(letter: char) -> bool {
    BLANKS.contains(&letter) || letter.escape_debug().len() > 1 && !"\"'\\".contains(letter)
}

/// Spells out control, invisible and reordering characters, so that the text can only be read.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_hidden(letter) { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown
}

/// Spells out, as JSON would, each character that could be missed or that a terminal would obey.
pub fn visible(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.to_owned();
    }
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_hidden(letter) {
            shown.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            shown.push(letter);
        }
    }
    shown
}

#[test]
fn escapes_and_reordering_are_spelled_out() {
    assert_eq!(printable("é \"a\"\u{1b}[2J\u{202e}\u{3164}\n"), r#"é "a"\u{1b}[2J\u{202e}\u{3164}\n"#);
}
