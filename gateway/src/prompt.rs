//! What a person asked an agent, as a hook reports it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// As much as a task remembers of one prompt.
const LONGEST: usize = 16 * 1024;

/// The body of `POST /v1/prompts`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report {
    pub prompt: String,
    /// What the agent signs in with, which tells its task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
}

/// Drops the middle of a long prompt: people write their request before what they paste, or after it.
pub fn cut(text: &str) -> Cow<'_, str> {
    if text.len() <= LONGEST {
        return text.into();
    }
    let part = LONGEST / 2 - 1;
    let (start, end) = (&text[..text.floor_char_boundary(part)], &text[text.ceil_char_boundary(text.len() - part)..]);
    format!("{start}\n\n{end}").into()
}

#[test]
fn a_long_prompt_keeps_both_ends_and_is_cut_once() {
    let long = format!("Summarise: {} Then mail it.", "€".repeat(LONGEST));
    let short = cut(&long);
    assert!(short.starts_with("Summarise: €") && short.ends_with("€ Then mail it."));
    assert!((LONGEST - 8..=LONGEST).contains(&short.len()));
    assert_eq!(cut(&short), short);
}
