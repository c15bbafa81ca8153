use serde_saphyr::{Error, Location};

use super::Document;
use crate::error::{Problem, Span, is_word, suggest};

/// These limits count what aliases expand to, as well as what is written.
const MOST_NODES: usize = 500_000;
const MOST_TEXT_BYTES: usize = 16 << 20;

/// Unicode sets these two aside for a program's own use.
const STAND_INS: [char; 2] = ['\u{fdd0}', '\u{fdd1}'];

pub fn parse(text: &str) -> Result<Document, Problem> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        reject_unsupported_tags: true,
        budget: budget(),
    };
    serde_saphyr::from_str_with_options(&hide_braces(text), options).map_err(|error| explain(&error, text))
}

pub fn budget() -> Option<serde_saphyr::Budget> {
    serde_saphyr::budget! {
        max_nodes: MOST_NODES,
        max_total_scalar_bytes: MOST_TEXT_BYTES,
        max_merge_keys: MOST_NODES,
        // Thousands of agents may well share one list of tools.
        enforce_alias_anchor_ratio: false,
    }
}

pub fn restore_braces(text: &str) -> String {
    text.replace(STAND_INS[0], "{").replace(STAND_INS[1], "}")
}

/// Lets `${NAME}` go unquoted inside `[…]` and `{…}`, where YAML would take its braces for a mapping.
/// One character stands in for each, so spans stay true.
fn hide_braces(text: &str) -> String {
    let mut pieces = text.split("${");
    let mut hidden = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').filter(|(inside, _)| !inside.contains(['\n', '\r', '"', '\'', '{'])) {
            Some((inside, rest)) => hidden += &format!("${}{inside}{}{rest}", STAND_INS[0], STAND_INS[1]),
            None => hidden.extend(["${", piece]),
        }
    }
    hidden
}

/// The parser's own messages may quote values, so each is worded again here.
pub fn explain(error: &Error, text: &str) -> Problem {
    let error = error.original_error();
    let span = error.location().map(Span::from).unwrap_or_default();
    if text.lines().nth((span.line as usize).wrapping_sub(1)).is_some_and(|line| line.contains(":\u{a0}")) {
        return span.problem("a no-break space follows a `:` on this line", "type an ordinary space in its place");
    }
    let about_key = |fault: &str, key: &str, help: String| {
        // With no colon after it, it may be the tail of a secret that a comma has split.
        let followed_by_colon = text.chars().skip(span.offset + span.length).find(|&c| c != ' ') == Some(':');
        if is_word(key) && followed_by_colon {
            span.problem(format!("{fault} key `{key}`"), help).shown()
        } else {
            span.problem(format!("{fault} key"), help)
        }
    };
    let expected = |what: &str| {
        span.problem(
            format!("expected {what}"),
            "check the indentation and the space after each `:`; only `#` starts a comment",
        )
    };
    match error {
        Error::SerdeUnknownField { field, expected, .. } => {
            about_key("unknown", field, suggest(field, expected.iter().copied().filter(|key| *key != "$schema")))
        }
        Error::DuplicateMappingKey { key, .. } => {
            about_key("duplicate", key.as_deref().unwrap_or_default(), "keep one of the two".to_owned())
        }
        Error::SerdeMissingField { field, .. } => {
            span.problem(format!("missing key `{field}`"), format!("add `{field}`"))
        }
        Error::NullIntoString { .. } => {
            span.problem("this has no value", "give it one; put quotes round an empty text, `~` or `null`")
        }
        Error::Unexpected { expected: "sequence start", .. } => {
            span.problem("expected a list", "write `[first, second]`")
        }
        Error::Unexpected { expected: "mapping start", .. } => expected("keys and values"),
        Error::Unexpected { expected: "string scalar", .. } => {
            span.problem("expected one value", "put quotes round text that starts with `[` or `{`, or holds `: `")
        }
        Error::Unexpected { expected: what, .. } => expected(what),
        Error::SerdeInvalidType { expected: what, .. } | Error::SerdeInvalidLength { expected: what, .. } => {
            expected(what)
        }
        Error::InvalidScalar { .. } => span.problem("expected `true` or `false`", "write one of the two"),
        Error::MultipleDocuments { .. } => span.problem("a second document starts here", "remove the `---` above"),
        Error::Eof { .. } => span.problem("there are no settings", "add `mcpServers`, or run `warden init`"),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } | Error::AliasReplayStackDepthExceeded { .. } => {
            too_large(span)
        }
        Error::ExternalMessage { msg, .. } if msg.contains("recursion limit") => too_large(span),
        Error::ExternalMessage { msg, .. } => span.problem(format!("not valid YAML: {msg}"), SYNTAX_HELP),
        _ => span.problem("not valid here", SYNTAX_HELP),
    }
}

fn too_large(span: Span) -> Problem {
    let most = format!("{MOST_NODES} values, {} MiB of text and 64 levels", MOST_TEXT_BYTES >> 20);
    span.problem("too large or too deeply nested", format!("with aliases expanded, keep it within {most}"))
}

const SYNTAX_HELP: &str =
    "indent with spaces, start comments with `#`, and quote a value that holds `: ` or starts with `*`, `@` or `!`";

impl From<Location> for Span {
    fn from(location: Location) -> Self {
        Self {
            line: location.line(),
            offset: location.span().offset() as usize,
            length: location.span().len() as usize,
        }
    }
}
