//! Checks the names in `@redact_fields`, since one that is misspelt would redact nothing.

use std::collections::BTreeSet;

use warden_model::{is_misspelling, json::Json};

use crate::{PolicyError, catalog::Catalog, policy::Policy};

/// A field may be in free-form data or in JSON inside a text, which no schema lists. So only a near miss is a mistake.
pub fn check(policy: &Policy, actions: &[usize], catalog: &Catalog) -> Result<(), PolicyError> {
    let fields = &policy.consequence.redaction.fields;
    if fields.is_empty() {
        return Ok(());
    }
    let tools = actions.iter().map(|&index| &catalog.actions[index]).filter(|action| action.is_tool());
    let Some(outputs) = tools.map(|tool| tool.output_schema).collect::<Option<Vec<_>>>() else { return Ok(()) };
    let lists = outputs.into_iter().flat_map(Json::descendants).filter_map(|part| part.get("properties"));
    let declared: BTreeSet<_> = lists.flat_map(Json::entries).map(|(name, _)| name).collect();
    for key in fields.iter().flatten().filter(|key| !declared.contains(key.as_str())) {
        // A policy that lists both spellings means both.
        let is_listed = |name: &str| fields.iter().flatten().any(|key| key == name);
        if let Some(meant) = declared.iter().find(|name| is_misspelling(key, name) && !is_listed(name)) {
            let message = format!("no tool that this policy covers returns a field `{}`", key.escape_debug());
            return Err(policy.error(None, message, format!("did you mean `{}`?", meant.escape_debug())));
        }
    }
    Ok(())
}
