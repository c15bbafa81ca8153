//! Interrogation: is the call what it looks like, and is it on the way to the objective?

pub mod drift;
mod instance;
mod names;
mod schema;
mod twins;

pub use names::{Names, is_deceptive};
pub use schema::Schema;
use warden_model::Stage;

use crate::{Call, Cause, Finding, decision::excerpt};

pub(crate) fn check(call: &Call<'_>) -> Result<(), Finding> {
    let definition = &call.action.definition;
    let refuse = |reason: String| Finding::new(Stage::Interrogation, Cause::InvalidArguments, reason);
    let schema = definition.schema().map_err(|problem| {
        refuse(format!(
            "no arguments can be checked, as the tool's own input schema is invalid ({}); its server needs a fix",
            excerpt(problem)
        ))
    })?;
    if let Some(twin) = twins::find(call.arguments, definition.input_schema()) {
        return Err(refuse(format!("in the arguments, {twin}; use the schema's spelling")));
    }
    schema
        .check(call.arguments)
        .map_err(|problem| refuse(format!("the arguments do not fit the tool's input schema: {}", excerpt(&problem))))
}
