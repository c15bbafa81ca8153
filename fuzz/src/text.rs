//! What reads the text of arguments and results.

use std::{path::PathBuf, sync::LazyLock};

use warden_model::{
    Redactable, Redaction, Secret,
    json::{Document, Json, quoted},
};
use warden_provenance::{Effect, redact};
use warden_receipts::{Secrets, mask};
use warden_scan::{Genre, scan};

const SECRET: &str = "plantedvalue";

/// Each finding is a part of the text, and no two sensitive ones overlap.
pub fn text(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let found = scan(&text, Genre::Content);
    let ranges = found.hidden.iter().map(|it| &it.range).chain(found.steering.iter().map(|it| &it.range));
    for range in ranges.chain(found.sensitive.iter().map(|it| &it.range)) {
        assert!(text.get(range.clone()).is_some_and(|part| !part.is_empty()), "{found:?}");
    }
    assert!(found.sensitive.is_sorted_by(|a, b| a.range.end <= b.range.start), "{found:?}");
}

/// Masking and redacting leave JSON. What is masked keeps to its size, and holds no known secret.
pub fn masking(data: &[u8]) {
    static KNOWN: LazyLock<Secrets> = LazyLock::new(|| Secrets::new([&Secret::new(SECRET)]));
    let Ok(document) = Document::parse(data) else { return };
    for limit in [data.len() / 8, data.len() / 2, 2 * data.len()] {
        let masked = mask(document.root(), &KNOWN, limit).json;
        assert!(masked.len() <= limit + 32, "{limit}: {masked}");
        let masked = Document::parse(masked).unwrap();
        assert!(!masked.root().descendants().filter_map(Json::as_str).any(|text| text.contains(SECRET)), "{masked:?}");
    }
    let fields = [vec!["salary".to_owned()]].into();
    let redaction = Redaction { kinds: Redactable::ALL.into(), fields, clearance: None };
    if let Some((redacted, _)) = redact(document.root(), &redaction, None) {
        assert_eq!(Document::parse(redacted).unwrap().root().is_object(), document.root().is_object());
    }
}

/// Nothing that comes first in a shell command or a patch hides a write on the next line.
pub fn command(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    for (tool, key, write) in [("run", "command", "rm /planted"), ("apply_patch", "input", "*** Add File: /planted")] {
        let schema = Document::parse(format!(r#"{{"properties":{{"{key}":{{}}}}}}"#)).unwrap();
        let arguments = Document::parse(format!(r#"{{"{key}":{}}}"#, quoted(&format!("{text}\n{write}")))).unwrap();
        let effect = Effect::of(tool, schema.root(), arguments.root(), false);
        assert!(effect.footprint.writes.contains(&PathBuf::from("/planted")) && !effect.is_routine, "{tool}");
    }
}
