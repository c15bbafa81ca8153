//! A server on its way from its pin and settings to being ready for calls.

use std::{
    borrow::Cow,
    collections::HashSet,
    sync::{Arc, atomic::AtomicBool},
};

use miette::{IntoDiagnostic, miette};
use warden_config::{Config, Transport};
use warden_model::{
    Allowlist, Label, Risk, ToolId,
    json::{Document, Json},
};
use warden_pipeline::{Action, Definition, Quota, interrogation::Names};
use warden_policy::Policies;
use warden_registry::{Listing, VerifiedManifest};
use warden_wire::{Era, Revision, bridge, headers::Mirrors};

use super::{Server, Tool, View, risk_of, shut_out};
use crate::{
    catalog::{ByEra, Catalog, exposed, reach},
    launch,
    mcp::RootCeiling,
    registry::{Pin, Standing},
    terminal, tls,
    upstream::{Executors, Upstream},
};

/// What policies and Interrogation take for the arguments of `resources/read` and `prompts/get`.
const READ_RESOURCE: &str = r#"{"name":"resources/read","inputSchema":{"type":"object","properties":{"uri":{"type":"string"}},"required":["uri"]}}"#;
const GET_PROMPT: &str = r#"{"name":"prompts/get","inputSchema":{"type":"object","properties":{"name":{"type":"string"}},"required":["name"]}}"#;

/// A server whose policies are not compiled yet.
pub struct Draft<'a> {
    pub name: &'a str,
    pub settings: &'a warden_config::Server,
    manifest: Option<VerifiedManifest>,
    standing: Option<Standing>,
    /// The tools of each of the manifest's listings.
    tools: Vec<Vec<ToolDraft>>,
    others: [ToolDraft; 2],
}

struct ToolDraft {
    action_name: String,
    id: Option<ToolId>,
    definition: Definition,
    mirrors: Mirrors,
    /// The tier that a registry's publisher gave it, which the config can only raise.
    least_tier: Risk,
}

impl<'a> Draft<'a> {
    pub fn new(
        name: &'a str,
        settings: &'a warden_config::Server,
        pin: Option<Pin>,
        warnings: &mut Vec<String>,
    ) -> miette::Result<Self> {
        if pin.is_none() {
            warnings.push(format!("`{name}` is not pinned, so it offers nothing; review it with `warden pin`"));
        }
        let (manifest, mut standing) = pin.map_or((None, None), |pin| (Some(pin.manifest), pin.standing));
        let signed_tiers = manifest.as_ref().filter(|_| standing.is_some()).map(|manifest| &manifest.tiers);
        let draft = |json: &str| {
            let draft = ToolDraft::new(name, json, true)
                .map_err(|problem| miette!("a pinned tool of `{name}`: {}", terminal::printable(&problem)))?;
            let least_tier = signed_tiers
                .map_or(Risk::Read, |tiers| tiers.get(&*draft.definition.name()).copied().unwrap_or_default());
            Ok(ToolDraft { least_tier, ..draft })
        };
        let listings = manifest.iter().flat_map(|manifest| &manifest.listings);
        let tools: Vec<Vec<ToolDraft>> = listings
            .map(|listing| listing.tools.iter().map(|tool| draft(tool.get())).collect())
            .collect::<miette::Result<_>>()?;
        let others = ToolDraft::others(name)?;
        if let Some(standing) = &mut standing {
            tools.iter().flatten().for_each(|tool| standing.raise_tier(tool.tier(settings)));
        }
        warnings.extend(shut_out(name, standing.as_ref()));
        Ok(Self { name, settings, tools, others, manifest, standing })
    }

    /// A group of `own_tools`, for which the config stands in for a pin.
    pub fn own(name: &'a str, settings: &'a warden_config::Server) -> miette::Result<Self> {
        let draft = |(tool, json): (&String, &String)| {
            let checked = |draft: ToolDraft| match draft.definition.schema() {
                Ok(_) => Ok(draft),
                Err(problem) => Err(format!("its `input_schema` is invalid: {problem}")),
            };
            let refuse =
                |problem| miette!("{}", terminal::printable(&format!("`own_tools.{name}.tools.{tool}`: {problem}")));
            ToolDraft::new(name, json, true).and_then(checked).map_err(refuse)
        };
        let Transport::Agent(declared) = &settings.transport else { miette::bail!("`{name}` is a server") };
        let tools = vec![declared.iter().map(draft).collect::<miette::Result<_>>()?];
        Ok(Self { name, settings, tools, others: ToolDraft::others(name)?, manifest: None, standing: None })
    }

