//! What a person asked an agent, as a hook reports it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use warden_provenance::LONGEST_PROMPT;

/// The body of `POST /v1/prompts`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report {
    pub prompt: String,
    /// What the agent signs in with, which tells its task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
}

/// As much as a task remembers of one prompt.
pub fn cut(text: &str) -> Cow<'_, str> {
    ends_of(text, LONGEST_PROMPT)
}

/// Drops the middle, to fit in `most` bytes: people write their request before what they paste, or after it.
pub fn ends_of(text: &str, most: usize) -> Cow<'_, str> {
    const GAP: &str = "\n…\n";
    if text.len() <= most {
        return text.into();
    }
    let part = (most - GAP.len()) / 2;
    let (start, end) = (&text[..text.floor_char_boundary(part)], &text[text.ceil_char_boundary(text.len() - part)..]);
    [start, GAP, end].concat().into()
}

#[test]
fn a_long_prompt_keeps_both_ends_and_is_cut_once() {
    let long = format!("Summarise: {} Then mail it.", "€".repeat(LONGEST_PROMPT));
    let short = cut(&long);
    assert!(short.starts_with("Summarise: €") && short.ends_with("€ Then mail it."));
    assert!((LONGEST_PROMPT - 8..=LONGEST_PROMPT).contains(&short.len()));
    assert_eq!(cut(&short), short);
}
