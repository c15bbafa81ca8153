//! The `pattern` keyword, with the worst that each match could cost paid beforehand.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use jsonschema::{FancyRegex, Keyword, PatternOptions, ValidationError, Validator};
use serde_json::{Value, json};

use super::instance::{Instance, Parsed};

const MOST_PATTERNS: usize = 1000;
const MOST_COSTLY: usize = 32;
const LONGEST_COSTLY: usize = 2048;
const MOST_BACKTRACKS: usize = 10_000;
/// In bytes, once compiled.
const SMALL: usize = 128 << 10;
const LARGE: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cost {
    /// In proportion to the text.
    Simple,
    /// It backtracks, or is so large that it may as well.
    Costly,
}

/// Those of one schema. One that is written twice is compiled once.
#[derive(Default)]
pub(super) struct Patterns(Mutex<HashMap<String, Pattern>>);

#[derive(Clone)]
pub(super) struct Pattern {
    matcher: Arc<Validator<Parsed>>,
    pub cost: Cost,
}

impl Cost {
    pub fn steps(self, bytes: usize) -> usize {
        match self {
            Self::Simple => bytes / 4,
            Self::Costly => MOST_BACKTRACKS / 10 + bytes.saturating_mul(bytes.max(MOST_BACKTRACKS)) / 256,
        }
    }
}

impl Patterns {
    pub fn compile(&self, text: &str) -> Result<Pattern, String> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pattern) = known.get(text) {
            return Ok(pattern.clone());
        }
        let pattern = Pattern::new(text)?;
        known.insert(text.to_owned(), pattern.clone());
        if known.len() > MOST_PATTERNS || known.values().filter(|it| it.cost == Cost::Costly).count() > MOST_COSTLY {
            return Err(format!("it has over 1,000 patterns, or over {MOST_COSTLY} that backtrack or are very large"));
        }
        Ok(pattern)
    }
}

impl Pattern {
    fn new(text: &str) -> Result<Self, String> {
        let found = |matcher, cost| Self { matcher: Arc::new(matcher), cost };
        if let Some(matcher) = linear(text, SMALL) {
            return Ok(found(matcher, Cost::Simple));
        }
        if let Some(matcher) = linear(text, LARGE) {
            return Ok(found(matcher, Cost::Costly));
        }
        if text.len() > LONGEST_COSTLY {
            return Err("one of its patterns is invalid, or too large".into());
        }
        let options = jsonschema::options_for::<Parsed>().with_pattern_options(backtracking());
        let matcher = options.build(&alone(text)).map_err(|error| error.to_string())?;
        // The validator runs the lookaheads that open a pattern as patterns of their own.
        let parts = jsonschema_regex::split_leading_lookaheads(text);
        let is_simple = parts.is_some_and(|parts| parts.iter().all(|part| linear(part, SMALL).is_some()));
        Ok(found(matcher, if is_simple { Cost::Simple } else { Cost::Costly }))
    }

    fn is_paid_for(&self, instance: Instance<'_>) -> bool {
        !jsonschema::json::Node::is_string(&instance) || instance.spend(self.cost.steps(instance.json.raw().len()))
    }
}

impl<'i> Keyword<'i, Parsed> for Pattern {
    fn validate(&self, instance: Instance<'i>) -> Result<(), ValidationError<'i>> {
        if !self.is_paid_for(instance) {
            return Ok(());
        }
        self.matcher.validate(instance).map_err(|error| ValidationError::custom(error.masked().to_string()))
    }

    fn is_valid(&self, instance: Instance<'i>) -> bool {
        self.is_paid_for(instance) && self.matcher.is_valid(instance)
    }
}

pub(super) fn backtracking() -> PatternOptions<FancyRegex> {
    PatternOptions::fancy_regex().backtrack_limit(MOST_BACKTRACKS).size_limit(SMALL)
}

fn linear(text: &str, size: usize) -> Option<Validator<Parsed>> {
    let options = jsonschema::options_for::<Parsed>().with_pattern_options(PatternOptions::regex().size_limit(size));
    options.build(&alone(text)).ok()
}

fn alone(text: &str) -> Value {
    json!({"pattern": text})
}
