//! Perception: whatever a server says is read, labelled and recorded before any of it reaches the agent.

use warden_model::{Label, json::Json};
use warden_provenance::{Arrival, Perceived, memory::Recall};
use warden_receipts::ReceiptId;
use warden_wire::RpcError;

use super::Client;
use crate::{catalog::Server, permit};

/// Who is speaking, and in answer to what.
#[derive(Clone, Copy)]
pub(super) struct Speaker<'a> {
    pub server: &'a Server,
    /// An action's name, or the server's.
    pub name: &'a str,
    pub label: Label,
    pub call: Option<(ReceiptId, Json<'a>)>,
    /// The stored items in what it says.
    pub recall: Option<&'a Recall>,
}

impl<'a> Speaker<'a> {
    pub fn server(server: &'a Server, label: Label) -> Self {
        Self { server, name: &server.name, label, call: None, recall: None }
    }
}

impl Client {
    /// Gives the content's label, which findings may have lowered.
    pub(super) async fn perceive(&self, speaker: Speaker<'_>, content: Option<Json<'_>>) -> Result<Label, RpcError> {
        let Some(content) = content else { return Ok(speaker.label) };
        let _span = crate::telemetry::span("perception");
        let receipt = speaker.call.map(|(receipt, _)| receipt.to_string());
        let credentials = |text: &str| self.catalog.credentials.find(text);
        let arrival = Arrival {
            server: &speaker.server.name,
            name: speaker.name,
            receipt: receipt.as_deref(),
            label: speaker.label,
            arguments: speaker.call.map(|(_, arguments)| arguments),
            content,
            credentials: Some(&credentials),
        };
        let before = self.caller.task.family.seen();
        let perceived = self.caller.task.family.perceive(arrival, speaker.recall).await.map_err(|error| {
            RpcError::internal(format!(
                "the server answered, but Warden withholds the answer, as it cannot record its source: {error}"
            ))
        })?;
        let (config, level) = (&self.catalog.config, perceived.label.sensitivity);
        self.gateway.watchtower.saw_content(config, &self.caller.task, &arrival, before, level);
        if !perceived.findings.is_empty() {
            self.record_findings(arrival, &perceived);
        }
        Ok(perceived.label)
    }

    fn record_findings(&self, arrival: Arrival<'_>, perceived: &Perceived) {
        permit::note(&self.gateway.log, "perception", |receipt| {
            self.caller.task.name_in(receipt);
            if let Some(decision) = arrival.receipt {
                receipt.string("decision", decision);
            }
            receipt.string("source", arrival.name).value("label", &perceived.label).value("found", &perceived.findings);
        });
    }
}
