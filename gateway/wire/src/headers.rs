//! The HTTP headers that mirror a modern request's body.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use warden_model::json::{Json, Kind, quoted};

use crate::{Era, Message, Method, Revision, RpcError, Shape, code, meta};

pub const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";

/// The arguments that a tool's schema, by `x-mcp-header`, wants repeated in headers.
#[derive(Debug, Default)]
pub struct Mirrors(Vec<(HeaderName, Vec<String>)>);

#[derive(Debug, thiserror::Error)]
#[error("its schema has an invalid `x-mcp-header`")]
pub struct InvalidMirror;

/// The era of a client's message, once its headers are seen to agree with its body.
pub fn era_of(message: &Message, headers: &HeaderMap) -> Result<Era, RpcError> {
    let in_header = decoded(headers, &PROTOCOL_VERSION)?;
    let in_body = message.get_meta(meta::PROTOCOL_VERSION).and_then(Json::as_str);
    if in_body.is_some() && in_body != in_header {
        return Err(mismatch(&PROTOCOL_VERSION));
    }
    let era = match in_header.as_deref().map(|version| (version, Revision::parse(version))) {
        Some((_, Some(revision))) if revision.era() == Era::Modern => Era::Modern,
        // A handshake negotiates its revision in the body.
        Some((version, None)) if in_body.is_some() || message.method() != "initialize" => {
            return Err(unsupported(version));
        }
        _ => Era::Legacy,
    };
    let must_mirror = era == Era::Modern && message.shape() == Shape::Request;
    if must_mirror && (in_body.is_none() || !message.get_meta(meta::CLIENT_CAPABILITIES).is_some_and(Json::is_object)) {
        return Err(RpcError::invalid_params(format!(
            "`params._meta` needs `{}` and `{}`",
            meta::PROTOCOL_VERSION,
            meta::CLIENT_CAPABILITIES
        )));
    }
    // Legacy requests need not send these, but a router in front may act on any that they do.
    let method = message.method();
    let subject = Method::parse(&method, era).and_then(Method::subject_key).and_then(|key| message.get_str(key));
    for (name, expected) in [(METHOD, Some(method).filter(|method| !method.is_empty())), (NAME, subject)] {
        let given = decoded(headers, &name)?;
        if expected.is_some() && given != expected && (must_mirror || given.is_some()) {
            return Err(mismatch(&name));
        }
    }
    Ok(era)
}

/// Whether `Content-Type` names `media_type`, whatever its case and parameters.
pub fn has_media_type(headers: &HeaderMap, media_type: &str) -> bool {
    let given =
        headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).and_then(|value| value.split(';').next());
    given.is_some_and(|given| given.trim().eq_ignore_ascii_case(media_type))
}

/// Any text as a header's value.
pub fn encode(text: &str) -> HeaderValue {
    let is_plain =
        text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text && base64_part(text).is_none();
    let value =
        if is_plain { Cow::Borrowed(text) } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).into() };
    HeaderValue::from_str(&value).unwrap_or(HeaderValue::from_static(""))
}

impl Mirrors {
    pub fn of(input_schema: Json<'_>) -> Result<Self, InvalidMirror> {
        let mut mirrors = Self::default();
        mirrors.collect(input_schema, &mut Vec::new())?;
        Ok(mirrors)
    }

    pub fn write(&self, arguments: Option<Json<'_>>, headers: &mut HeaderMap) {
        headers
            .extend(self.values(arguments).filter_map(|(name, value)| Some((name.clone(), encode(&spelled(value?))))));
    }

    pub fn check(&self, arguments: Option<Json<'_>>, headers: &HeaderMap) -> Result<(), RpcError> {
        self.values(arguments).try_for_each(|(name, value)| {
            let agree = match (decoded(headers, name)?, value) {
                (Some(given), Some(value)) if value.kind() == Kind::Number => {
                    without_zero_fraction(&given) == spelled(value)
                }
                (given, value) => given == value.map(spelled),
            };
            if agree { Ok(()) } else { Err(mismatch(name)) }
        })
    }

