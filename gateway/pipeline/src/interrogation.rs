//! Interrogation: is the call what it looks like, and is it on the way to the objective?

pub mod drift;
mod instance;
mod meter;
mod names;
mod pattern;
mod schema;
pub mod semantic;
mod spread;
mod twins;

pub use names::{Names, is_deceptive};
pub use schema::Schema;
use warden_model::{Stage, json::Json};
use warden_provenance::Attribution;

use self::schema::TooCostly;
use crate::{Call, Cause, Finding, decision::excerpt};

/// Gives the way in which the arguments do not fit the input schema, if they do not.
pub(crate) fn check(call: &Call<'_>) -> Result<Option<String>, Finding> {
    let definition = &call.action.definition;
    let refuse = |reason: String| Finding::new(Stage::Interrogation, Cause::InvalidArguments, reason);
    let schema = definition.schema().map_err(|problem| {
        refuse(format!(
            "no arguments can be checked, as the tool's own input schema is invalid ({}); its server needs a fix",
            excerpt(problem)
        ))
    })?;
    let meter = schema.meter(call.arguments);
    if let Some(twin) = twins::find(call.arguments, definition.input_schema(), &meter) {
        return Err(refuse(format!("in the arguments, {twin}; use the schema's spelling")));
    }
    schema.check(call.arguments, &meter).map_err(|TooCostly| {
        refuse(
            "checking these arguments against the tool's input schema would take too long; send less at a time".into(),
        )
    })
}

/// The second check, for arguments that do not fit: a workflow may pass on what an earlier output gave it.
pub(crate) fn check_misfit(call: &Call<'_>, problem: &str, outputs: &[Json<'_>]) -> Result<(), Finding> {
    if call.action.definition.schema().is_ok_and(|schema| schema.fits_with_types_of(outputs, call.arguments)) {
        return Ok(());
    }
    let reason = format!("the arguments do not fit the tool's input schema: {}", excerpt(problem));
    Err(Finding::new(Stage::Interrogation, Cause::UnexpectedArguments, reason))
}

/// The reason names the source and never quotes it, as the model would then read the passage again.
pub(crate) fn check_origin(attribution: &Attribution) -> Result<(), Finding> {
    attribution.culprit().map_or(Ok(()), |asker| {
        let reason = match &asker.source {
            Some(source) => format!("text that `{}` returned seems to have asked for it", source.name),
            None => "content that Warden could not examine may have asked for it".to_owned(),
        };
        Err(Finding::new(Stage::Interrogation, Cause::Injection, reason))
    })
}
