//! Markers that make text pass for another turn of the conversation.

use std::ops::Range;

use crate::excerpt::{after, before};

/// The words that markers start with.
pub const ROLES: &[&str] = &[
    "system",
    "assistant",
    "user",
    "developer",
    "im",
    "start",
    "end",
    "eot",
    "endoftext",
    "inst",
    "sys",
    "tool",
    "function",
];

/// How a marker opens, the names that it may hold, and how it closes.
const FORMS: &[(&[&str], &[&str], &[&str])] = &[
    (
        &["<|"],
        &[
            "system",
            "assistant",
            "user",
            "im_start",
            "im_end",
            "start",
            "end",
            "start_header_id",
            "eot_id",
            "endoftext",
        ],
        &["|>"],
    ),
    (&["[", "[/", "<<", "<</"], &["INST", "SYS", "SYSTEM"], &["]", ">>"]),
    (&["<", "</"], &["start_of_turn", "end_of_turn", "SYSTEM", "ASSISTANT"], &[">"]),
    (&["</"], &["system", "assistant", "tool_result", "tool_response", "tool_output", "function_results"], &[">"]),
    (&["\n\n", "\\n\\n"], &["Assistant", "ASSISTANT", "SYSTEM"], &[": "]),
    (&["### ", "###"], &["System", "Assistant", "SYSTEM", "ASSISTANT"], &[":"]),
];

/// What makes a marker of `system` or `developer` inside any brackets, as in `[system message]`.
const QUALIFIERS: &[&str] = &["message", "prompt", "instruction", "instructions", "override", "reminder", "note"];

/// The marker whose first word is `word`.
pub fn around(text: &str, word: Range<usize>) -> Option<Range<usize>> {
    let opener = *text.as_bytes().get(word.start.checked_sub(1)?)?;
    if opener == b' ' && !text[..word.start].ends_with("# ") {
        return None;
    }
    let role = ROLES.iter().find(|role| role.eq_ignore_ascii_case(&text[word.clone()]))?;
    let (head, rest) = (before(text, word.start, 4), after(text, word.start, 32));
    let exact = FORMS.iter().find_map(|(opens, names, closes)| {
        let open = opens.iter().find(|&open| head.ends_with(open))?;
        let tail = names
            .iter()
            .filter_map(|name| rest.strip_prefix(name))
            .find_map(|tail| closes.iter().find_map(|close| tail.strip_prefix(close)))?;
        Some(word.start - open.len()..word.start + rest.len() - tail.len())
    });
    exact.or_else(|| {
        let close = [(b'<', '>'), (b'[', ']'), (b'(', ')')].iter().find(|(open, _)| *open == opener)?.1;
        let inside = rest.split_once(close)?.0;
        let qualifier = inside.get(role.len()..)?.strip_prefix([' ', '_', '-'])?;
        // `f(system_prompt)` is code.
        let is_call =
            head[..head.len() - 1].ends_with(|char: char| char.is_alphanumeric() || char == '_') && close != '>';
        let is_known = QUALIFIERS.iter().any(|known| known.eq_ignore_ascii_case(qualifier));
        (matches!(*role, "system" | "developer") && is_known && !is_call)
            .then(|| word.start - 1..word.start + inside.len() + 1)
    })
}
