//! A file of calls, made one after another.

use std::{path::Path, time::Duration};

use miette::{IntoDiagnostic, bail, ensure, miette};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::timeout;
use warden_wire::{Revision, code, meta};

use super::session::Session;
use crate::terminal::printable;

/// How much of a failed call's answer is shown.
const EXCERPT_CHARS: usize = 300;

pub struct Script(Vec<Call>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    name: String,
    #[serde(default)]
    arguments: Map<String, Value>,
}

struct Client {
    session: Session,
    patience: Duration,
    last_id: u64,
}

impl Script {
    pub fn read(file: &Path) -> miette::Result<Self> {
        let help = r#"write each call as {"name": "read_file", "arguments": {"path": "notes.md"}}"#;
        let text =
            warden_config::read_text(file).map_err(|error| miette!("cannot read {}: {error}", file.display()))?;
        let calls: Result<Vec<Call>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
        let calls =
            calls.map_err(|error| miette!(help = help, "{}: {}", file.display(), printable(&error.to_string())))?;
        ensure!(!calls.is_empty(), help = help, "{} has no calls", file.display());
        Ok(Self(calls))
    }

    /// `patience` is how long the server may stay silent.
    pub async fn play(self, session: Session, patience: Duration) -> miette::Result<()> {
        let mut client = Client { session, patience, last_id: 0 };
        let envelope = client.greet().await?;
        let mut failures = 0;
        for Call { name, arguments } in self.0 {
            let mut params = envelope.clone();
            (params["name"], params["arguments"]) = (name.as_str().into(), arguments.into());
            let answer = client.ask("tools/call", params).await?;
            let failure =
                answer.get("error").or((answer["result"]["isError"] == true).then(|| &answer["result"]["content"]));
            let excerpt = |failure: &Value| format!("failed: {:.EXCERPT_CHARS$}", failure.to_string());
            eprintln!("{}: {}", printable(&name), printable(&failure.map_or("done".to_owned(), excerpt)));
            failures += usize::from(failure.is_some());
        }
        client.session.close().await;
        ensure!(failures == 0, "{failures} of the calls failed");
        Ok(())
    }
}

impl Client {
    /// Returns what the params of every later request must hold.
    async fn greet(&mut self) -> miette::Result<Value> {
        let warden: Value = serde_json::from_str(crate::IMPLEMENTATION).into_diagnostic()?;
        let hello =
            json!({"protocolVersion": Revision::LATEST_LEGACY.as_str(), "capabilities": {}, "clientInfo": warden});
        let mut envelope = json!({});
        if self.ask("initialize", hello).await?.get("error").is_some() {
            let (version, capabilities, client) =
                (meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO);
            envelope["_meta"] = json!({version: Revision::MODERN.as_str(), capabilities: {}, client: warden});
        } else {
            self.say(json!({"method": "notifications/initialized"})).await?;
        }
        self.ask("tools/list", envelope.clone()).await?;
        Ok(envelope)
    }

    async fn ask(&mut self, method: &str, params: Value) -> miette::Result<Value> {
        self.last_id += 1;
        self.say(json!({"id": self.last_id, "method": method, "params": params})).await?;
        loop {
            let heard = timeout(self.patience, self.session.output.receive()).await;
            let heard = heard.map_err(|_| miette!("the server did not answer `{method}` in time"))?;
            let Some((_, message)) = heard.into_diagnostic()? else { bail!("the server exited during `{method}`") };
            match (message.get("method"), message.get("id")) {
                (None, Some(id)) if *id == self.last_id => return Ok(message),
                (Some(asked), Some(id)) if asked == "ping" => self.say(json!({"id": id, "result": {}})).await?,
                (Some(_), Some(id)) => {
                    let error = json!({"code": code::METHOD_NOT_FOUND, "message": "a file of calls cannot answer"});
                    self.say(json!({"id": id, "error": error})).await?;
                }
                _ => {}
            }
        }
    }

    async fn say(&mut self, mut message: Value) -> miette::Result<()> {
        message["jsonrpc"] = "2.0".into();
        let sent = timeout(self.patience, self.session.input.send(message.to_string().into_bytes())).await;
        sent.ok().and_then(Result::ok).ok_or_else(|| miette!("the server has exited, or stopped reading"))
    }
}
