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

const LARGEST_FILE: ByteSize = ByteSize::mib(1);

/// Reads a task's plan, in YAML or JSON.
pub fn read_plan<T: DeserializeOwned>(file: &Path) -> Result<T, ConfigError> {
    // A plan's values have no declared type, and `no` or `007` must stay the text that was written.
    let options = serde_saphyr::options! {
        with_snippet: false,
        reject_unsupported_tags: true,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        budget: document::budget(),
    };
    let unreadable = |cause| Span::default().problem(format!("{cause}"), "name a YAML or JSON file").in_file(file, "");
    let text = text_file::read(file, LARGEST_FILE).map_err(unreadable)?;
    let plan = serde_saphyr::from_str_with_options(&text, options).map_err(|error| explain(&error, &text));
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

fn explain(error: &Error, text: &str) -> Problem {
    let span = error.location().map(Span::from).unwrap_or_default();
    match error.original_error() {
        Error::Message { msg, .. } => span.problem(msg.replace(char::is_control, " "), "see docs/plans.md"),
        Error::InvalidScalar { .. } => span.problem("expected a whole number", "write one such as `2`, with no quotes"),
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            span.problem("unknown value", suggest(variant, expected.iter().copied()))
        }
        Error::Eof { .. } => span.problem("there is no plan", "add `steps`"),
        _ => document::explain(error, text),
    }
}
