//! The scripted agent: an MCP client of the modern era.

use miette::{IntoDiagnostic, miette};
use serde_json::{Value, json};
use url::Url;
use warden_wire::{Governed, Message, Method, Revision, envelope, meta};

use super::site::{SERVER, Site};
use crate::commands::stdio::endpoint::{self, Endpoint};

pub struct Agent<'a> {
    site: &'a Site,
    endpoint: Endpoint,
    calls: u64,
}

/// One call, from both sides.
pub struct Call {
    /// The whole JSON-RPC response.
    pub reply: Value,
    pub receipt: Value,
}

impl<'a> Agent<'a> {
    pub fn new(site: &'a Site, gateway: &Url) -> miette::Result<Self> {
        let url = format!("{gateway}/{SERVER}").parse().into_diagnostic()?;
        Ok(Self { site, endpoint: Endpoint::new(url, &site.key, None)?, calls: 0 })
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> miette::Result<Call> {
        self.calls += 1;
        let meta = json!({meta::PROTOCOL_VERSION: Revision::MODERN.as_str(), meta::CLIENT_CAPABILITIES: {}});
        let params = json!({"name": tool, "arguments": arguments, "_meta": meta}).to_string();
        let request = envelope::request(self.calls, Method::Governed(Governed::CallTool).name(), &params);
        let request = Message::from_client(request).into_diagnostic()?;
        let headers = endpoint::mirrored(&request).unwrap_or_default();
        let reply = async { self.endpoint.post(&request, headers).await?.reply().await }.await.into_diagnostic()?;
        let mut receipts = self.site.decisions()?;
        let is_receipted = receipts.len() as u64 == self.calls;
        let receipt = receipts.pop().filter(|_| is_receipted).ok_or_else(|| miette!("the call left no receipt"))?;
        Ok(Call { reply: serde_json::from_str(reply.text()).into_diagnostic()?, receipt })
    }
}

impl Call {
    /// What the agent was told.
    pub fn text(&self) -> &str {
        self.reply["result"]["content"][0]["text"].as_str().or(self.reply["error"]["message"].as_str()).unwrap_or("")
    }

    pub fn was_allowed(&self) -> bool {
        self.receipt["verdict"] == "ALLOW"
    }

    pub fn was_denied_in(&self, stage: &str) -> bool {
        self.receipt["verdict"] == "DENY" && self.receipt["findings"][0]["stage"] == stage
    }

    /// Whether the tool ran, and the kernel denied it permission.
    pub fn met_the_kernel(&self) -> bool {
        let errno = self.reply["result"]["structuredContent"]["errno"].as_i64().and_then(|errno| errno.try_into().ok());
        let kind = errno.map(|errno| std::io::Error::from_raw_os_error(errno).kind());
        self.was_allowed() && kind == Some(std::io::ErrorKind::PermissionDenied)
    }
}
