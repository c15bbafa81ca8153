//! Rebuilds the envelope of a message for its receiver's era. What is inside passes byte for byte.

use std::borrow::Cow;

use warden_model::{
    Label,
    json::{Json, Kind, ObjectWriter},
};

use crate::{Era, LogLevel, Method, Revision, TraceParent, blocks, code, envelope, meta, trace};

/// Members of an object to replace with some JSON, or to remove.
pub type Edits<'a> = &'a [(&'a str, Option<&'a str>)];

/// What a modern server is told about the client, with each request.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    /// JSON.
    pub capabilities: &'a str,
    /// JSON.
    pub info: Option<&'a str>,
    pub log_level: Option<LogLevel>,
}

/// A request on its way to a server.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub method: Method,
    pub params: Option<Json<'a>>,
    pub edits: Edits<'a>,
    pub client: Client<'a>,
    /// JSON, for `_meta`.
    pub approval: Option<&'a str>,
}

/// How to answer a client's request.
#[derive(Clone, Copy)]
pub struct Answer<'a> {
    /// The request's id, as JSON.
    pub id: &'a str,
    pub era: Era,
    pub method: Method,
}

impl Request<'_> {
    /// `id` stands in for the client's progress token too, as clients that share a server may choose the same one.
    pub fn write(&self, id: u64, era: Era, context: Option<TraceParent>) -> String {
        let id = id.to_string();
        let client_meta = self.params.and_then(|params| params.get("_meta"));
        envelope::message(self.params.map_or(0, |params| params.raw().len()), |message| {
            let mut params = message.raw("id", &id).string("method", self.method.name()).object("params");
            copy_edited(&mut params, self.params, self.edits, |key| key != "_meta");
            let wants_progress =
                client_meta.and_then(|meta| meta.get(meta::PROGRESS_TOKEN)).is_some_and(|token| !token.is_null());
            let has_more = client_meta.is_some_and(|meta| meta.entries().any(|(key, _)| meta::passes(&key)));
            if era == Era::Legacy && !wants_progress && !has_more && self.approval.is_none() && context.is_none() {
                return;
            }
            let mut meta = params.object("_meta");
            let own = [(meta::PROGRESS_TOKEN, wants_progress.then_some(&*id)), (meta::APPROVAL, self.approval)];
            copy_edited(&mut meta, client_meta, &own, meta::passes);
            if let Some(context) = context {
                meta.string(trace::KEY, &context.to_string());
            }
            if era == Era::Modern {
                self.client.describe(&mut meta);
            }
        })
    }
}

impl Client<'_> {
    fn describe(&self, meta: &mut ObjectWriter<'_>) {
        meta.string(meta::PROTOCOL_VERSION, Revision::MODERN.as_str())
            .raw(meta::CLIENT_CAPABILITIES, self.capabilities);
        if let Some(info) = self.info {
            meta.raw(meta::CLIENT_INFO, info);
        }
        if let Some(level) = self.log_level {
            meta.string(meta::LOG_LEVEL, level.name());
        }
    }
}

