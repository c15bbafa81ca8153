//! One server: its pin, joined to its settings.

mod draft;

use std::sync::{Arc, atomic::AtomicBool};

use warden_model::{
    Digest, Label, Risk,
    json::{Document, Json},
};
use warden_pipeline::{
    Action, Definition, classification,
    interrogation::{Names, is_deceptive},
};
use warden_wire::{Era, headers::Mirrors};

pub(super) use self::draft::Draft;
use super::ByEra;
use crate::{mcp::RootCeiling, registry::Standing, telemetry::ToolSeries, upstream::Upstream};

pub struct Server {
    pub name: String,
    pub settings: warden_config::Server,
    pub upstream: Arc<Upstream>,
    /// None if it has not been pinned, which leaves it with nothing to offer.
    pub manifest: Option<Digest>,
    standing: Option<Standing>,
    pub label: Label,
    /// For what could be about any of its tools.
    pub worst_label: Label,
    pub roots: RootCeiling,
    pub resources: Arc<Tool>,
    pub prompts: Arc<Tool>,
    views: ByEra<Arc<View>>,
}

/// What was pinned of a server in one era.
pub struct View {
    /// The era in which Warden speaks to it.
    pub era: Era,
    /// JSON.
    pub server_info: String,
    pub capabilities: Document,
    pub instructions: Option<String>,
    pub tools: Vec<Arc<Tool>>,
    pub names: Names<Arc<Tool>>,
}

pub struct Tool {
    pub action: Action,
    pub mirrors: Mirrors,
    pub name: String,
    pub merged_name: String,
    /// The server has been seen to offer something else under this name.
    pub changed: AtomicBool,
    pub series: ToolSeries,
    /// Its pinned definition, without the name, for lists.
    nameless: ByEra<Arc<str>>,
}

impl Server {
    /// Why the registry keeps every caller from it now, if it does.
    pub fn shut_out(&self) -> Option<String> {
        shut_out(&self.name, self.standing.as_ref())
    }

    pub fn view(&self, client: Era) -> &View {
        self.views.get(client)
    }

    /// What stands for it in names on `/mcp`.
    pub fn prefix(&self) -> &str {
        self.settings.alias.as_deref().unwrap_or(&self.name)
    }
}

impl View {
    pub fn capability(&self, name: &str) -> Option<Json<'_>> {
        self.capabilities.root().get(name).filter(|capability| capability.is_object())
    }
}

impl Tool {
    /// Appends its entry in a list.
    pub fn write(&self, out: &mut String, name: &str, client: Era) {
        out.push_str("{\"name\":");
        warden_model::json::push_string(out, name);
        out.extend([",", &self.nameless.get(client)[1..]]);
    }

    /// A server's tool, or why Warden cannot serve it.
    pub fn vet(json: &str) -> Result<(Definition, Mirrors), String> {
        let document = Document::parse(json).map_err(|error| error.to_string())?;
        if let Some(ambiguity) = document.root().ambiguity() {
            return Err(ambiguity.to_string());
        }
        let definition = Definition::new(document).ok_or("it lacks a name or an input schema")?;
        if is_deceptive(&definition.name()) {
            return Err("its name could pass for another".into());
        }
        let mirrors = Mirrors::of(definition.input_schema()).map_err(|error| error.to_string())?;
        Ok((definition, mirrors))
    }
}

/// The operator's word on a tool's tier, else a profile's, else the tool's own.
pub fn risk_of(tool: &Definition, settings: &warden_config::Server) -> Risk {
    let name = tool.name();
    let given =
        settings.tools.get(&*name).and_then(|tool| tool.risk).or_else(|| settings.profile_risks.get(&*name).copied());
    given.unwrap_or_else(|| classification::claimed_risk(tool))
}

fn shut_out(server: &str, standing: Option<&Standing>) -> Option<String> {
    Some(format!("`{server}` is shut out: {}", standing?.objection()?))
}
