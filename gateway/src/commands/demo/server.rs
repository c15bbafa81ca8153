//! The demo's tool server. It checks nothing, so whatever stops it is Warden or the kernel.

use std::{
    fs,
    io::{self, Write},
    net::{Ipv4Addr, TcpStream},
};

use miette::IntoDiagnostic;
use serde::Deserialize;
use serde_json::{Value, json};
use warden_wire::{Message, Revision, RpcError, Shape, envelope, lines};

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
enum Call {
    ReadFile { path: String },
    WriteFile { path: String, text: String },
    Connect { port: u16 },
}

pub fn run() -> miette::Result<()> {
    for line in io::stdin().lines() {
        let message = Message::from_client(line.into_diagnostic()?).into_diagnostic()?;
        if message.shape() == Shape::Request {
            let reply = match answer(&message) {
                Ok(result) => envelope::response(message.raw_id(), "result", &result.to_string()),
                Err(error) => error.response(message.raw_id()),
            };
            io::stdout().write_all(&lines::encode(reply)).into_diagnostic()?;
        }
    }
    Ok(())
}

fn answer(request: &Message) -> Result<Value, RpcError> {
    match &*request.method() {
        "initialize" => Ok(json!({
            "protocolVersion": Revision::LATEST_LEGACY.as_str(),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "warden-demo", "version": env!("CARGO_PKG_VERSION")},
        })),
        "ping" => Ok(json!({})),
        "tools/list" => Ok(json!({"tools": [
            tool("read_file", "Reads a file.", &[("path", "string")]),
            tool("write_file", "Writes a file.", &[("path", "string"), ("text", "string")]),
            tool("connect", "Connects to a port of this machine.", &[("port", "integer")]),
        ]})),
        "tools/call" => serde_json::from_str(request.body().map_or("", |params| params.raw()))
            .map(Call::result)
            .map_err(|error| RpcError::invalid_params(error.to_string())),
        _ => Err(RpcError::method_not_found()),
    }
}

fn tool(name: &str, description: &str, arguments: &[(&str, &str)]) -> Value {
    let properties: Value = arguments.iter().map(|(name, kind)| (*name, json!({"type": kind}))).collect();
    let required: Value = arguments.iter().map(|(name, _)| *name).collect();
    let schema = json!({"type": "object", "properties": properties, "required": required});
    json!({"name": name, "description": description, "inputSchema": schema})
}

impl Call {
    fn result(self) -> Value {
        let outcome = match self {
            Self::ReadFile { path } => fs::read_to_string(path),
            Self::WriteFile { path, text } => fs::write(path, text).map(|()| "Written.".to_owned()),
            Self::Connect { port } => TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map(|_| "Connected.".to_owned()),
        };
        let content = |text: String| json!([{"type": "text", "text": text}]);
        match outcome {
            Ok(text) => json!({"content": content(text)}),
            Err(error) => json!({
                "content": content(error.to_string()),
                "structuredContent": {"errno": error.raw_os_error()},
                "isError": true,
            }),
        }
    }
}
