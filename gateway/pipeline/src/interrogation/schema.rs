use jsonschema::{Draft, Validator};
use warden_model::json::Json;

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
}

fn is_deeper(value: Json<'_>, levels: usize) -> bool {
    value
        .items()
        .chain(value.members().map(|(_, value)| value))
        .any(|inner| levels == 0 || is_deeper(inner, levels - 1))
}
