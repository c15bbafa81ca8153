//! Plans and policies' test cases. Both are YAML or JSON, and hold tools' arguments.

use std::path::Path;

use bytesize::ByteSize;
use serde::de::DeserializeOwned;
use serde_saphyr::{
    Error,
    granit_parser::{Event, Parser, ScalarStyle},
};

use crate::{
    ConfigError, document,
    error::{Problem, Span, suggest},
    text_file,
};

struct Kind {
    largest: ByteSize,
    page: &'static str,
    /// What to say of an empty file, and the advice.
    when_empty: [&'static str; 2],
}

pub fn read_plan<T: DeserializeOwned>(file: &Path) -> Result<T, ConfigError> {
    read(file, &Kind { largest: ByteSize::mib(1), page: "plans", when_empty: ["there is no plan", "add `steps`"] })
}

pub fn read_cases<T: DeserializeOwned>(file: &Path) -> Result<Vec<T>, ConfigError> {
    let when_empty = ["there are no cases", "write a list of them"];
    read(file, &Kind { largest: ByteSize::mib(8), page: "policy-tools", when_empty })
}

fn read<T: DeserializeOwned>(file: &Path, kind: &Kind) -> Result<T, ConfigError> {
    // An argument's values have no declared type, and `no` or `007` must stay the text that was written.
    let options = serde_saphyr::options! {
        with_snippet: false,
        reject_unsupported_tags: true,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        budget: document::budget(),
    };
    let unreadable = |cause| Span::default().problem(format!("{cause}"), "name a YAML or JSON file").in_file(file, "");
    let text = text_file::read(file, kind.largest).map_err(unreadable)?;
    let plan = serde_saphyr::from_str_with_options(&text, options).map_err(|error| explain(&error, &text, kind));
    plan.and_then(|plan| lost_plus(&text).map_or(Ok(plan), Err)).map_err(|problem| problem.in_file(file, &text))
}

/// `to: +4412` would allow 4412, and not the telephone number that was meant.
fn lost_plus(text: &str) -> Option<Problem> {
    Parser::new_from_str(text).map_while(Result::ok).find_map(|(event, place)| {
        let Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } = event else { return None };
        let span = Span { line: place.start.line() as u64, offset: place.start.index(), length: place.len() };
        let is_number = value.strip_prefix('+')?.parse::<f64>().is_ok();
        is_number.then(|| span.problem("YAML reads this as a number, without its `+`", "quote it, or drop the `+`"))
    })
}

fn explain(error: &Error, text: &str, kind: &Kind) -> Problem {
    let span = error.location().map(Span::from).unwrap_or_default();
    match error.original_error() {
        Error::Message { msg, .. } => {
            span.problem(msg.replace(char::is_control, " "), format!("see docs/{}.md", kind.page))
        }
        Error::InvalidScalar { .. } => span.problem("expected a whole number", "write one such as `2`, with no quotes"),
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            span.problem("unknown value", suggest(variant, expected.iter().copied()))
        }
        Error::Eof { .. } => span.problem(kind.when_empty[0], kind.when_empty[1]),
        _ => document::explain(error, text),
    }
}
