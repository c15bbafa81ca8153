use std::path::Path;

use miette::{MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};

use super::{Span, is_word};

const LONGEST_SHOWN: usize = 100;
const DEEPEST_INDENT: usize = 40;

/// One line of the file, cut down to its leading key and the place at fault.
///
/// A secret can stand anywhere in a file that is wrong: under a misspelt key, in a comment, after a missing quote. So
/// nothing is searched for and masked. All is left out, but for what is known to be harmless.
#[derive(Debug)]
pub struct Excerpt {
    pub line: u64,
    /// The place at fault, within `text`.
    pub mark: SourceSpan,
    file: String,
    column: usize,
    text: String,
}

impl Excerpt {
    pub fn new(file: &Path, source: &str, span: Span, shown: bool) -> Self {
        let (before, after) = split_at_char(source, span.offset);
        let before = before.rsplit(['\n', '\r']).next().unwrap_or_default();
        let (fault, after) = split_at_char(after.split(['\n', '\r']).next().unwrap_or_default(), span.length);
        // An `@` may follow a password that was pasted as part of an address.
        let harmless =
            (1..=LONGEST_SHOWN).contains(&fault.len()) && !fault.contains(|c: char| c.is_control() || c == '@');
        let (lead, fault) = (lead(before), if shown && harmless { fault } else { "[hidden]" });
        let tail = match after.trim_end() {
            tail @ ("" | ":" | ",") => tail,
            tail if tail.starts_with(':') => ": …",
            _ => " …",
        };
        Self {
            line: span.line,
            mark: (lead.len(), fault.len()).into(),
            file: file.display().to_string(),
            column: before.chars().count(),
            text: format!("{lead}{fault}{tail}"),
        }
    }
}

impl SourceCode for Excerpt {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let (text, line) = (self.text.as_bytes(), self.line as usize - 1);
        Ok(Box::new(MietteSpanContents::new_named(
            self.file.clone(),
            text,
            (0, text.len()).into(),
            line,
            self.column,
            1,
        )))
    }
}

/// The indent and the first key of what comes before the fault.
fn lead(before: &str) -> String {
    let content = before.trim_start_matches([' ', '\t', '-']);
    let indent = &before[..(before.len() - content.len()).min(DEEPEST_INDENT)];
    let (key, rest) = match content.split_once(": ") {
        Some((key, rest)) if is_word(key.trim_matches('"')) => (format!("{key}: "), rest),
        _ => (String::new(), content),
    };
    format!("{indent}{key}{}", if rest.trim().is_empty() { "" } else { "… " })
}

fn split_at_char(text: &str, count: usize) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(index, _)| index))
}