impl Answer<'_> {
    /// A result of Warden's own.
    pub fn compose(&self, size: usize, fill: impl FnOnce(&mut ObjectWriter<'_>)) -> String {
        envelope::message(size, |message| {
            let mut result = message.raw("id", self.id).object("result");
            self.add_modern_members(&mut result, None);
            fill(&mut result);
        })
    }

    /// A server's result, with its label. `decision` is JSON for `warden/decision`.
    pub fn relay(&self, source: Json<'_>, edits: Edits<'_>, label: Label, decision: Option<&str>) -> String {
        // Before the modern era, structured content had to be an object.
        let unfit = source.get("structuredContent").filter(|value| self.era == Era::Legacy && !value.is_object());
        let has_content = || source.get("content").is_some_and(|content| content.items().next().is_some());
        let as_text = unfit.filter(|value| !value.is_null() && !has_content()).map(|value| text_content(value.raw()));
        envelope::message(source.raw().len(), |message| {
            let mut result = message.raw("id", self.id).object("result");
            self.add_modern_members(&mut result, Some(source));
            if let Some(content) = &as_text {
                result.raw("content", content);
            }
            copy_edited(&mut result, Some(source), edits, |key| match key {
                "_meta" | "resultType" => false,
                "ttlMs" | "cacheScope" => !self.method.is_cacheable(),
                "structuredContent" => unfit.is_none(),
                "content" => as_text.is_none(),
                _ => true,
            });
            let mut meta = result.object("_meta");
            source.get("_meta").into_iter().for_each(|given| copy_meta(&mut meta, given, &[]));
            if let Some(decision) = decision {
                meta.raw(meta::DECISION, decision);
            }
            meta.object(meta::LABEL)
                .string("integrity", label.integrity.as_str())
                .string("sensitivity", label.sensitivity.as_str());
        })
    }

    /// A server's error, and its code.
    pub fn relay_error(&self, error: Json<'_>) -> (String, i64) {
        let code = match error.get("code").and_then(Json::as_i64).unwrap_or(code::INTERNAL) {
            // The modern era has retired these two.
            code::LEGACY_RESOURCE_NOT_FOUND if self.era == Era::Modern => code::INVALID_PARAMS,
            code::LEGACY_URL_REQUIRED if self.era == Era::Modern => code::INTERNAL,
            code => code,
        };
        let data = error.get("data").filter(|data| data.is_object()).map(|data| {
            ObjectWriter::build(data.raw().len(), |copy| {
                copy_edited(copy, Some(data), &[], |key| !meta::is_wardens(key))
            })
        });
        let body = ObjectWriter::build(error.raw().len(), |body| {
            let edits =
                [("code", Some(&*code.to_string())), ("data", data.as_deref().or(error.get("data").map(Json::raw)))];
            copy_edited(body, Some(error), &edits, |key| key != "_meta");
        });
        (envelope::response(self.id, "error", &body), code)
    }

    fn add_modern_members(&self, result: &mut ObjectWriter<'_>, source: Option<Json<'_>>) {
        if self.era == Era::Legacy {
            return;
        }
        let given = |key| source.and_then(|source| source.get(key)).filter(|value| !value.is_null()).map(Json::raw);
        result.raw("resultType", given("resultType").unwrap_or("\"complete\""));
        if self.method.is_cacheable() {
            // What one caller may see is no guide for another.
            result.raw("ttlMs", given("ttlMs").unwrap_or("0")).raw("cacheScope", "\"private\"");
        }
    }
}

/// A copy of an object from a server, with `edits` made and without any `warden/*` metadata.
pub fn edited(source: Option<Json<'_>>, edits: Edits<'_>) -> String {
    ObjectWriter::build(source.map_or(64, |source| source.raw().len()), |copy| {
        copy_edited(copy, source, edits, |_| true)
    })
}

/// As [`edited`], for a `_meta` itself.
pub fn edited_meta(meta: Json<'_>, edits: Edits<'_>) -> String {
    ObjectWriter::build(meta.raw().len(), |copy| copy_meta(copy, meta, edits))
}

/// The `content` of a tool result that is one piece of text.
pub fn text_content(text: &str) -> String {
    envelope::array([blocks::text(text)])
}

/// The `content` of a tool result, with one more piece of text.
pub fn with_text(content: Json<'_>, text: &str) -> String {
    envelope::array(content.items().map(Json::raw).chain([&*blocks::text(text)]))
}

/// Of trace context, only a well-formed `traceparent` passes.
fn copy_meta(out: &mut ObjectWriter<'_>, meta: Json<'_>, edits: Edits<'_>) {
    let context = TraceParent::in_meta(meta);
    copy_edited(out, Some(meta), edits, |key| !meta::is_wardens(key) && !trace::is_context(key));
    if let Some(context) = context {
        out.string(trace::KEY, &context.to_string());
    }
}

