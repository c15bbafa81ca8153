//! What Claude Code sends to the hooks around its tools.

use std::{io::Read, path::PathBuf};

use miette::miette;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::commands::hook::event::{parse, read_input};

#[derive(Deserialize)]
pub struct Event {
    pub session_id: String,
    pub cwd: Option<String>,
    pub transcript_path: Option<PathBuf>,
    #[serde(flatten)]
    pub moment: Moment,
}

#[derive(Deserialize)]
#[serde(tag = "hook_event_name")]
pub enum Moment {
    PreToolUse(Call),
    PostToolUse(Call),
    PostToolUseFailure(Call),
    /// Just before the model gets a turn's results, each in the form that it gets.
    PostToolBatch {
        tool_calls: Vec<Call>,
    },
    SessionEnd,
}

#[derive(Deserialize)]
pub struct Call {
    pub tool_name: String,
    pub tool_use_id: String,
    pub tool_input: Value,
    #[serde(default)]
    pub tool_response: Value,
    #[serde(default)]
    pub error: Value,
    mcp_server: Option<McpServer>,
}

#[derive(Deserialize)]
struct Sender {
    cursor_version: Option<String>,
}

#[derive(Deserialize)]
struct McpServer {
    name: String,
}

impl Event {
    /// None if it comes from Cursor, which runs Claude Code's hooks around tools that no group declares.
    pub fn read(input: impl Read) -> miette::Result<Option<Self>> {
        let mut json = read_input(input)?;
        if parse::<Sender>(&mut json).is_some_and(|sender| sender.cursor_version.is_some()) {
            return Ok(None);
        }
        parse(&mut json).map(Some).ok_or_else(|| miette!("its input is not one of Claude Code's events for a tool"))
    }
}

impl Call {
    /// The arguments to judge, and the rest. A fetch's `prompt` is for the model that sums the page up. It never goes
    /// to the site, and with it every link that is followed would pass for a message.
    pub fn arguments(&self) -> (Value, Value) {
        let mut judged = self.tool_input.clone();
        let prompt =
            judged.as_object_mut().filter(|_| self.tool_name == "WebFetch").and_then(|it| it.shift_remove("prompt"));
        (judged, prompt.map_or(Value::Null, |prompt| json!({"prompt": prompt})))
    }

    /// Whether it is a request to one of these MCP servers.
    pub fn goes_to(&self, servers: &[String]) -> bool {
        let reads_resources =
            matches!(&*self.tool_name, "ListMcpResourcesTool" | "ReadMcpResourceTool" | "ReadMcpResourceDirTool");
        let server = match &self.mcp_server {
            Some(server) => Some(&*server.name),
            None if reads_resources => self.tool_input["server"].as_str(),
            // Before 2.1.274, only the tool's name tells.
            None => self.tool_name.strip_prefix("mcp__").and_then(|rest| Some(rest.split_once("__")?.0)),
        };
        servers.iter().any(|name| Some(name.as_str()) == server)
    }
}
