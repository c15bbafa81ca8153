//! `context.history`: how often the task has called the actions that policies ask about.

use cedar_policy_core::ast::Value;

use super::arguments::Problem;
use crate::{
    Past,
    reads::Wanted,
    shape::{Field, Record, Shape},
};

const CALLS: &str = "calls";
const SUCCESSES: &str = "successes";

pub fn shape(wanted: &Wanted) -> Shape {
    let count = |name: &str, _: &Wanted| match name {
        CALLS | SUCCESSES => Field::required(Shape::Long),
        _ => Field::optional(Shape::Undeclared(vec![CALLS.into(), SUCCESSES.into()])),
    };
    record(wanted, |_, inside| Field::required(record(inside, count)))
}

pub fn actions(shape: &Shape) -> impl Iterator<Item = &str> {
    let record = if let Shape::Record(record) = shape { Some(record) } else { None };
    record.into_iter().flat_map(|record| record.fields.keys().map(|name| name.as_str()))
}

pub fn value(shape: &Shape, history: &[Past]) -> Result<Value, Problem> {
    let long = |count: u64| Value::from(i64::try_from(count).unwrap_or(i64::MAX));
    let counts = actions(shape).map(|action| {
        let past = history.iter().find(|past| past.action == action).ok_or(Problem::Missing)?;
        Ok((action, Value::record([(CALLS, long(past.calls)), (SUCCESSES, long(past.successes))], None)))
    });
    Ok(Value::record(counts.collect::<Result<Vec<_>, _>>()?, None))
}

fn record(wanted: &Wanted, field: impl Fn(&str, &Wanted) -> Field) -> Shape {
    let fields = wanted.fields.iter().map(|(name, inside)| (name.clone(), field(name, inside)));
    Shape::Record(Record { fields: fields.collect(), whole: false })
}
