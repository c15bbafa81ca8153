//! `limits`, and when a task is suspended.

use std::time::Duration;

use warden_model::{
    Bound, Limit, Patience, Per, Scope,
    number::{PLACES, scaled},
};

use super::{
    Reader,
    callers::{Servers, scope},
};
use crate::{
    document::{self, Document, Located, Text},
    error::Problem,
};

const DEFAULT_PATIENCE: Patience = Patience { refusals: 10, window: Duration::from_secs(60) };

pub fn limit(reader: &Reader<'_>, written: &Located<document::Limit>, servers: &Servers) -> Result<Limit, Problem> {
    let limit = &written.value;
    let per = match reader.variant(&limit.per.value.0, limit.per.span)? {
        document::Per::Task => Per::Task,
        document::Per::User => Per::User,
        document::Per::Agent => Per::Agent,
    };
    if per != Per::Task && limit.window.is_none() {
        return Err(limit
            .per
            .span
            .problem("a limit per user or agent needs a `window`", "add one, such as `window: 1h`")
            .shown());
    }
    Ok(Limit {
        tools: tools(reader, &limit.tools, servers)?,
        bound: bound(reader, written, servers)?,
        per,
        window: reader.optional(&limit.window, Reader::duration)?,
        line: written.span.line,
    })
}

pub fn patience(reader: &Reader<'_>, document: &Document) -> Result<Option<Patience>, Problem> {
    let parse = |text: &str| match text {
        "never" => Some(None),
        _ => text.parse().ok().filter(|refusals| (2..=1000).contains(refusals)).map(Some),
    };
    let refusals = reader.optional(&document.suspend_after, |reader, text| {
        reader.parse(text, "a number from 2 to 1000", "write it as in `10`, or write `never`", parse)
    })?;
    let window = reader.optional(&document.suspend_window, Reader::duration)?.unwrap_or(DEFAULT_PATIENCE.window);
    Ok(refusals.unwrap_or(Some(DEFAULT_PATIENCE.refusals)).map(|refusals| Patience { refusals, window }))
}

fn bound(reader: &Reader<'_>, written: &Located<document::Limit>, servers: &Servers) -> Result<Bound, Problem> {
    let document::Limit { max, sum, after, never_after, .. } = &written.value;
    let amount = |text: &str| text.parse::<f64>().ok().and(scaled(text, PLACES))?.try_into().ok();
    Ok(match (max, sum, after, never_after) {
        (Some(max), None, None, None) => {
            Bound::Calls(
                reader.parse(max, "a whole number", "write digits only, as in `1000`", |text| text.parse().ok())?,
            )
        }
        (Some(max), Some(sum), None, None) => Bound::Sum {
            argument: reader.filled(sum)?.split('.').map(Into::into).collect(),
            max: reader.parse(max, "an amount", "write it as in `1000` or `99.50`", amount)?,
        },
        (None, None, Some(earlier), None) => Bound::After(tools(reader, earlier, servers)?),
        (None, None, None, Some(earlier)) => Bound::NeverAfter(tools(reader, earlier, servers)?),
        _ => {
            let message = "a limit has exactly one of `max`, `after` and `never_after`";
            return Err(written.span.problem(message, "write a limit for each; `sum` goes with `max`"));
        }
    })
}

fn tools(reader: &Reader<'_>, written: &Located<Vec<Text>>, servers: &Servers) -> Result<Scope, Problem> {
    if written.value.is_empty() {
        return Err(written.span.problem("this limit covers no tools", "list some, or write `[\"*\"]` for all"));
    }
    scope(reader, &written.value, servers)
}
