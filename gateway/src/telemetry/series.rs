//! What a request is counted under. Only known methods, pinned names and known codes make labels.

use std::{
    collections::HashMap,
    sync::{LazyLock, OnceLock},
};

use opentelemetry::{
    KeyValue,
    metrics::{BoundCounter, BoundHistogram},
};
use parking_lot::Mutex;
use warden_model::{Verdict, json::Json};
use warden_wire::{Governed, Message, Method, Shape, code};

use super::instruments::INSTRUMENTS;
use crate::catalog::Tool;

/// What conventions call a value that is not among those known.
const OTHER: &str = "_OTHER";

/// A tool's series, found on its first call.
#[derive(Default)]
pub struct ToolSeries(OnceLock<&'static Series>);

/// Bound in advance, so that a call that goes well looks nothing up.
pub(super) struct Series {
    pub attributes: Vec<KeyValue>,
    pub served: BoundHistogram<f64>,
    pub sent: BoundHistogram<f64>,
    pub allowed: BoundCounter<u64>,
}

/// How a request failed.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    Code(i64),
    /// A result with `isError`.
    Tool,
    /// The client cancelled it, or left.
    Cancelled,
    /// The server's answer never came.
    Unanswered,
}

impl Series {
    pub fn of(method: Governed, tool: &Tool) -> &'static Self {
        // The SDK never forgets a series, so these outlast reloads too.
        static ALL: LazyLock<Mutex<HashMap<(String, bool), &'static Series>>> = LazyLock::new(Mutex::default);
        tool.series.0.get_or_init(|| {
            let key = (tool.action.name.clone(), tool.action.is_remote);
            *ALL.lock().entry(key).or_insert_with(|| Box::leak(Box::new(Self::bind(method, tool))))
        })
    }

    fn bind(method: Governed, tool: &Tool) -> Self {
        let server = KeyValue::new("warden.server", tool.action.server.clone());
        let mut attributes = describe(Some(Method::Governed(method)));
        attributes.push(server.clone());
        if method == Governed::CallTool {
            attributes.push(KeyValue::new("gen_ai.tool.name", tool.name.clone()));
        }
        let over = |is_tcp| [&attributes[..], &[transport(is_tcp)]].concat();
        Self {
            served: INSTRUMENTS.served.bind(&over(true)),
            sent: INSTRUMENTS.sent.bind(&over(tool.action.is_remote)),
            allowed: INSTRUMENTS.decisions.bind(&[verdict(Verdict::Allow), server]),
            attributes,
        }
    }
}

impl Fault {
    pub fn of(response: &Message) -> Option<Self> {
        match response.shape() {
            Shape::Error => Some(Self::Code(response.get("code").and_then(Json::as_i64).unwrap_or(code::INTERNAL))),
            _ => (response.get("isError").and_then(Json::as_bool) == Some(true)).then_some(Self::Tool),
        }
    }

    pub fn attributes(self) -> Vec<KeyValue> {
        let kind = match self {
            Self::Code(
                known @ (code::PARSE
                | code::INTERNAL..=code::INVALID_REQUEST
                | code::UNSUPPORTED_VERSION..=code::HEADER_MISMATCH
                | code::LEGACY_RESOURCE_NOT_FOUND..=-32000
                | code::REFUSED),
            ) => {
                return ["error.type", "rpc.response.status_code"]
                    .map(|key| KeyValue::new(key, known.to_string()))
                    .into();
            }
            // A server may choose any number.
            Self::Code(_) => OTHER,
            Self::Tool => "tool_error",
            Self::Cancelled => "cancelled",
            Self::Unanswered => "unanswered",
        };
        vec![KeyValue::new("error.type", kind)]
    }
}

/// `method` is None if Warden knows no such method.
pub(super) fn describe(method: Option<Method>) -> Vec<KeyValue> {
    let mut attributes = vec![KeyValue::new("mcp.method.name", name_of(method))];
    if method == Some(Method::Governed(Governed::CallTool)) {
        attributes.push(KeyValue::new("gen_ai.operation.name", "execute_tool"));
    }
    attributes
}

pub(super) fn span_name(method: Option<Method>, series: Option<&Series>) -> String {
    let tool = series.and_then(|series| series.attributes.iter().find(|it| it.key.as_str() == "gen_ai.tool.name"));
    tool.map_or_else(|| name_of(method).into(), |tool| format!("{} {}", name_of(method), tool.value))
}

pub(super) fn transport(is_tcp: bool) -> KeyValue {
    KeyValue::new("network.transport", if is_tcp { "tcp" } else { "pipe" })
}

pub(super) fn verdict(verdict: Verdict) -> KeyValue {
    KeyValue::new("warden.verdict", verdict.as_str())
}

fn name_of(method: Option<Method>) -> &'static str {
    method.map_or(OTHER, Method::name)
}
