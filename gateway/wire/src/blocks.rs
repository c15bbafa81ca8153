//! Blocks of content, in the kinds that a client's revision knows. One that it does not know costs it the whole result.

use warden_model::json::{Document, Json, ObjectWriter, quoted};

use crate::Revision;

/// A response in which each block that came after `revision` is of an earlier kind. None if it has no such block.
pub fn fitted(response: &str, revision: Revision) -> Option<String> {
    if revision >= Revision::WITH_LINKS || !(response.contains("\"resource_link\"") || response.contains("\"audio\"")) {
        return None;
    }
    let document = Document::parse(response).ok()?;
    let (mut rest, result) = (document.root().raw(), document.root().get("result")?);
    let blocks: Vec<_> = match result.get("messages") {
        Some(messages) => messages.items().filter_map(|message| message.get("content")).collect(),
        None => result.get("content")?.items().collect(),
    };
    let mut fitted = String::new();
    for (block, earlier) in blocks.into_iter().filter_map(|block| Some((block.raw(), earlier_kind(block, revision)?))) {
        let start = block.as_ptr().addr() - rest.as_ptr().addr();
        fitted.extend([&rest[..start], &earlier]);
        rest = &rest[start + block.len()..];
    }
    (!fitted.is_empty()).then(|| fitted + rest)
}

pub(crate) fn text(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, quoted(text))
}

fn earlier_kind(block: Json<'_>, revision: Revision) -> Option<String> {
    match &*block.get("type")?.as_str()? {
        "resource_link" => Some(text(block.raw())),
        "audio" if revision < Revision::WITH_AUDIO => {
            let (data, media_type) = (block.get("data")?.raw(), block.get("mimeType")?.raw());
            Some(ObjectWriter::build(block.raw().len(), |embedded| {
                let mut resource = embedded.string("type", "resource").object("resource");
                resource.string("uri", "warden:audio").raw("mimeType", media_type).raw("blob", data);
            }))
        }
        _ => None,
    }
}
