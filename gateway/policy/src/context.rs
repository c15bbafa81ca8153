//! Cedar's `context`: its shape at load, and its value for one call.

mod arguments;
pub mod history;
mod number;

use std::sync::Arc;

use cedar_policy_core::ast::{Context, Value};
use warden_model::{DriftLevel, Integrity, Risk, Sensitivity, json::Json};

pub use self::arguments::Fault;
use self::arguments::{Converter, Problem};
use crate::{
    Facts, Severity, Standing, Trust,
    names::Names,
    places::{self, Patterns},
    reads::Wanted,
    shape::{self, Field, Record, Shape},
};

pub const ARGS: &str = "args";
pub const DRIFT: &str = "drift";
pub const DRIFT_LEVEL: &str = "drift_level";
pub const ORIGIN: &str = "origin";
pub const TRUST: &str = "trust";
pub const TRUST_TIER: &str = "trust_tier";
pub const PLACES: [&str; 3] = [HOSTS, READS, WRITES];
/// What is known only once the stages have seen a call's final arguments.
pub const MEASURED: [&str; 9] = [ANOMALY, DRIFT, DRIFT_LEVEL, HOSTS, ORIGIN, PLAN, READS, RISK, WRITES];
pub const HISTORY: &str = "history";
pub const HOSTS: &str = "hosts";
const ANOMALY: &str = "anomaly";
const READS: &str = "reads";
const WRITES: &str = "writes";
const INTEGRITY: &str = "integrity";
const PLAN: &str = "plan";
const RISK: &str = "risk";
const SENSITIVITY: &str = "sensitivity";
const USER: &str = "user";

pub fn shape(input_schema: Json, wanted: &Wanted) -> Record {
    use Risk::*;
    let one_of = |names: &[&str]| Field::required(Shape::String(Some(owned(names))));
    let fields = wanted.fields.iter().map(|(name, inside)| {
        let field = match name.as_str() {
            ANOMALY => one_of(&Severity::ALL.map(Severity::as_str)),
            ARGS => Field::required(shape::arguments(input_schema, inside)),
            DRIFT => Field::optional(Shape::Decimal),
            DRIFT_LEVEL => Field::optional(Shape::String(Some(owned(&DriftLevel::ALL.map(DriftLevel::as_str))))),
            HISTORY => Field::required(history::shape(inside)),
            HOSTS | READS | WRITES => Field::required(places::shape(inside)),
            INTEGRITY | ORIGIN => one_of(&Integrity::ALL.map(Integrity::as_str)),
            PLAN => one_of(&Standing::ALL.map(Standing::as_str)),
            RISK => one_of(&[Read, Reversible, Irreversible].map(Risk::as_str)),
            SENSITIVITY => one_of(&Sensitivity::ALL.map(Sensitivity::as_str)),
            TRUST => Field::required(Shape::Long),
            TRUST_TIER => one_of(&Trust::TIERS),
            USER => Field::optional(Shape::String(None)),
            _ => Field::optional(Shape::Undeclared(owned(&[
                ANOMALY,
                ARGS,
                DRIFT,
                DRIFT_LEVEL,
                HISTORY,
                HOSTS,
                INTEGRITY,
                ORIGIN,
                PLAN,
                READS,
                RISK,
                SENSITIVITY,
                TRUST,
                TRUST_TIER,
                USER,
                WRITES,
            ]))),
        };
        (name.clone(), field)
    });
    Record { fields: fields.collect(), whole: false }
}

/// A value that does not fit its shape is left out and comes back as a fault. A policy that reads it must not be
/// evaluated.
pub fn value(shape: &Record, facts: &Facts, patterns: &Patterns, names: &Names) -> (Context, Vec<Fault>) {
    let mut converter = Converter::new(names);
    let fields = shape.fields.iter().filter_map(|(name, field)| {
        converter.member(name, |converter| match name.as_str() {
            ANOMALY => Ok(Some(facts.anomaly.as_str().into())),
            ARGS => converter.arguments(&field.shape, facts.args).map(Some),
            DRIFT => facts.drift.map(|drift| rounded(drift, names)).transpose(),
            DRIFT_LEVEL => Ok(facts.drift_level.map(|level| level.as_str().into())),
            HISTORY => history::value(&field.shape, facts.history).map(Some),
            HOSTS => Ok(Some(patterns.hosts(facts.hosts))),
            READS => Ok(Some(patterns.reads(facts.reads))),
            WRITES => Ok(Some(patterns.writes(facts.writes))),
            ORIGIN => Ok(Some(facts.origin.as_str().into())),
            INTEGRITY => Ok(Some(facts.seen.integrity.as_str().into())),
            PLAN => Ok(Some(facts.plan.as_str().into())),
            RISK => Ok(Some(facts.risk.as_str().into())),
            SENSITIVITY => Ok(Some(facts.seen.sensitivity.as_str().into())),
            TRUST => Ok(Some(i64::from(facts.trust.points()).into())),
            TRUST_TIER => Ok(Some(facts.trust.tier().into())),
            USER => Ok(facts.user.map(Value::from)),
            _ => Err(Problem::Undeclared),
        })
    });
    (Context::Value(Arc::new(fields.collect())), converter.faults)
}

/// Whether the value has the field's type, as far as Cedar's types can say.
pub fn fits(field: &Field, value: Json, names: &Names) -> bool {
    let mut converter = Converter::new(names);
    match &field.shape {
        Shape::Untyped(_) => true,
        _ if value.is_null() => field.nullable,
        Shape::String(Some(choices)) => value.as_str().is_some_and(|text| choices.iter().any(|choice| *choice == text)),
        shape => converter.arguments(shape, Some(value)).is_ok() && converter.faults.is_empty(),
    }
}

fn rounded(measurement: f32, names: &Names) -> Result<Value, Problem> {
    number::decimal(&format!("{measurement:.4}"), names).ok_or(Problem::NotDecimal)
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}
