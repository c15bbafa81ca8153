//! Classification: how hard a call's effect is to take back, alone and after what the task has done.

mod assessment;
mod guarded;
pub(crate) mod private_host;
mod run_later;

use warden_model::{Risk, json::Json};

pub use self::{
    assessment::{Assessment, Factor},
    guarded::GuardedFiles,
};
use crate::Definition;

/// The tier that a tool's pinned annotations claim. A hint that is left out counts as the worse answer.
pub fn claimed_risk(tool: &Definition) -> Risk {
    let hint = |name| tool.hint(name);
    let stays_inside = hint("openWorldHint") == Some(false);
    if hint("readOnlyHint") == Some(true) {
        if stays_inside || !takes_destination(tool.input_schema()) { Risk::Read } else { Risk::Reversible }
    } else if hint("destructiveHint") == Some(false) && stays_inside {
        Risk::Reversible
    } else {
        Risk::Irreversible
    }
}

/// A read from a place that an argument chooses can carry data there.
fn takes_destination(schema: Json<'_>) -> bool {
    schema.descendants().filter_map(|part| part.get("properties")).flat_map(Json::entries).any(|(name, property)| {
        let format = property.get("format").and_then(Json::as_str).unwrap_or_default();
        [name.to_lowercase().as_str(), &format]
            .iter()
            .any(|text| warden_provenance::ADDRESS_KEYS.iter().any(|word| text.ends_with(word)))
    })
}