    pub fn tiers(&self) -> impl Iterator<Item = (&str, Risk)> {
        self.tools.iter().flatten().map(|tool| (tool.action_name.as_str(), tool.tier(self.settings)))
    }

    pub fn shut_out(&self) -> Option<String> {
        shut_out(self.name, self.standing.as_ref())
    }

    pub fn is_pinned(&self) -> bool {
        self.manifest.is_some() || self.settings.transport.is_agent()
    }

    pub fn tool_names(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.definitions().map(Definition::name)
    }

    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.tools.iter().flatten().map(|tool| &tool.definition)
    }

    /// A tool that both eras have is typed from the newer one's schema.
    pub fn actions(&self) -> impl Iterator<Item = warden_policy::Action<'_>> {
        let mut seen = HashSet::new();
        let distinct =
            self.tools.iter().flatten().chain(&self.others).filter(move |tool| seen.insert(&tool.action_name));
        distinct.map(|tool| warden_policy::Action {
            server: self.name,
            name: &tool.action_name,
            input_schema: tool.definition.input_schema(),
            output_schema: tool.definition.json().get("outputSchema"),
        })
    }

    pub fn upstream(
        &self,
        config: &Config,
        executors: &Arc<Executors>,
        previous: Option<&Catalog>,
    ) -> miette::Result<Arc<Upstream>> {
        let before = previous
            .filter(|previous| previous.config.max_message_size == config.max_message_size)
            .and_then(|previous| previous.servers.get(self.name));
        let (now, manifest) = (self.settings, self.manifest.as_ref().map(VerifiedManifest::digest));
        let is_same = |before: &&Arc<Server>| {
            let then = &before.settings;
            (&then.transport, then.timeout, then.sampling, before.manifest)
                == (&now.transport, now.timeout, now.sampling, manifest)
        };
        if let Some(before) = before
            .filter(is_same)
            .filter(|before| before.upstream.ca_fingerprint == tls::fingerprint(now.transport.ca_file()))
        {
            return Ok(before.upstream.clone());
        }
        let http_sse = self.manifest.as_ref().is_some_and(|manifest| manifest.http_sse);
        Ok(Arc::new(Upstream::new(
            self.name,
            now,
            config.max_message_size,
            self.manifest.as_ref(),
            http_sse,
            executors,
        )?))
    }

    pub fn finish(
        self,
        config: &Config,
        upstream: Arc<Upstream>,
        policies: &Policies,
        quotas: &[Arc<Quota>],
    ) -> miette::Result<Server> {
        let Self { name, settings, manifest, standing, tools, others } = self;
        let sandbox = reach::sandbox(settings);
        let finish = |draft: ToolDraft| Arc::new(draft.finish(name, settings, sandbox.as_ref(), policies, quotas));
        let listings = manifest.iter().flat_map(|manifest| &manifest.listings);
        let tools = tools.into_iter().map(|tools| tools.into_iter().map(finish).collect());
        let views: Vec<_> = match settings.transport.is_agent() {
            true => tools.map(unlisted_view).collect(),
            false => listings.zip(tools).map(|(listing, tools)| view(listing, tools)).collect::<miette::Result<_>>()?,
        };
        let for_era = |era| {
            views
                .iter()
                .find(|view| view.era == era)
                .or(views.first())
                .cloned()
                .unwrap_or_else(|| unlisted_view(Vec::new()))
        };
        let [resources, prompts] = others.map(finish);
        Ok(Server {
            name: name.to_owned(),
            settings: settings.clone(),
            upstream,
            manifest: manifest.as_ref().map(VerifiedManifest::digest),
            standing,
            label: Label { integrity: settings.trust, sensitivity: settings.sensitivity },
            worst_label: views
                .iter()
                .flat_map(|view| &view.tools)
                .fold(resources.action.label, |worst, tool| worst.join(tool.action.label)),
            roots: RootCeiling::of(&settings.transport, launch::folder(config)),
            resources,
            prompts,
            views: ByEra { legacy: for_era(Era::Legacy), modern: for_era(Era::Modern) },
        })
    }
}

