use jsonschema::{Draft, Validator};
use warden_model::json::Json;

use super::instance::{Instance, Parsed, to_value};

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
        self.0.validate(Instance(arguments)).map_err(|error| match error.instance_path().as_str() {
            "" => error.masked().to_string(),
            path => format!("at {path}, {}", error.masked()),
        })
    }
}
