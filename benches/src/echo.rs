//! A minimal MCP server, in either era, whose tools return their `text` argument.

use serde_json::{Value, json};

use crate::client::Era;

/// What a server offers. Every tool's description and schema is its own, so a gateway can share none of them.
#[derive(Clone, Copy)]
pub struct Catalogue {
    pub server: usize,
    pub tools: usize,
    /// Whether its tools also take a `url` and a `path`, for grants to name.
    pub takes_targets: bool,
}

impl Catalogue {
    pub const SINGLE: Self = Self { server: 0, tools: 1, takes_targets: false };
    pub const STDIO: Self = Self { takes_targets: true, ..Self::SINGLE };

    pub fn path(self) -> String {
        format!("/mcp/{}/{}", self.server, self.tools)
    }

    pub fn from_path(path: &str) -> Option<Self> {
        let (server, tools) = path.strip_prefix("/mcp/")?.split_once('/')?;
        Some(Self { server: server.parse().ok()?, tools: tools.parse().ok()?, ..Self::SINGLE })
    }

    pub fn names(self) -> impl Iterator<Item = String> {
        (0..self.tools).map(|tool| format!("echo{tool}"))
    }

    /// A notification gets no reply.
    pub fn respond(self, request: &[u8]) -> serde_json::Result<Option<String>> {
        let request: Value = serde_json::from_slice(request)?;
        let (Some(id), Some(method)) = (request.get("id"), request["method"].as_str()) else { return Ok(None) };
        let outcome = match self.result(method, &request["params"]) {
            Some(result) => format!(r#""result":{result}"#),
            None => r#""error":{"code":-32601,"message":"Method not found"}"#.into(),
        };
        Ok(Some(format!(r#"{{"jsonrpc":"2.0","id":{id},{outcome}}}"#)))
    }

    fn result(self, method: &str, params: &Value) -> Option<Value> {
        let info = || json!({"name": "echo", "version": "1"});
        let mut result = match method {
            "tools/call" => json!({"content": [{"type": "text", "text": params["arguments"]["text"]}]}),
            "tools/list" => json!({"tools": self.definitions(), "ttlMs": 0, "cacheScope": "private"}),
            "initialize" => {
                json!({"protocolVersion": Era::Sessions.version(), "capabilities": {"tools": {}}, "serverInfo": info()})
            }
            "server/discover" => json!({
                "supportedVersions": Era::BOTH.map(Era::version),
                "capabilities": {"tools": {}},
                "_meta": {"io.modelcontextprotocol/serverInfo": info()},
                "ttlMs": 0,
                "cacheScope": "private",
            }),
            "ping" => json!({}),
            _ => return None,
        };
        result["resultType"] = "complete".into();
        Some(result)
    }

    fn definitions(self) -> Vec<Value> {
        let define = |name| {
            let title = format!("{name} of server {}", self.server);
            let mut properties = json!({"text": {"type": "string", "description": format!("The text for {title}")}});
            if self.takes_targets {
                properties["url"] = json!({"type": "string"});
                properties["path"] = json!({"type": "string"});
            }
            json!({
                "name": name,
                "description": format!("Returns the text that it is given. This is {title}."),
                "inputSchema": {
                    "type": "object",
                    "properties": properties,
                    "required": ["text"],
                },
                "annotations": {"readOnlyHint": true, "openWorldHint": false},
            })
        };
        self.names().map(define).collect()
    }
}
