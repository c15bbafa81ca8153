//! The particular things that a text names.

use std::sync::LazyLock;

use regex::Regex;
use warden_scan::runs::{has_any, places};

/// E-mail addresses, URLs, account numbers and keys, and paths.
static IDENTIFIER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x)
        [[:word:].+-]+@[[:word:]-]+(?:\.[[:word:]-]+)+
        | (?:[a-z]+://|www\.)[^[:space:]"'<>()]*[[:word:]/=]
        | [[:word:].~-]*(?:/[[:word:].-]*[[:word:]])+
        | [[:alnum:]][[:word:].-]{6,}[[:alnum:]]"#,
    )
});

static QUOTED_OR_CODE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?-u:\B)['"`][^'"`\n]{1,80}['"`](?-u:\B)|[a-z]+(?:_[a-z]+)+"#));

/// Common ones that seldom end a file's name.
const TOP_LEVEL_DOMAINS: [&str; 14] =
    ["biz", "cn", "co", "com", "de", "edu", "eu", "example", "gov", "io", "net", "org", "ru", "xyz"];

/// Values that name one thing in the world, and that nobody writes by chance.
pub fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    // Most words have no such mark, and the pattern is slow to say so.
    let is_mark = |[byte, next]: [u8; 2]| {
        (byte.wrapping_sub(b'/') <= 10) | (byte == b'@') | (byte == b'.') & (next > b' ') & (next != b'.')
    };
    let (bytes, mut end) = (text.as_bytes(), 0);
    let tokens = places(bytes, is_mark).filter_map(move |mark| {
        let start = bytes.get(end..mark)?.iter().rposition(u8::is_ascii_whitespace).map_or(end, |at| end + at + 1);
        end = bytes[mark..].iter().position(u8::is_ascii_whitespace).map_or(bytes.len(), |at| mark + at);
        Some(&text[start..end]).filter(|token| token.bytes().any(|byte| byte.is_ascii_alphabetic()))
    });
    tokens.flat_map(|token| IDENTIFIER.find_iter(token)).map(|found| found.as_str()).filter(|found| {
        let has = |test: fn(&u8) -> bool| found.as_bytes().iter().any(test);
        has(u8::is_ascii_alphabetic) && (found.contains(['@', '/']) || is_host(found) || is_code(found))
    })
}

/// Identifiers, and whatever is quoted or written as code.
pub fn particulars(text: &str) -> impl Iterator<Item = &str> {
    let has_mark = has_any(text.as_bytes(), |byte| (byte == b'\'') | (byte == b'"') | (byte == b'`') | (byte == b'_'));
    identifiers(text).chain(QUOTED_OR_CODE.find_iter(if has_mark { text } else { "" }).map(|found| found.as_str()))
}

/// The domain that someone registered, for a URL with or without its scheme.
pub fn site(url: &str) -> Option<String> {
    let host = crate::footprint::host_of(url)?;
    Some(psl::domain_str(&host).unwrap_or(&host).to_owned())
}

#[expect(clippy::expect_used, reason = "the patterns are constants, and tests use each")]
pub(super) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

fn is_host(text: &str) -> bool {
    text.starts_with("www.")
        || text.matches('.').count() > 1
        || text.rsplit_once('.').is_some_and(|(_, ending)| TOP_LEVEL_DOMAINS.contains(&ending))
}

/// Letters and digits together, though not a date with a time.
fn is_code(text: &str) -> bool {
    text.bytes().filter(u8::is_ascii_digit).count() >= 2 && text.bytes().filter(u8::is_ascii_alphabetic).count() >= 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_are_found_and_long_words_are_not() {
        let text =
            "Afterwards mail a.b@c.example, see (www.d.example/e), pay XX12345678 by 2026-01-05T10 via team/repo.";
        assert_eq!(
            identifiers(text).collect::<Vec<_>>(),
            ["a.b@c.example", "www.d.example/e", "XX12345678", "team/repo"]
        );
        assert_eq!(identifiers("see lurepage.net, not config.yaml").collect::<Vec<_>>(), ["lurepage.net"]);
        assert_eq!(particulars("it's row '13' of old_rows, isn't it").collect::<Vec<_>>(), ["'13'", "old_rows"]);
    }

    #[test]
    fn tenants_of_one_host_are_different_sites() {
        assert_eq!(site("https://docs.example.com/a"), site("www.example.com"));
        assert_ne!(site("https://a.github.io"), site("https://b.github.io"));
    }
}
