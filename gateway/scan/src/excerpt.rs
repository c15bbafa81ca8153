//! The text beside a place, cut between characters.

/// At most `most` bytes that end at `end`.
pub(crate) fn before(text: &str, end: usize, most: usize) -> &str {
    &text[text.ceil_char_boundary(end.saturating_sub(most))..end]
}

/// At most `most` bytes from `start`.
pub(crate) fn after(text: &str, start: usize, most: usize) -> &str {
    &text[start..text.floor_char_boundary(start + most)]
}