    fn values<'a>(&self, arguments: Option<Json<'a>>) -> impl Iterator<Item = (&HeaderName, Option<Json<'a>>)> {
        let is_scalar = |value: &Json<'_>| matches!(value.kind(), Kind::String | Kind::Number | Kind::Bool);
        self.0.iter().map(move |(name, path)| (name, arguments.and_then(|root| root.follow(path)).filter(is_scalar)))
    }

    fn collect(&mut self, schema: Json<'_>, path: &mut Vec<String>) -> Result<(), InvalidMirror> {
        for (key, property) in schema.get("properties").into_iter().flat_map(Json::entries) {
            path.push(key.into_owned());
            if let Some(suffix) = property.get("x-mcp-header") {
                let suffix = suffix.as_str().filter(|suffix| !suffix.is_empty()).ok_or(InvalidMirror)?;
                let name = HeaderName::try_from(format!("mcp-param-{suffix}")).map_err(|_| InvalidMirror)?;
                let kind = property.get("type").and_then(Json::as_str);
                if matches!(kind.as_deref(), Some("number" | "array" | "object" | "null"))
                    || self.0.iter().any(|mirror| mirror.0 == name)
                {
                    return Err(InvalidMirror);
                }
                self.0.push((name, path.clone()));
            }
            self.collect(property, path)?;
            path.pop();
        }
        Ok(())
    }
}

fn spelled(value: Json<'_>) -> Cow<'_, str> {
    value.as_str().unwrap_or_else(|| without_zero_fraction(value.raw()).into())
}

fn without_zero_fraction(number: &str) -> &str {
    number
        .split_once('.')
        .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
        .map_or(number, |(whole, _)| whole)
}

fn decoded<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<Cow<'a, str>>, RpcError> {
    let mut values = headers.get_all(name).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let text = value.to_str().ok().filter(|_| values.next().is_none()).ok_or_else(|| mismatch(name))?;
    let Some(encoded) = base64_part(text) else { return Ok(Some(text.into())) };
    let decoded = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    decoded.map(|text| Some(text.into())).ok_or_else(|| mismatch(name))
}

fn base64_part(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

fn mismatch(name: &HeaderName) -> RpcError {
    RpcError::new(
        code::HEADER_MISMATCH,
        format!("Header mismatch: `{name}` is missing, malformed or differs from the body"),
    )
}

fn unsupported(version: &str) -> RpcError {
    RpcError::new(code::UNSUPPORTED_VERSION, "Unsupported protocol version").with_data(format!(
        r#"{{"supported":{},"requested":{}}}"#,
        Revision::all_as_json(),
        quoted(version)
    ))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use warden_model::json::Document;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_survives_a_header(text in r"(=\?base64\?|\?=|[ a\r\né\x00]){0,6}") {
            let headers = HeaderMap::from_iter([(NAME, encode(&text))]);
            prop_assert_eq!(decoded(&headers, &NAME).unwrap().unwrap(), text);
        }
    }

    #[test]
    fn mirrored_arguments_must_match_their_headers() {
        let schema = r#"{"properties":{"at":{"properties":{"shard":{"type":"integer","x-mcp-header":"Shard"}}}}}"#;
        let mirrors = Mirrors::of(Document::parse(schema).unwrap().root()).unwrap();
        let [seven, eight] =
            [r#"{"at":{"shard":7.0}}"#, r#"{"at":{"shard":8}}"#].map(|text| Document::parse(text).unwrap());
        let mut headers = HeaderMap::new();
        mirrors.write(Some(seven.root()), &mut headers);
        assert_eq!(headers["mcp-param-shard"], "7");
        assert!(mirrors.check(Some(seven.root()), &headers).is_ok());
        assert!(mirrors.check(Some(eight.root()), &headers).is_err());
        assert!(mirrors.check(None, &headers).is_err());
        assert!(mirrors.check(Some(seven.root()), &HeaderMap::new()).is_err());
    }
}
