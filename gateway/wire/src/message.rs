//! One JSON-RPC message, parsed once.

use std::borrow::Cow;

use warden_model::json::{Ambiguity, Document, Json, Kind, Position};

use crate::{Notice, RpcError, code, meta};

const ENVELOPE_KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

/// Members of `params` and `result` that Warden acts on.
const BODY_KEYS: [&str; 14] = [
    "name",
    "arguments",
    "uri",
    "_meta",
    "requestState",
    "inputRequests",
    "inputResponses",
    "resultType",
    "ref",
    "roots",
    "task",
    "taskId",
    "requestId",
    "progressToken",
];

#[derive(Clone, Debug)]
pub struct Message {
    document: Document,
    shape: Shape,
    id: Option<Position>,
    method: Option<Position>,
    body: Option<Position>,
    meta: Option<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Request,
    Notification,
    Result,
    Error,
}

#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Malformed {
    pub error: RpcError,
    /// The message's id as JSON, or `null`.
    pub id: String,
    pub likeness: Likeness,
}

/// What a malformed message may have been meant as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    /// Also whatever is not JSON.
    Response,
    /// Its id is among the sender's own.
    Request,
    /// A notification, or JSON that does not claim to be JSON-RPC.
    Other,
}

impl Message {
    /// Refuses anything, at any depth, that two parsers could read differently.
    pub fn from_client(bytes: impl Into<Vec<u8>>) -> Result<Self, Malformed> {
        Self::parse(bytes.into(), |message| message.document.root().ambiguity())
    }

    /// As strict only where Warden reads, so that results pass as they are.
    pub fn from_server(bytes: impl Into<Vec<u8>>) -> Result<Self, Malformed> {
        Self::parse(bytes.into(), |message| {
            [Some(message.document.root()), message.body(), message.meta()]
                .into_iter()
                .flatten()
                .find_map(Json::key_ambiguity)
        })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn is_response(&self) -> bool {
        matches!(self.shape, Shape::Result | Shape::Error)
    }

    pub fn text(&self) -> &str {
        self.document.root().raw()
    }

    pub fn json(&self) -> Json<'_> {
        self.document.root()
    }