impl ToolDraft {
    fn new(server: &str, json: &str, is_tool: bool) -> Result<Self, String> {
        let (definition, mirrors) = Tool::vet(json)?;
        let id = is_tool.then(|| ToolId::new(server, &definition.name()));
        let action_name = id.as_ref().map_or_else(|| format!("{server}:{}", definition.name()), ToolId::to_string);
        Ok(Self { action_name, id, definition, mirrors, least_tier: Risk::Read })
    }

    fn others(server: &str) -> miette::Result<[Self; 2]> {
        let draft = |json| Self::new(server, json, false).map_err(miette::Report::msg);
        Ok([draft(READ_RESOURCE)?, draft(GET_PROMPT)?])
    }

    fn tier(&self, settings: &warden_config::Server) -> Risk {
        if self.id.is_some() { risk_of(&self.definition, settings).max(self.least_tier) } else { Risk::Read }
    }

    fn finish(
        self,
        server: &str,
        settings: &warden_config::Server,
        sandbox: Option<&Arc<Allowlist>>,
        policies: &Policies,
        quotas: &[Arc<Quota>],
    ) -> Tool {
        let risk = self.tier(settings);
        let Self { action_name, id, definition, mirrors, .. } = self;
        let name = definition.name().into_owned();
        let own = id.as_ref().and_then(|_| settings.tools.get(&name)).cloned().unwrap_or_default();
        let is_risk_stated = own.risk.is_some() || risk > risk_of(&definition, settings);
        let rules = policies.rules(&action_name);
        let nameless = nameless(definition.json(), rules.redacts());
        let mut action = Action {
            rules,
            name: action_name,
            server: server.to_owned(),
            tool: id,
            definition,
            risk,
            is_risk_stated,
            is_remote: matches!(settings.transport, Transport::Remote(_)),
            opens_any_host: matches!(&settings.transport, Transport::Process(process) if process.fetches_anywhere),
            is_own: settings.transport.is_agent(),
            label: Label {
                integrity: own.trust.unwrap_or(settings.trust),
                sensitivity: own.sensitivity.unwrap_or(settings.sensitivity),
            },
            needs_approval: own.needs_approval,
            quotas: Vec::new(),
            reach: reach::of(&name, settings, sandbox),
        };
        action.quotas = quotas.iter().filter(|quota| quota.concerns(&action)).cloned().collect();
        let merged_name =
            own.alias.unwrap_or_else(|| exposed::name(settings.alias.as_deref().unwrap_or(server), &name));
        Tool {
            action,
            mirrors,
            name,
            merged_name,
            changed: AtomicBool::new(false),
            series: Default::default(),
            nameless,
        }
    }
}

fn nameless(tool: Json<'_>, is_redacted: bool) -> ByEra<Arc<str>> {
    let without_output = || bridge::edited(Some(tool), &[("name", None), ("outputSchema", None)]).into();
    // A redacted result may not fit the output schema, and clients would then discard it.
    let modern: Arc<str> =
        if is_redacted { without_output() } else { bridge::edited(Some(tool), &[("name", None)]).into() };
    // Legacy clients reject a whole list in which one tool's output is not an object.
    let output_type = tool.get("outputSchema").map(|schema| schema.get("type").map(Json::raw));
    let legacy = match output_type {
        None | Some(Some("\"object\"")) => modern.clone(),
        Some(_) => without_output(),
    };
    ByEra { legacy, modern }
}

fn view(listing: &Listing, tools: Vec<Arc<Tool>>) -> miette::Result<Arc<View>> {
    let revision = Revision::parse(&listing.revision)
        .ok_or_else(|| miette!("a manifest has the unknown revision {}", listing.revision))?;
    Ok(Arc::new(View {
        era: revision.era(),
        server_info: listing.server_info.get().to_owned(),
        capabilities: Document::parse(listing.capabilities.get()).into_diagnostic()?,
        instructions: listing.instructions.clone(),
        names: names(&tools),
        tools,
    }))
}

fn unlisted_view(tools: Vec<Arc<Tool>>) -> Arc<View> {
    Arc::new(View {
        era: Era::Legacy,
        server_info: crate::IMPLEMENTATION.into(),
        capabilities: Document::default(),
        instructions: None,
        names: names(&tools),
        tools,
    })
}

fn names(tools: &[Arc<Tool>]) -> Names<Arc<Tool>> {
    Names::new(tools.iter().map(|tool| (tool.name.clone(), tool.clone())).collect())
}
