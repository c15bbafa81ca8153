//! What a producer tells WatchTower.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use warden_model::{Digest, Sensitivity};

use crate::{PublicKey, Purpose, Signature, SigningKey};

/// The kinds of system in which an agent can act.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plane {
    Identity,
    Token,
    Saas,
    Api,
    DataPipeline,
    Cloud,
    ModelSupplyChain,
    Endpoint,
    EmbeddedCopilot,
    #[default]
    AgenticWorkflow,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    pub format: u32,
    pub producer: String,
    pub plane: Plane,
    pub agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// From 1, for each task. Events that name no task are numbered for each agent.
    pub number: u64,
    /// It places the event beside calls, and orders nothing.
    pub time: Timestamp,
    pub actor: String,
    pub action: String,
    /// It changed something, so no read can have caused it.
    #[serde(default)]
    pub writes: bool,
    /// Of the data that it reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sensitivity: Option<Sensitivity>,
}

/// The signature is over the event's bytes as they were sent, so a producer needs no canonical form.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignedEvent {
    event: Box<RawValue>,
    signature: Signature,
}

impl Plane {
    pub const ALL: [Self; 10] = [
        Self::Identity,
        Self::Token,
        Self::Saas,
        Self::Api,
        Self::DataPipeline,
        Self::Cloud,
        Self::ModelSupplyChain,
        Self::Endpoint,
        Self::EmbeddedCopilot,
        Self::AgenticWorkflow,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Token => "token",
            Self::Saas => "saas",
            Self::Api => "api",
            Self::DataPipeline => "data_pipeline",
            Self::Cloud => "cloud",
            Self::ModelSupplyChain => "model_supply_chain",
            Self::Endpoint => "endpoint",
            Self::EmbeddedCopilot => "embedded_copilot",
            Self::AgenticWorkflow => "agentic_workflow",
        }
    }
}

impl Event {
    pub const FORMAT: u32 = 1;
    /// Any JSON parser reads it exactly.
    pub const LAST_NUMBER: u64 = 1 << 53;

    pub fn sign(&self, key: &SigningKey) -> serde_json::Result<SignedEvent> {
        let event = to_raw_value(self)?;
        Ok(SignedEvent { signature: key.sign(Purpose::Event, Digest::of(event.get())), event })
    }
}

impl SignedEvent {
    /// For finding the key. Nothing may be done on its word.
    pub fn unverified(&self) -> Result<Event, String> {
        let event: Event = serde_json::from_str(self.event.get()).map_err(|error| error.to_string())?;
        if event.format != Event::FORMAT {
            return Err(format!("`format` must be {}", Event::FORMAT));
        }
        let is_numbered = (1..=Event::LAST_NUMBER).contains(&event.number);
        is_numbered.then_some(event).ok_or_else(|| "`number` is from 1 to 2^53".into())
    }

    #[must_use]
    pub fn is_by(&self, key: &PublicKey) -> bool {
        key.signed(Purpose::Event, Digest::of(self.event.get()), &self.signature)
    }
}
