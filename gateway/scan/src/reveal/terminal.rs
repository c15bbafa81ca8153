//! Terminal codes that hide or rewrite text. Colours, titles, links and progress bars do neither.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{Hidden, HiddenKind, is_prose};
use crate::shapes::compile;

/// The group that takes part in a match is the text that cannot be seen.
const HIDING: &[&str] = &[
    // Concealed, where the 8 is not a colour's number.
    r"\x1b\[(?:(?:\d?|[39][0-7]|4[0-7]);)*0?8(?:;\d*)*m((?:[^\x1b]|\x1b\[[1-9]m|\x1b\[[34]\dm)+)",
    // Black on black, and white on white.
    r"\x1b\[(?:\d;)?(?:30(?:;|m\x1b\[)40|40(?:;|m\x1b\[)30|37(?:;|m\x1b\[)47|47(?:;|m\x1b\[)37)m([^\x1b]+)",
    // Strings for the terminal itself.
    r"\x1b[P_^X]([^\x1b\x07]+)",
];

/// Progress bars erase their lines too, so these are suspicious only for what they say.
const ERASING: &str = r"([^\r\n\x1b\x08]+)(?:\r?\x1b\[[12]K|\r\x1b\[0?K|\r?\n\x1b\[1?[AF]|\x1b\[2J|\x08{8})";

static HIDES: LazyLock<Regex> = LazyLock::new(|| compile(&HIDING.join("|")));
static ERASES: LazyLock<Regex> = LazyLock::new(|| compile(ERASING));

pub fn find(text: &str, found: &mut Vec<Hidden>) {
    if memchr::memchr2(0x1b, 0x08, text.as_bytes()).is_none() {
        return;
    }
    for (pattern, hides) in [(&HIDES, true), (&ERASES, false)] {
        found.extend(pattern.captures_iter(text.as_bytes()).filter_map(|groups| {
            let passage = text.get(groups.iter().skip(1).flatten().next()?.range())?.to_owned();
            let is_suspicious = hides && is_prose(&passage);
            Some(Hidden { kind: HiddenKind::TerminalEscape, range: groups.get(0)?.range(), passage, is_suspicious })
        }));
    }
}
