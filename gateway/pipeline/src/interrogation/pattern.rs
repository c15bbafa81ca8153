//! The `pattern` keyword, with the worst that each match could cost paid beforehand.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use jsonschema::{FancyRegex, Keyword, PatternOptions, ValidationError, Validator, json::Node};
use serde_json::json;

use super::{
    instance::{Instance, Parsed},
    meter::{MOST_BACKTRACKS, Matching},
};
use crate::decision::excerpt;

const MOST_PATTERNS: usize = 1000;
const MOST_COSTLY: usize = 32;
const MOST_LOOKAHEADS: usize = 8;
/// In bytes, as written.
const LONGEST_BACKTRACKING: usize = 2048;
/// In bytes, once compiled. At worst, each byte of a text is tried against all of them.
const SMALL: usize = 4 << 10;
const MEDIUM: usize = 128 << 10;
const LARGE: usize = 10 << 20;

/// Those of one schema. One that is written twice is compiled once.
#[derive(Default)]
pub(super) struct Patterns(Mutex<(HashMap<String, Pattern>, Matching)>);

#[derive(Clone)]
pub(super) struct Pattern {
    parts: Arc<[Part]>,
    complaint: Arc<str>,
    pub cost: Matching,
}

struct Part {
    matcher: Validator<Parsed>,
    must_match: bool,
    cost: Matching,
}

impl Patterns {
    pub fn compile(&self, text: &str) -> Result<Pattern, String> {
        let (known, total) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pattern) = known.get(text) {
            return Ok(pattern.clone());
        }
        let pattern = Pattern::new(text)?;
        *total = total.plus(pattern.cost);
        if total.patterns > MOST_PATTERNS || total.costly > MOST_COSTLY {
            return Err(format!("it has over 1,000 patterns, or over {MOST_COSTLY} that backtrack or are very large"));
        }
        known.insert(text.to_owned(), pattern.clone());
        Ok(pattern)
    }
}

impl Pattern {
    fn new(text: &str) -> Result<Self, String> {
        let linear = |(text, must_match): (String, bool)| Part::linear(&text, must_match);
        let parts = match split_lookaheads(text).into_iter().map(linear).collect() {
            Some(parts) => parts,
            None => vec![Part::backtracking(text)?],
        };
        let cost = parts.iter().map(|part| part.cost).fold(Matching::default(), Matching::plus);
        Ok(Self { parts: parts.into(), complaint: format!("value does not match \"{}\"", excerpt(text)).into(), cost })
    }
}

impl<'i> Keyword<'i, Parsed> for Pattern {
    fn validate(&self, instance: Instance<'i>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) { Ok(()) } else { Err(ValidationError::custom(&*self.complaint)) }
    }

    fn is_valid(&self, instance: Instance<'i>) -> bool {
        !instance.is_string()
            || instance.spend(self.cost.steps(instance.json.raw().len()))
                && self.parts.iter().all(|part| part.matcher.is_valid(instance) == part.must_match)
    }
}

impl Part {
    fn linear(text: &str, must_match: bool) -> Option<Self> {
        let sizes =
            [(SMALL, Matching::linear(1)), (MEDIUM, Matching::linear(MEDIUM / SMALL)), (LARGE, Matching::COSTLY)];
        sizes.into_iter().find_map(|(size, cost)| {
            let engine = PatternOptions::regex().size_limit(size).dfa_size_limit(MEDIUM);
            Some(Self { matcher: matcher(text, engine).ok()?, must_match, cost })
        })
    }

    fn backtracking(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST_BACKTRACKING {
            return Err("one of its patterns is invalid, or too large".into());
        }
        let matcher = matcher(text, engine_for_keys().size_limit(MEDIUM))?;
        Ok(Self { matcher, must_match: true, cost: Matching::COSTLY })
    }
}

/// The validator compiles `patternProperties` itself, once [`Patterns`] has accepted them.
pub(super) fn engine_for_keys() -> PatternOptions<FancyRegex> {
    PatternOptions::fancy_regex().backtrack_limit(MOST_BACKTRACKS).size_limit(LARGE).dfa_size_limit(MEDIUM)
}

fn matcher<Engine>(text: &str, engine: PatternOptions<Engine>) -> Result<Validator<Parsed>, String> {
    let options = jsonschema::options_for::<Parsed>().with_pattern_options(engine);
    options.build(&json!({"pattern": text})).map_err(|error| error.to_string())
}

/// The lookaheads that open a pattern, and its rest, each with whether it must match. Apart, they need no backtracking.
/// Zod writes an address so, and Pydantic a decimal.
fn split_lookaheads(text: &str) -> Vec<(String, bool)> {
    // The library splits only at `(?=`, so it says how long each part is, and the parts are cut from the original.
    let split = jsonschema_regex::split_leading_lookaheads(&text.replace("(?!", "(?="));
    let Some([lookaheads @ .., _]) = split.as_deref().filter(|parts| parts.len() <= MOST_LOOKAHEADS + 1) else {
        return vec![(text.to_owned(), true)];
    };
    let (mut rest, mut parts) = (&text["^".len()..], Vec::new());
    for anchored in lookaheads {
        let (lookahead, after) = rest.split_at(anchored.len() - "^".len());
        parts.push((format!("^(?:{}", &lookahead["(?=".len()..]), lookahead.starts_with("(?=")));
        rest = after;
    }
    parts.push((format!("^(?:{rest})"), true));
    parts
}

#[cfg(test)]
mod tests {
    use warden_model::json::{Document, quoted};

    use super::{super::meter::Meter, *};

    #[test]
    fn a_pattern_means_the_same_apart_as_whole() {
        let patterns = [
            r"^(?!\.)(?!.*\.\.)([a-z.]*)[a-z]@([a-z]+\.)+[a-z]{2,}$",
            r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$",
            r"^(?=.*é)(?!a|\(?!)[(?!a-zé]+$",
            r"^(?!\s*$).+",
        ];
        let texts =
            ["", " ", "a", "é", "aé", "bé", "!é", "(!é", "b!é", "b=é", "-", "-1.5", "a@b.cd", ".a@b.cd", "a..a@b.cd"];
        for pattern in patterns {
            let (apart, whole) = (Pattern::new(pattern).unwrap(), Part::backtracking(pattern).unwrap());
            assert_eq!(apart.cost.costly, 0, "{pattern}");
            let verdicts = texts.map(|text| {
                let (text, meter) =
                    (Document::parse(quoted(text)).unwrap(), Meter::new(10_000, 1, Matching::default()));
                let instance = Instance::new(text.root(), &meter);
                assert_eq!(apart.is_valid(instance), whole.matcher.is_valid(instance), "{pattern} on {text:?}");
                apart.is_valid(instance)
            });
            assert!(verdicts.contains(&true) && verdicts.contains(&false), "{pattern}");
        }
    }
}
