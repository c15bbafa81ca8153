//! The things that a call can ask for.

use std::sync::{Arc, OnceLock};

use warden_model::{
    Digest, Label, Risk, Scope, ToolId,
    json::{Document, Json},
};
use warden_policy::Rules;

use crate::{Quota, grant::Reach, interrogation::Schema};

/// A tool, or the reading of a server's resources or prompts, with all that is known of it before a call.
pub struct Action {
    /// Its name in policies and receipts.
    pub name: String,
    pub server: String,
    /// None for resources and prompts, which come with the whole server.
    pub tool: Option<ToolId>,
    pub definition: Definition,
    pub risk: Risk,
    /// The operator set its tier, so nothing in a call lowers it.
    pub is_risk_stated: bool,
    /// Its server is another party's, reached over the network.
    pub is_remote: bool,
    /// Its server opens the URL that it is given, and no sandbox keeps it from private addresses.
    pub opens_any_host: bool,
    /// The agent runs it itself, and its `server` is a group in `own_tools`.
    pub is_own: bool,
    /// The label of what it returns.
    pub label: Label,
    pub needs_approval: bool,
    pub rules: Rules,
    pub quotas: Vec<Arc<Quota>>,
    /// None if its arguments open nothing.
    pub reach: Option<Reach>,
}

/// A tool as its server described it.
pub struct Definition {
    document: Document,
    digest: Digest,
    /// Compiled at the first call, so that start-up does not grow with the number of tools.
    schema: OnceLock<Result<Schema, String>>,
}

impl Action {
    pub fn is_within(&self, scope: &Scope) -> bool {
        self.tool.as_ref().map_or_else(|| scope.includes_server(&self.server), |tool| scope.allows(tool))
    }
}

impl Definition {
    /// None unless it has a name and an input schema.
    pub fn new(document: Document) -> Option<Self> {
        let root = document.root();
        let is_tool = root.get("name")?.as_str().is_some() && root.get("inputSchema")?.is_object();
        let digest = root.digest();
        is_tool.then(|| Self { document, digest, schema: OnceLock::new() })
    }

    pub fn json(&self) -> Json<'_> {
        self.document.root()
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        self.json().get("name").and_then(Json::as_str).unwrap_or_default()
    }

    /// One of its annotations, such as `readOnlyHint`.
    pub fn hint(&self, name: &str) -> Option<bool> {
        self.json().get("annotations")?.get(name)?.as_bool()
    }

    pub fn input_schema(&self) -> Json<'_> {
        self.json().get("inputSchema").unwrap_or(self.json())
    }

    /// The error says why no arguments can be checked against this tool's schema.
    pub fn schema(&self) -> Result<&Schema, &str> {
        self.schema.get_or_init(|| Schema::compile(self.input_schema())).as_ref().map_err(String::as_str)
    }
}
