//! An MCP client that checks every reply.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use http_body_util::BodyExt;
use hyper::{
    Method,
    header::{HeaderMap, HeaderValue},
};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{
    Result,
    channel::{Address, Channel, Message},
    text::Text,
};

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Era {
    Stateless,
    Sessions,
}

pub struct Client {
    channel: Channel,
    era: Era,
}

impl Era {
    pub const BOTH: [Self; 2] = [Self::Stateless, Self::Sessions];

    pub fn version(self) -> &'static str {
        match self {
            Self::Stateless => "2026-07-28",
            Self::Sessions => "2025-11-25",
        }
    }
}

impl Client {
    pub async fn connect(address: &Address, era: Era) -> Result<Self> {
        let mut client = Self { channel: Channel::open(address).await?, era };
        if era == Era::Sessions {
            let info = json!({"name": "warden-bench", "version": "1"});
            let params = json!({"protocolVersion": era.version(), "capabilities": {}, "clientInfo": info});
            client.request(next_id(), "initialize", params).await?;
            let initialized = client.message(None, "notifications/initialized", json!({}))?;
            client.channel.exchange(initialized).await?;
        }
        Ok(client)
    }

    /// Has the next of `tools` echo `size` bytes of new text, and returns how long the reply took.
    pub async fn call(&mut self, tools: &[String], mut arguments: Value, text: Text, size: usize) -> Result<Duration> {
        let id = next_id();
        let (tool, text) = (&tools[id as usize % tools.len()], text.unique(id, size));
        arguments["text"] = text.as_str().into();
        let (result, took) = self.request(id, "tools/call", json!({"name": tool, "arguments": arguments})).await?;
        check_echo(&result, &text).map(|()| took)
    }

    /// Has `tool` echo `text`, and returns the result and how long it took.
    pub async fn echo(&mut self, tool: &str, text: &str) -> Result<(Value, Duration)> {
        let (result, took) = self.send_text(tool, text).await?;
        check_echo(&result, text).map(|()| (result, took))
    }

    /// Makes a call that must be held, and gives the hold's id.
    pub async fn hold(&mut self, tool: &str, text: &str) -> Result<String> {
        let (result, _) = self.send_text(tool, text).await?;
        let id = result["_meta"]["warden/decision"]["hold"].as_str();
        id.map(str::to_owned).ok_or_else(|| format!("a call was not held: {:.500}", result.to_string()).into())
    }

    /// Counts the tools on every page, and returns how long the pages took.
    pub async fn list(&mut self) -> Result<(usize, Duration)> {
        let (mut count, mut total, mut params) = (0, Duration::ZERO, json!({}));
        loop {
            let (result, took) = self.request(next_id(), "tools/list", params).await?;
            count += result["tools"].as_array().map_or(0, Vec::len);
            total += took;
            let Some(cursor) = result["nextCursor"].as_str() else { return Ok((count, total)) };
            params = json!({"cursor": cursor});
        }
    }

    /// Opens a stream for notifications. The task that it gives lasts as long as the stream.
    pub async fn listen(mut self) -> Result<JoinHandle<()>> {
        let (method, message) = match self.era {
            Era::Stateless => {
                let params = json!({"notifications": {"toolsListChanged": true}});
                (Method::POST, self.message(Some(next_id()), "subscriptions/listen", params)?)
            }
            Era::Sessions => (Method::GET, self.blank()),
        };
        let mut events = self.channel.send(method, message).await?;
        Ok(tokio::spawn(async move {
            while let Some(Ok(_)) = events.frame().await {}
            drop(self);
        }))
    }

    pub async fn close(mut self) -> Result {
        if self.channel.has_session() {
            self.channel.send(Method::DELETE, self.blank()).await?.collect().await?;
        }
        Ok(())
    }

    async fn send_text(&mut self, tool: &str, text: &str) -> Result<(Value, Duration)> {
        self.request(next_id(), "tools/call", json!({"name": tool, "arguments": {"text": text}})).await
    }

    /// The time leaves out this client's work on JSON.
    async fn request(&mut self, id: u64, method: &'static str, params: Value) -> Result<(Value, Duration)> {
        let message = self.message(Some(id), method, params)?;
        let sent = Instant::now();
        let reply = self.channel.exchange(message).await?;
        let took = sent.elapsed();
        Ok((result_of(id, str::from_utf8(&reply)?)?, took))
    }

    fn blank(&self) -> Message {
        let mut headers = HeaderMap::new();
        headers.insert("mcp-protocol-version", HeaderValue::from_static(self.era.version()));
        Message { body: String::new(), headers, is_notification: false }
    }

    fn message(&self, id: Option<u64>, method: &'static str, mut params: Value) -> Result<Message> {
        let mut headers = if method == "initialize" { HeaderMap::new() } else { self.blank().headers };
        if self.era == Era::Stateless {
            headers.insert("mcp-method", HeaderValue::from_static(method));
            if let Some(name) = params["name"].as_str() {
                headers.insert("mcp-name", name.try_into()?);
            }
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": self.era.version(),
                "io.modelcontextprotocol/clientCapabilities": {},
            });
        }
        let id_member = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
        let body = format!(r#"{{"jsonrpc":"2.0",{id_member}"method":"{method}","params":{params}}}"#);
        Ok(Message { body, headers, is_notification: id.is_none() })
    }
}

fn next_id() -> u64 {
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

/// `reply` is JSON, or a stream of events that ends with the response.
fn result_of(id: u64, reply: &str) -> Result<Value> {
    let event = reply.lines().filter_map(|line| line.strip_prefix("data:")).rfind(|data| !data.trim().is_empty());
    let mut response: Value = serde_json::from_str(event.unwrap_or(reply)).unwrap_or_default();
    let is_ours = response["id"] == id;
    let result = response.get_mut("result").filter(|_| is_ours).map(Value::take);
    result.ok_or_else(|| format!("request {id} got no result: {reply:.500}").into())
}

fn check_echo(result: &Value, text: &str) -> Result {
    if result["isError"] == true || result["content"][0]["text"] != text {
        return Err(format!("a call was not echoed: {:.500}", result.to_string()).into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ECHO: &str = r#"{"id":7,"result":{"content":[{"text":"hello"}]}}"#;

    fn passes(reply: &str) -> bool {
        result_of(7, reply).and_then(|result| check_echo(&result, "hello")).is_ok()
    }

    #[test]
    fn an_echo_passes_as_json_or_events() {
        assert!(passes(ECHO));
        assert!(passes(&format!("id: 1\r\ndata:\r\n\r\n: waiting\r\n\r\nevent: message\r\ndata: {ECHO}\r\n\r\n")));
    }

    #[test]
    fn nothing_else_passes() {
        for (right, wrong) in
            [("7", "8"), ("hello", "hell"), ("result", "error"), (r#""content""#, r#""isError":true,"content""#)]
        {
            assert!(!passes(&ECHO.replace(right, wrong)), "{wrong}");
        }
        assert!(!passes(""));
    }
}
