//! W3C trace context. Only `traceparent` passes: `tracestate` and `baggage` are free text that nothing judges, and
//! that libraries copy into every request they make.

use std::fmt;

use http::{HeaderMap, HeaderName, HeaderValue};
use warden_model::json::Json;

pub(crate) const KEY: &str = "traceparent";
const HEADER: HeaderName = HeaderName::from_static(KEY);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace: [u8; 16],
    pub span: [u8; 8],
    pub sampled: bool,
}

impl TraceParent {
    pub fn in_meta(meta: Json<'_>) -> Option<Self> {
        Self::parse(&meta.get(KEY)?.as_str()?)
    }

    /// None if there are two, as either could be meant.
    pub fn in_headers(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(HEADER).iter();
        Self::parse(values.next()?.to_str().ok()?).filter(|_| values.next().is_none())
    }

    pub fn write(context: Option<Self>, headers: &mut HeaderMap) {
        if let Some(value) = context.and_then(|context| HeaderValue::try_from(context.to_string()).ok()) {
            headers.insert(HEADER, value);
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let mut number = |digits: usize| {
            let is_hex = |field: &&str| field.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|field| field.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace, span, flags) = (number(2)?, number(32)?, number(16)? as u64, number(2)?);
        // A later version may add fields.
        let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
        is_valid.then(|| Self { trace: trace.to_be_bytes(), span: span.to_be_bytes(), sampled: flags & 1 == 1 })
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (trace, span) = (u128::from_be_bytes(self.trace), u64::from_be_bytes(self.span));
        write!(out, "00-{trace:032x}-{span:016x}-{:02x}", u8::from(self.sampled))
    }
}

/// Whether a key of `_meta` is trace context. Case is ignored, as some parsers ignore it.
pub(crate) fn is_context(key: &str) -> bool {
    [KEY, "tracestate", "baggage"].iter().any(|known| key.eq_ignore_ascii_case(known))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

    #[test]
    fn only_the_ids_and_the_sampled_flag_survive() {
        let later = format!("07{}ff-anything at all", &VALID[2..53]);
        for text in [VALID, &later] {
            assert_eq!(TraceParent::parse(text).unwrap().to_string(), VALID);
        }
    }

    #[test]
    fn what_is_malformed_is_no_context() {
        let edits =
            [("00-0a", "ff-0a"), ("0af", "0AF"), ("-0af", "-+af"), ("-01", "-01-more"), ("-01", ""), ("9c", "9")];
        for (old, new) in edits.into_iter().chain([("00f067aa0ba902b7", "0000000000000000")]) {
            assert_eq!(TraceParent::parse(&VALID.replace(old, new)), None, "{new}");
        }
    }
}
