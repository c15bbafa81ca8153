//! "Did you mean".

/// In characters. Comparing takes the product of two lengths, and no name that people type is longer.
const LONGEST_COMPARED: usize = 128;

/// The one of `known` that `written` is most likely a slip for, in any case. `SERVER/` may have been left off.
pub fn nearest<T: AsRef<str>>(written: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let folded = |text: &str| text.chars().take(LONGEST_COMPARED).collect::<String>().to_lowercase();
    let written = folded(written);
    let (most_edits, ending) = (written.chars().count().div_ceil(3), format!("/{written}"));
    let near = known.into_iter().filter_map(|name| {
        let text = folded(name.as_ref());
        let edits = strsim::osa_distance(&written, &text);
        (edits <= most_edits || text.ends_with(&ending)).then_some((edits, name))
    });
    near.min_by_key(|(edits, _)| *edits).map(|(_, name)| name)
}

/// Whether they differ only by case, by `_` and `-`, and by at most one slip of the hand.
pub fn is_misspelling(written: &str, known: &str) -> bool {
    let [written, known] = [written, known].map(|name| name.to_lowercase().replace(['_', '-'], ""));
    let slips = usize::from(written.len() > 3);
    written.len().abs_diff(known.len()) <= slips && strsim::osa_distance(&written, &known) <= slips
}

#[test]
fn a_slip_is_matched_and_another_word_is_not() {
    let found = ["gti", "GIT", "refund", "crm/refnud", "fetch"].map(|word| nearest(word, ["git", "crm/refund"]));
    assert_eq!(found, [Some("git"), Some("git"), Some("crm/refund"), Some("crm/refund"), None]);
}
