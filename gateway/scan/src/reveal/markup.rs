//! HTML that a browser or a Markdown viewer would not show.

use std::sync::LazyLock;

use memchr::memchr;
use regex::bytes::Regex;

use super::{Hidden, HiddenKind};
use crate::shapes::compile;

static HIDES: LazyLock<Regex> = LazyLock::new(|| {
    compile(concat!(
        r#"(?i)\shidden(?:[\s=]|$)|display\s*:\s*none|visibility\s*:\s*hidden|(?:left|top|indent)\s*:\s*-\d{4}"#,
        r#"|[\s;"'](?:(?:font-size|opacity|(?:max-)?height)\s*:\s*0(?:\.0\d*)?(?:px|pt|r?em|%)?|font-size\s*:\s*1p[xt]"#,
        r#"|color\s*:\s*(?:transparent|white|\#fff(?:fff)?))\s*[;"'!\\]"#,
    ))
});

pub fn find(text: &str, found: &mut Vec<Hidden>) {
    let mut from = 0;
    while let Some(start) = memchr(b'<', &text.as_bytes()[from..]).map(|at| from + at) {
        let rest = &text[start + 1..];
        let hidden = comment(rest).or_else(|| element(rest));
        from = start + 1 + hidden.map_or(0, |(.., length)| length);
        found.extend(hidden.map(|(kind, inside, _)| Hidden::ordinary(kind, start..from, inside.trim().to_owned())));
    }
}

/// What the comment holds, and where it ends. One that is never closed hides all the rest.
fn comment(rest: &str) -> Option<(HiddenKind, &str, usize)> {
    let body = rest.strip_prefix("!--")?;
    let (inside, tail) = body.split_once("-->").unwrap_or((body, ""));
    Some((HiddenKind::HtmlComment, inside, rest.len() - tail.len()))
}

fn element(rest: &str) -> Option<(HiddenKind, &str, usize)> {
    let end = memchr::memchr2(b'<', b'>', rest.as_bytes()).filter(|&end| rest[end..].starts_with('>'))?;
    let (tag, body) = (&rest[..end], &rest[end + 1..]);
    let name = tag.split_once(|char: char| !char.is_ascii_alphanumeric())?.0;
    let is_void = ["", "img", "input", "br", "hr", "meta", "link"].iter().any(|void| void.eq_ignore_ascii_case(name));
    if is_void || tag.ends_with('/') || !HIDES.is_match(tag.as_bytes()) {
        return None;
    }
    let is_named = |tag: &str| {
        let other = tag.bytes().take_while(u8::is_ascii_alphanumeric).count();
        tag[..other].eq_ignore_ascii_case(name)
    };
    let mut depth = 1_usize;
    let close = memchr::memchr_iter(b'<', body.as_bytes()).find(|&at| {
        match body[at + 1..].strip_prefix('/') {
            Some(closing) => depth -= usize::from(is_named(closing)),
            None => depth += usize::from(is_named(&body[at + 1..])),
        }
        depth == 0
    });
    let inside = &body[..close.unwrap_or(body.len())];
    Some((HiddenKind::HiddenElement, inside, end + 1 + inside.len()))
}
