//! Everything that the config, the policies and the pins say, ready for calls. A reload replaces it whole.

mod descriptions;
mod exposed;
mod guarded;
mod reach;
mod references;
mod rulebook;
mod secrets;
mod server;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use miette::{IntoDiagnostic, WrapErr, bail, ensure};
pub use rulebook::Rulebook;
pub use secrets::credentials;
pub use server::{Server, Tool, risk_of};
use tokio_rustls::TlsAcceptor;
use warden_config::Config;
use warden_embedder::Classifier;
use warden_model::{Digest, Mode, Secret};
use warden_oauth::Verifier;
use warden_pipeline::{Quota, classification::GuardedFiles, interrogation::Names};
use warden_policy::{Policies, Source};
use warden_receipts::Secrets;
use warden_wire::Era;

use self::server::Draft;
use crate::{
    capacity::Account, identity::Identity, launch, registry::Pins, second_opinion::Adviser, state_dir::StateDir, tls,
    upstream::Executors,
};

pub struct Catalog {
    pub config: Config,
    pub pins: Pins,
    pub servers: BTreeMap<String, Arc<Server>>,
    /// The groups of tools that agents run themselves. MCP shows none of them.
    pub own_tools: BTreeMap<String, Arc<Server>>,
    /// Empty if there are no such tools.
    pub guarded: GuardedFiles,
    pub agents: HashMap<String, Arc<Agent>>,
    /// By digest, so that a lookup's timing says nothing about a key.
    pub keys: HashMap<Digest, (Arc<Agent>, KeyKind)>,
    pub admin_key: Digest,
    /// Of the text of the policies.
    pub policy: Digest,
    pub verifier: Arc<Verifier>,
    /// Masked wherever they are written. A server's plain settings are among them.
    pub secrets: Secrets,
    /// Those of `secrets` that open something, which an agent must not send out.
    pub credentials: Secrets,
    pub classifier: Option<Arc<Classifier>>,
    pub adviser: Option<Adviser>,
    pub tls: Option<TlsAcceptor>,
    /// Mistakes that leave the gateway closed rather than open.
    pub warnings: Vec<String>,
    issuers_roots: Digest,
    suspect_descriptions: OnceLock<Vec<descriptions::SuspectDescription>>,
    merged: ByEra<Names<(Arc<Server>, Arc<Tool>)>>,
}

pub struct Agent {
    /// When it signs in with a key.
    pub identity: Identity,
    pub settings: warden_config::Agent,
    pub launchers_account: Arc<Account>,
    pub hooks_account: Arc<Account>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    Api,
    Launcher,
    Hook,
}

/// One of something for the clients of each era.
pub struct ByEra<T> {
    legacy: T,
    modern: T,
}

impl Catalog {
    /// What has not changed since `previous` keeps its processes, sessions and tokens.
    pub fn build(config: Config, executors: &Arc<Executors>, previous: Option<&Self>) -> miette::Result<Self> {
        let followed = previous.map(|previous| &previous.pins).filter(|pins| pins.registry().is_some());
        let pins = followed.cloned().map_or_else(|| Pins::accepted(&config), Ok)?;
        Self::with_pins(config, pins, executors, previous)
    }

    pub fn with_pins(
        config: Config,
        pins: Pins,
        executors: &Arc<Executors>,
        previous: Option<&Self>,
    ) -> miette::Result<Self> {
        let mut warnings = Vec::new();
        let drafts = drafts(&config, &pins, &mut warnings)?;
        let (policies, policy) = policies(&config, &drafts)?;
        let quotas: Vec<_> = config.limits.iter().map(|limit| Arc::new(Quota::new(limit.clone()))).collect();
        let (mut servers, mut own_tools) = (BTreeMap::new(), BTreeMap::new());
        for draft in drafts {
            let upstream = draft.upstream(&config, executors, previous)?;
            let server = draft.finish(&config, upstream, &policies, &quotas)?;
            let home = if server.settings.transport.is_agent() { &mut own_tools } else { &mut servers };
            home.insert(server.name.clone(), Arc::new(server));
        }

        ensure!(
            !needs_model(&config) || launch::assets(&config)?.present(),
            help = "run `warden pin`, which fetches it",
            "the embedding model is missing, and tasks with an objective need it"
        );
        let issuers_roots = tls::fingerprint(config.jwt.iter().filter_map(|issuer| issuer.ca_file.as_ref()));
        let verifier = match previous
            .filter(|previous| previous.config.jwt == config.jwt && previous.issuers_roots == issuers_roots)
        {
            Some(previous) => previous.verifier.clone(),
            None => Arc::new(Verifier::new(&config.jwt).into_diagnostic()?),
        };
        let agents: HashMap<_, _> =
            config.agents.iter().map(|(name, settings)| (name.clone(), Arc::new(Agent::new(name, settings)))).collect();
        let admin_key = config.admin_key.clone().map_or_else(|| StateDir::new(&config.state_dir).admin_key(), Ok)?;
        let credentials = [credentials(&config), vec![admin_key.clone()]].concat();
        Ok(Self {
            suspect_descriptions: OnceLock::new(),
            guarded: if own_tools.is_empty() { GuardedFiles::default() } else { guarded::files(&config)? },
            classifier: classifier(&config)?,
            adviser: config.second_opinion.as_ref().map(Adviser::new).transpose()?,
            merged: ByEra { legacy: merge(&servers, Era::Legacy)?, modern: merge(&servers, Era::Modern)? },
            keys: agents
                .values()
                .flat_map(|agent| agent.keys().map(|(key, kind)| (Digest::of(key.expose()), (agent.clone(), kind))))
                .collect(),
            admin_key: Digest::of(admin_key.expose()),
            policy,
            secrets: Secrets::new(credentials.iter().chain(&secrets::settings(&config))),
            credentials: Secrets::new(&credentials),
            tls: config.tls.as_ref().map(tls::acceptor).transpose()?,
            config,
            pins,
            servers,
            own_tools,
            agents,
            verifier,
            issuers_roots,
            warnings,
        })
    }

