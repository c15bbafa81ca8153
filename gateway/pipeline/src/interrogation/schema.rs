use std::sync::Arc;

use jsonschema::{Draft, Keyword, ValidationError, Validator, error::ValidationErrorKind};
use serde_json::Value;
use warden_model::json::{Json, Kind};

use super::{
    instance::{Instance, Parsed, to_value},
    meter::Meter,
    pattern::{self, Patterns},
    spread::{self, Spread},
};

/// All of Kubernetes' types together come to 1.7 MiB.
const LARGEST: usize = 4 << 20;
/// What any call may spend, what each byte of its arguments adds, and the most that this can come to.
const STEPS: usize = 2_000_000;
const STEPS_FOR_A_BYTE: usize = 16;
const MOST_STEPS: usize = 64_000_000;
/// The validator recurses through a schema's height once for each level of the arguments.
const DEEPEST_RECURSION: usize = 512;
/// Explaining a failure under a recursive `anyOf` doubles in cost with each level. Finding that there is one does not.
const DEEPEST_EXPLAINED: usize = 6;
const STEPS_TO_EXPLAIN: usize = 500_000;

/// A compiled input schema.
pub struct Schema {
    validator: Validator<Parsed>,
    spread: Spread,
}

pub(super) struct TooCostly;

impl Schema {
    pub(crate) fn compile(schema: Json<'_>) -> Result<Self, String> {
        if schema.raw().len() > LARGEST {
            return Err("it is larger than 4 MiB".into());
        }
        let has_within = |keyword| schema.descendants().skip(1).any(|part| is_set(part, keyword));
        if (has_within("$id") || has_within("id")) && (has_within("$dynamicAnchor") || has_within("$recursiveAnchor")) {
            return Err("it has dynamic anchors in schemas of their own, so its references cannot be followed".into());
        }
        let value = to_value(schema);
        Self::in_draft(&value, None).or_else(|error| match schema.get("$schema") {
            // Before 2025-11-25 MCP named no dialect, and most servers meant draft 7.
            None => Self::in_draft(&value, Some(Draft::Draft7)).map_err(|_| error),
            Some(_) => Err(error),
        })
    }

    fn in_draft(schema: &Value, draft: Option<Draft>) -> Result<Self, String> {
        let patterns = Arc::new(Patterns::default());
        let spread = spread::measure(schema, draft.unwrap_or(Draft::default().detect(schema)), &patterns)?;
        // Servers differ on formats, so they are left to the server. Nothing is ever fetched.
        let options = jsonschema::options_for::<Parsed>().should_validate_formats(false).offline();
        let options =
            options.with_pattern_options(pattern::engine_for_keys()).with_keyword("pattern", move |_, text, _| {
                let pattern =
                    text.as_str().map_or(Err("a `pattern` is not a string".into()), |text| patterns.compile(text));
                Ok(Box::new(pattern.map_err(ValidationError::schema)?) as Box<dyn for<'i> Keyword<'i, Parsed>>)
            });
        let options = match draft {
            Some(draft) => options.with_draft(draft),
            None => options,
        };
        Ok(Self { validator: options.build(schema).map_err(|error| error.to_string())?, spread })
    }

    pub(super) fn meter(&self, arguments: Json<'_>) -> Meter {
        let steps = STEPS.saturating_add(STEPS_FOR_A_BYTE.saturating_mul(arguments.raw().len())).min(MOST_STEPS);
        Meter::new(steps, 1 + self.spread.width / 16, self.spread.keys)
    }

    /// Gives the way in which the arguments do not fit, without their values, which may be secret.
    pub(super) fn check(&self, arguments: Json<'_>, meter: &Meter) -> Result<Option<String>, TooCostly> {
        let levels = DEEPEST_RECURSION / self.spread.height.max(1);
        if arguments.size() > levels && is_deeper(arguments, levels) {
            return Err(TooCostly);
        }
        let fits = self.validator.is_valid(Instance::new(arguments, meter));
        if meter.is_spent() {
            return Err(TooCostly);
        }
        let unexplained = || "they are too large, or nest too deeply, for Warden to say where".to_owned();
        Ok((!fits).then(|| self.explain(arguments).unwrap_or_else(unexplained)))
    }

    fn explain(&self, arguments: Json<'_>) -> Option<String> {
        let meter = self.meter_for_errors(arguments)?;
        let error = self.validator.validate(Instance::new(arguments, &meter)).err().filter(|_| !meter.is_spent())?;
        Some(match error.instance_path().as_str() {
            "" => error.masked().to_string(),
            path => format!("at {path}, {}", error.masked()),
        })
    }

    /// Whether each fault is only that an argument has the type that one of these output schemas gives its name.
    pub(crate) fn fits_with_types_of(&self, outputs: &[Json<'_>], arguments: Json<'_>) -> bool {
        let Some(meter) = self.meter_for_errors(arguments).filter(|_| !outputs.is_empty()) else { return false };
        let is_passed_on = |name: &str| {
            let declared = outputs.iter().flat_map(|output| output.descendants());
            let mut types = declared.filter_map(|part| part.follow(["properties", name, "type"])?.as_str());
            meter.spend(outputs.iter().chain([&arguments]).map(|searched| searched.size() / 16).sum())
                && arguments.get(name).is_some_and(|value| types.any(|declared| has_type(value, &declared)))
        };
        let fits = self.validator.iter_errors(Instance::new(arguments, &meter)).all(|error| {
            matches!(error.kind(), ValidationErrorKind::Type { .. })
                && error.instance_path().as_str().strip_prefix('/').is_some_and(is_passed_on)
        });
        fits && !meter.is_spent()
    }

    /// Each part may keep an error for each value, so this bounds memory too.
    fn meter_for_errors(&self, arguments: Json<'_>) -> Option<Meter> {
        let steps = STEPS_TO_EXPLAIN + arguments.raw().len() / 2;
        (!is_deeper(arguments, DEEPEST_EXPLAINED)).then(|| Meter::new(steps, 4 * self.spread.width, self.spread.keys))
    }
}

/// As a keyword, and not as the name of a property.
fn is_set(schema: Json<'_>, keyword: &str) -> bool {
    schema.get(keyword).is_some_and(|value| !value.is_object())
}

/// Only plain values count, as the input schema says nothing of what is inside any other.
fn has_type(value: Json<'_>, declared: &str) -> bool {
    match value.kind() {
        Kind::String => declared == "string",
        Kind::Number => declared == "number" || declared == "integer" && value.as_i64().is_some(),
        Kind::Bool => declared == "boolean",
        Kind::Null | Kind::Array | Kind::Object => false,
    }
}

fn is_deeper(value: Json<'_>, levels: usize) -> bool {
    value.values().any(|inner| levels == 0 || is_deeper(inner, levels - 1))
}