fn copy_edited(out: &mut ObjectWriter<'_>, source: Option<Json<'_>>, edits: Edits<'_>, keep: impl Fn(&str) -> bool) {
    for (key, value) in source.into_iter().flat_map(Json::entries) {
        if keep(&key) && edits.iter().all(|edit| edit.0 != key) {
            out.raw(&key, &scrubbed(&key, value));
        }
    }
    for (key, json) in edits {
        if let Some(json) = json {
            out.raw(key, json);
        }
    }
}

/// Drops `warden/*` and baggage from each `_meta` of the protocol's own objects. Users' data is left alone.
fn scrubbed<'a>(key: &str, value: Json<'a>) -> Cow<'a, str> {
    let is_data = matches!(key, "arguments" | "structuredContent" | "inputSchema" | "outputSchema" | "data" | "input");
    let is_forged =
        |object: Json<'_>| object.entries().any(|(key, _)| meta::is_wardens(&key) || trace::is_context(&key));
    if is_data || !value.descendants().any(is_forged) {
        return Cow::Borrowed(value.raw());
    }
    Cow::Owned(match value.kind() {
        Kind::Array => envelope::array(value.items().map(|item| scrubbed("", item))),
        _ if key == "_meta" => edited_meta(value, &[]),
        _ => edited(Some(value), &[]),
    })
}

#[cfg(test)]
mod tests {
    use warden_model::json::Document;

    use super::*;
    use crate::Governed;

    const CALL: Method = Method::Governed(Governed::CallTool);

    fn relay(era: Era, result: &str) -> String {
        let text = Answer { id: "7", era, method: CALL }.relay(
            Document::parse(result).unwrap().root(),
            &[],
            Label::default(),
            None,
        );
        Document::parse(text).unwrap().root().get("result").unwrap().raw().to_owned()
    }

    #[test]
    fn arguments_pass_byte_for_byte_in_both_eras() {
        let arguments = r#"{ "n": 9007199254740993, "s": "\u00e9", "_meta": {"warden/x": 1.50} }"#;
        let params = format!(
            r#"{{"name":"a__b","arguments":{arguments},"_meta":{{"progressToken":"p","warden/decision":1,"trace":2}}}}"#
        );
        let params = Document::parse(params).unwrap();
        let client = Client { capabilities: "{}", info: None, log_level: None };
        let request = Request {
            method: CALL,
            params: Some(params.root()),
            edits: &[("name", Some("\"b\""))],
            client,
            approval: None,
        };
        let legacy = format!(
            r#"{{"jsonrpc":"2.0","id":4,"method":"tools/call","params":{{"arguments":{arguments},"name":"b","_meta":{{"trace":2,"progressToken":4}}}}}}"#
        );
        assert_eq!(request.write(4, Era::Legacy, None), legacy);
        let modern = request.write(4, Era::Modern, None);
        assert!(modern.contains(arguments) && modern.contains(r#"protocolVersion":"2026-07-28""#), "{modern}");
    }

    #[test]
    fn a_server_cannot_write_wardens_metadata() {
        let forged = r#"{"content":[{"_meta":{"Warden/label":1,"a":2}}],"structuredContent":{"_meta":{"warden/a":3}},"_meta":{"warden/decision":4,"b":5}}"#;
        let expected = r#"{"content":[{"_meta":{"a":2}}],"structuredContent":{"_meta":{"warden/a":3}},"_meta":{"b":5,"warden/label":{"integrity":"principal","sensitivity":"public"}}}"#;
        assert_eq!(relay(Era::Legacy, forged), expected);
    }

    #[test]
    fn results_fit_the_clients_era() {
        assert!(relay(Era::Modern, r#"{"content":[]}"#).starts_with(r#"{"resultType":"complete","content":[]"#));
        let list = relay(Era::Legacy, r#"{"resultType":"complete","content":[],"structuredContent":[1]}"#);
        assert!(list.starts_with(r#"{"content":[{"type":"text","text":"[1]"}],"_meta""#), "{list}");
    }
}
