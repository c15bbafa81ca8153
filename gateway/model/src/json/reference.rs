//! Where a schema's `$ref` leads.

use percent_encoding::percent_decode_str;

use super::Json;

impl Json<'_> {
    /// The part of this schema that a pointer or an anchor names. None for a reference to another document.
    pub fn resolve(self, reference: &str) -> Option<Self> {
        let fragment = percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
        if !fragment.is_empty() && !fragment.starts_with('/') {
            let is_named = |schema: &Self| schema.get("$anchor").and_then(Json::as_str).as_ref() == Some(&fragment);
            return self.descendants().find(is_named);
        }
        fragment.split('/').skip(1).try_fold(self, |at, step| {
            at.get(&step.replace("~1", "/").replace("~0", "~")).or_else(|| at.items().nth(step.parse().ok()?))
        })
    }
}