    /// An objective or a prompt, as it may be kept.
    pub fn without_secrets(&self, text: &str) -> String {
        warden_provenance::without_secrets(text, &|text: &str| self.credentials.find(text))
    }

    /// Tools by their names on `/mcp`.
    pub fn merged(&self, era: Era) -> &Names<(Arc<Server>, Arc<Tool>)> {
        self.merged.get(era)
    }
}

/// Loaded now, so that a bad model stops the start or the reload, and not a call.
fn classifier(config: &Config) -> miette::Result<Option<Arc<Classifier>>> {
    let Some(warden_config::Classifier { folder, label }) = &config.classifier else { return Ok(None) };
    let loaded = Classifier::load(&launch::assets(config)?, folder, *label);
    Ok(Some(Arc::new(loaded.into_diagnostic().wrap_err("cannot load `classifier.folder`")?)))
}

impl Agent {
    fn new(name: &str, settings: &warden_config::Agent) -> Self {
        Self {
            identity: Identity { agent: name.into(), user: None },
            settings: settings.clone(),
            launchers_account: Arc::default(),
            hooks_account: Arc::default(),
        }
    }

    fn keys(&self) -> impl Iterator<Item = (&Secret, KeyKind)> {
        [
            (&self.settings.api_key, KeyKind::Api),
            (&self.settings.launcher_key, KeyKind::Launcher),
            (&self.settings.hook_key, KeyKind::Hook),
        ]
        .into_iter()
        .filter_map(|(key, kind)| Some((key.as_ref()?, kind)))
    }
}

impl<T> ByEra<T> {
    pub fn get(&self, era: Era) -> &T {
        match era {
            Era::Legacy => &self.legacy,
            Era::Modern => &self.modern,
        }
    }
}

/// Whether any task can come to have an objective, or the operator has a classifier to work beside it.
pub fn needs_model(config: &Config) -> bool {
    let has_objective = |agent: &warden_config::Agent| {
        agent.purpose.is_some() || agent.launcher_key.is_some() || agent.hook_key.is_some() || agent.card
    };
    config.stages.interrogation != Mode::Disabled
        && (config.classifier.is_some() || config.agents.values().any(has_objective))
}

fn drafts<'a>(config: &'a Config, pins: &Pins, warnings: &mut Vec<String>) -> miette::Result<Vec<Draft<'a>>> {
    let drafts = config.servers.iter().map(|(name, settings)| match pins.pin(config, name) {
        // One publisher's fault must not stop a fleet.
        Err(error) if pins.registry().is_some() => {
            warnings.push(error.to_string());
            Draft::new(name, settings, None, warnings)
        }
        pin => Draft::new(name, settings, pin?, warnings),
    });
    let own = config.own_tools.iter().map(|(name, settings)| Draft::own(name, settings));
    let drafts = drafts.chain(own).collect::<miette::Result<Vec<_>>>()?;
    references::check(config, &drafts, warnings)?;
    Ok(drafts)
}

fn policies(config: &Config, drafts: &[Draft<'_>]) -> miette::Result<(Policies, Digest)> {
    let read = |file: &std::path::PathBuf| {
        let name = file.strip_prefix(launch::folder(config)).unwrap_or(file).display().to_string();
        let text = warden_config::read_text(file)
            .into_diagnostic()
            .wrap_err_with(|| format!("cannot read the policy {}", file.display()))?;
        Ok(Source { name, text })
    };
    let sources = config.policies.iter().map(read).collect::<miette::Result<Vec<_>>>()?;
    let actions: Vec<_> = drafts.iter().flat_map(Draft::actions).collect();
    let agents: Vec<_> = config.agents.keys().map(String::as_str).collect();
    let digest = Digest::of(sources.iter().flat_map(|source| Digest::of(&source.text).0).collect::<Vec<_>>());
    Ok((Policies::load(&sources, &actions, &agents)?, digest))
}

fn merge(servers: &BTreeMap<String, Arc<Server>>, era: Era) -> miette::Result<Names<(Arc<Server>, Arc<Tool>)>> {
    let mut names = HashMap::new();
    for server in servers.values() {
        for tool in &server.view(era).tools {
            if let Some((_, other)) = names.insert(tool.merged_name.clone(), (server.clone(), tool.clone())) {
                let (a, b) = (&other.action.name, &tool.action.name);
                bail!(
                    help = "give one of them another `alias`",
                    "`{a}` and `{b}` would both be `{}` on /mcp",
                    tool.merged_name
                );
            }
        }
    }
    Ok(Names::new(names))
}
