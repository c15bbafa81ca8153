//! Messages that Warden composes. Ids, params and results are given as JSON.

use std::fmt::Display;

use warden_model::json::ObjectWriter;

use crate::Notice;

pub fn request(id: u64, method: &str, params: &str) -> String {
    message(params.len(), |message| {
        message.raw("id", &id.to_string()).string("method", method).raw("params", params);
    })
}

pub fn notification(notice: Notice, params: Option<&str>) -> String {
    message(params.map_or(0, str::len), |message| {
        message.string("method", notice.name());
        if let Some(params) = params {
            message.raw("params", params);
        }
    })
}

pub fn cancelled(id: impl Display) -> String {
    notification(Notice::Cancelled, Some(&format!(r#"{{"requestId":{id}}}"#)))
}

/// `member` is `result` or `error`.
pub fn response(id: &str, member: &str, body: &str) -> String {
    message(body.len(), |message| {
        message.raw("id", id).raw(member, body);
    })
}

/// A JSON array of items that are JSON already.
pub fn array(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut text = String::from("[");
    for item in items {
        text.extend([if text.len() > 1 { "," } else { "" }, item.as_ref()]);
    }
    text + "]"
}

/// `size` is about how much `fill` will copy.
pub(crate) fn message(size: usize, fill: impl FnOnce(&mut ObjectWriter<'_>)) -> String {
    ObjectWriter::build(size + 320, |message| fill(message.raw("jsonrpc", "\"2.0\"")))
}