    pub fn id(&self) -> Option<Json<'_>> {
        self.at(self.id)
    }

    /// The id as JSON, or `null`.
    pub fn raw_id(&self) -> &str {
        self.id().map_or("null", Json::raw)
    }

    /// Empty for a response.
    pub fn method(&self) -> Cow<'_, str> {
        self.at(self.method).and_then(Json::as_str).unwrap_or_default()
    }

    pub fn notice(&self) -> Option<Notice> {
        (self.shape == Shape::Notification).then(|| Notice::parse(&self.method())).flatten()
    }

    /// `params`, `result` or `error`: always an object.
    pub fn body(&self) -> Option<Json<'_>> {
        self.at(self.body)
    }

    /// A member of the body. Null counts as absent.
    pub fn get(&self, key: &str) -> Option<Json<'_>> {
        self.body()?.get(key).filter(|value| !value.is_null())
    }

    pub fn get_str(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    /// A string that the request must have.
    pub fn require_str(&self, key: &str) -> Result<Cow<'_, str>, RpcError> {
        self.get_str(key).ok_or_else(|| RpcError::invalid_params(format!("`params.{key}` must be a string")))
    }

    pub fn meta(&self) -> Option<Json<'_>> {
        self.at(self.meta)
    }

    pub fn get_meta(&self, key: &str) -> Option<Json<'_>> {
        self.meta()?.get(key).filter(|value| !value.is_null())
    }

    fn at(&self, position: Option<Position>) -> Option<Json<'_>> {
        position.map(|position| self.document.at(position))
    }

    fn parse(bytes: Vec<u8>, ambiguity: impl Fn(&Self) -> Option<Ambiguity>) -> Result<Self, Malformed> {
        let document = Document::parse(bytes).map_err(|error| Malformed {
            error: RpcError::new(code::PARSE, format!("Parse error: {error}")),
            id: "null".into(),
            likeness: Likeness::Response,
        })?;
        let id = document.root().get("id").filter(|id| is_id(*id)).map(Json::position);
        let mut message = Self { document, shape: Shape::Request, id, method: None, body: None, meta: None };
        let problem = message.read_envelope().err().map(str::to_owned).or_else(|| {
            let found = ambiguity(&message).or_else(|| message.case_twin())?;
            Some(format!("parsers could read this differently: {found}"))
        });
        match problem {
            None => Ok(message),
            Some(problem) => Err(Malformed {
                error: RpcError::invalid_request(format!("Invalid request: {problem}")),
                id: message.raw_id().into(),
                likeness: message.likeness(),
            }),
        }
    }

    fn read_envelope(&mut self) -> Result<(), &'static str> {
        let root = self.document.root();
        if root.kind() == Kind::Array {
            return Err("batches are not accepted; send each message in its own request");
        }
        let [version, id, method, params, result, error] = ENVELOPE_KEYS.map(|key| root.get(key));
        if version.and_then(Json::as_str).as_deref() != Some("2.0") {
            return Err("`jsonrpc` must be \"2.0\"");
        }
        let present = |value: &Json<'_>| !value.is_null();
        let (shape, body) = match (method, result.filter(present), error.filter(present)) {
            (Some(method), ..) if method.kind() != Kind::String => return Err("`method` must be a string"),
            (Some(_), None, None) if id.is_none() => (Shape::Notification, params.filter(present)),
            (Some(_), None, None) => (Shape::Request, params.filter(present)),
            (None, Some(result), None) => (Shape::Result, Some(result)),
            (None, None, Some(error)) => (Shape::Error, Some(error)),
            _ => return Err("a message has exactly one of `method`, `result` and `error`"),
        };
        if matches!(shape, Shape::Request | Shape::Result) && self.id.is_none() {
            return Err("`id` must be a string or an integer");
        }
        let meta = body.and_then(|body| body.get("_meta")).filter(present);
        if [body, meta].into_iter().flatten().any(|value| !value.is_object()) {
            return Err("`params`, `result`, `error` and `_meta` must be objects");
        }
        (self.shape, [self.method, self.body, self.meta]) =
            (shape, [method, body, meta].map(|value| value.map(Json::position)));
        Ok(())
    }

    fn likeness(&self) -> Likeness {
        let has = |key| self.json().get(key).is_some_and(|value| !value.is_null());
        match (has("jsonrpc"), has("method") && !has("result") && !has("error")) {
            (true, false) => Likeness::Response,
            (true, true) if self.id.is_some() => Likeness::Request,
            _ => Likeness::Other,
        }
    }

    fn case_twin(&self) -> Option<Ambiguity> {
        let envelope = self.document.root().case_twin(&ENVELOPE_KEYS);
        envelope.or_else(|| self.body()?.case_twin(&BODY_KEYS)).or_else(|| self.meta()?.case_twin(&meta::REBUILT))
    }
}

fn is_id(id: Json<'_>) -> bool {
    id.kind() == Kind::String || (id.kind() == Kind::Number && !id.raw().contains(['.', 'e', 'E']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_what_is_not_one_clear_message() {
        for (text, code, id) in [
            (r#"{"jsonrpc":"2.0","id":1,"#, code::PARSE, "null"),
            (r#"[{"jsonrpc":"2.0","id":1,"method":"ping"}]"#, code::INVALID_REQUEST, "null"),
            (r#"{"id":1,"method":"ping"}"#, code::INVALID_REQUEST, "1"),
            (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, code::INVALID_REQUEST, "null"),
            (r#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#, code::INVALID_REQUEST, "null"),
            (r#"{"jsonrpc":"2.0","id":"a","method":"ping","result":{}}"#, code::INVALID_REQUEST, "\"a\""),
            (r#"{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call"}"#, code::INVALID_REQUEST, "1"),
            (r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":["a"]}"#, code::INVALID_REQUEST, "1"),
            (
                r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","Name":"b"}}"#,
                code::INVALID_REQUEST,
                "1",
            ),
            (
                r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"arguments":{"a":1,"a":2}}}"#,
                code::INVALID_REQUEST,
                "1",
            ),
        ] {
            let malformed = Message::from_client(text).unwrap_err();
            assert_eq!((malformed.error.code, malformed.id.as_str()), (code, id), "{text}");
        }
    }

    #[test]
    fn a_result_may_hold_what_a_request_may_not() {
        let text = r#"{"jsonrpc":"2.0","id":1,"result":{"structuredContent":{"a":"\ud83d","a":2}}}"#;
        assert_eq!(Message::from_server(text).unwrap().shape(), Shape::Result);
        assert!(Message::from_client(text).is_err());
        assert!(Message::from_server(r#"{"jsonrpc":"2.0","id":1,"result":{"_meta":{},"_Meta":{}}}"#).is_err());
    }
}
