use http::StatusCode;

use crate::{Era, envelope};

pub mod code {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    pub const LEGACY_RESOURCE_NOT_FOUND: i64 = -32002;
    pub const LEGACY_URL_REQUIRED: i64 = -32042;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// Warden refused something that has no `isError` result to say so in.
    pub const REFUSED: i64 = -31403;
}

/// A JSON-RPC error that Warden itself gives.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    /// JSON.
    pub data: Option<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message is larger than `max_message_size` ({0} bytes)")]
pub struct TooLarge(pub usize);

impl RpcError {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    pub fn internal(cause: impl ToString) -> Self {
        Self::new(code::INTERNAL, cause.to_string())
    }

    pub fn method_not_found() -> Self {
        Self::new(code::METHOD_NOT_FOUND, "Method not found")
    }

    #[must_use]
    pub fn with_data(self, data: String) -> Self {
        Self { data: Some(data), ..self }
    }

    /// The whole response. `id` is JSON: `null` if there is none, as Python's SDK cannot read an error without one.
    pub fn response(&self, id: &str) -> String {
        envelope::message(0, |response| {
            let mut error = response.raw("id", id).object("error");
            error.raw("code", &self.code.to_string()).string("message", &self.message);
            if let Some(data) = &self.data {
                error.raw("data", data);
            }
        })
    }

    /// The status that goes with an error's code, once its request has been accepted.
    pub fn status_of(code: i64, era: Era) -> StatusCode {
        match (era, code) {
            (Era::Modern, code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
            (Era::Modern, code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION) => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::OK,
        }
    }
}
