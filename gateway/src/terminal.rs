//! Other people's text, on its way to a terminal or a log.

/// Spells out control, invisible and reordering characters, so that the text can only be read.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '"' | '\'' | '\\' => shown.push(letter),
            _ => shown.extend(letter.escape_debug()),
        }
    }
    shown
}

#[test]
fn escapes_and_reordering_are_spelled_out() {
    assert_eq!(printable("é \"a\"\u{1b}[2J\u{202e}\u{200b}\n"), r#"é "a"\u{1b}[2J\u{202e}\u{200b}\n"#);
}
