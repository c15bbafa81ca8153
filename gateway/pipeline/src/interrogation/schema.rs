use jsonschema::{Draft, Validator, error::ValidationErrorKind};
use warden_model::json::{Json, Kind};

use super::instance::{Instance, Parsed, to_value};

/// Explaining a failure under a recursive `anyOf` doubles in cost with each level. Finding that there is one does not.
const DEEPEST_EXPLAINED: usize = 6;

/// A compiled input schema.
pub struct Schema(Validator<Parsed>);

impl Schema {
    pub(crate) fn compile(schema: Json<'_>) -> Result<Self, String> {
        let value = to_value(schema);
        // Servers differ on formats, so they are left to the server. Nothing is ever fetched.
        let options = || jsonschema::options_for::<Parsed>().should_validate_formats(false).offline();
        let compiled = options().build(&value).or_else(|error| match schema.get("$schema") {
            // Before 2025-11-25 MCP named no dialect, and most servers meant draft 7.
            None => options().with_draft(Draft::Draft7).build(&value).map_err(|_| error),
            Some(_) => Err(error),
        });
        compiled.map(Self).map_err(|error| error.to_string())
    }

    /// The error leaves out the arguments' values, which may be secret.
    pub(crate) fn check(&self, arguments: Json<'_>) -> Result<(), String> {
        if self.0.is_valid(Instance(arguments)) {
            return Ok(());
        }
        if is_deeper(arguments, DEEPEST_EXPLAINED) {
            return Err("they nest too deeply for Warden to say where".into());
        }
        self.0.validate(Instance(arguments)).map_err(|error| match error.instance_path().as_str() {
            "" => error.masked().to_string(),
            path => format!("at {path}, {}", error.masked()),
        })
    }

    /// Whether each fault is only that an argument has the type that one of these output schemas gives its name.
    pub(crate) fn fits_with_types_of(&self, outputs: &[Json<'_>], arguments: Json<'_>) -> bool {
        let is_passed_on = |name: &str| {
            let declared = outputs.iter().flat_map(|output| output.descendants());
            let mut types = declared.filter_map(|part| part.get("properties")?.get(name)?.get("type")?.as_str());
            arguments.get(name).is_some_and(|value| types.any(|declared| has_type(value, &declared)))
        };
        !outputs.is_empty()
            && !is_deeper(arguments, DEEPEST_EXPLAINED)
            && self.0.iter_errors(Instance(arguments)).all(|error| {
                matches!(error.kind(), ValidationErrorKind::Type { .. })
                    && error.instance_path().as_str().strip_prefix('/').is_some_and(is_passed_on)
            })
    }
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
    value
        .items()
        .chain(value.members().map(|(_, value)| value))
        .any(|inner| levels == 0 || is_deeper(inner, levels - 1))
}
