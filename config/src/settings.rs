//! A configuration that has been checked: defaults and profiles applied, paths absolute, secrets read.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use crate::vault::{Leased, Vault};
use url::Url;
use warden_model::{
    Allowlist, DriftThresholds, Integrity, Limit, Patience, Risk, Sandbox, Scope, Secret, Sensitivity, Stages,
    Templates,
};
use warden_registry::{PublicKey, Reviewers};

/// A Redis or a Redis Cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    /// Hosts and ports. Only a cluster has more than one.
    pub nodes: Vec<(String, u16)>,
    pub is_tls: bool,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub database: Option<u8>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Drain {
    /// How long new requests are still served after `SIGTERM`.
    pub delay: Duration,
    /// How long calls in flight then get.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The file that this was read from. Tool processes run in its folder, as its owner.
    pub file: PathBuf,
    /// The ids of the file's user and group.
    pub owner: (u32, u32),
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    /// Where clients reach `listen`, when a proxy stands in front.
    pub public_url: Option<Url>,
    /// Web origins that may call the gateway, as browsers spell them.
    pub allowed_origins: Vec<String>,
    pub tls: Option<Tls>,
    pub state_dir: PathBuf,
    /// None leaves the embedded one.
    pub store: Option<Store>,
    pub policies: Vec<PathBuf>,
    /// Every file that a secret was read from, with `tls.key_file` and each `jwks_token_file`.
    pub secret_files: Vec<PathBuf>,
    /// A secret is typed into the config file, which makes it a secret file too.
    pub holds_secrets: bool,
    pub vault: Option<Vault>,
    /// The value of every `${vault:…}`.
    pub vault_secrets: Vec<Secret>,
    pub servers: BTreeMap<String, Server>,
    /// Groups of tools that agents run themselves. None has a server's name.
    pub own_tools: BTreeMap<String, Server>,
    pub agents: BTreeMap<String, Agent>,
    pub jwt: Vec<Issuer>,
    pub limits: Vec<Limit>,
    /// `suspend_after` and `suspend_window`. None for `never`.
    pub patience: Option<Patience>,
    pub reviewers: Reviewers,
    /// How long a held request stays open.
    pub hold_wait: Duration,
    pub hold_ttl: Duration,
    pub webhook: Option<Webhook>,
    pub siem: Option<crate::Siem>,
    pub retention: crate::Retention,
    /// None leaves the one that is generated in `state_dir`.
    pub admin_key: Option<Secret>,
    pub stages: Stages,
    pub drift: DriftThresholds,
    pub watchtower: WatchTower,
    pub registry: Option<Registry>,
    /// `executor.socket`: a sidecar's socket, in place of an executor that `serve` starts.
    pub executor_socket: Option<PathBuf>,
    /// `executor.manifest_key`: the public key that the executor trusts, in place of the one in `state_dir`.
    pub manifest_key: Option<String>,
    pub fence: Option<crate::Fence>,
    /// `embedder.folder`: the model and its runtime, for sites that cannot download them.
    pub embedder_folder: Option<PathBuf>,
    pub classifier: Option<Classifier>,
    pub second_opinion: Option<SecondOpinion>,
    /// In bytes, for a message in either direction.
    pub max_message_size: usize,
    pub client_timeout: Duration,
    pub server_idle: Duration,
    pub drain: Drain,
    /// A task ends after this long without a request.
    pub task_idle: Duration,
    /// The usual and the longest life of a task's token, from its opening or its latest renewal.
    pub task_ttl: Duration,
    pub delegation: warden_registry::delegation::Caps,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WatchTower {
    pub mode: warden_model::Mode,
    /// How many are a high anomaly.
    pub crossings: usize,
    /// The most events that may wait.
    pub queue: usize,
    pub producers: BTreeMap<String, Producer>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Producer {
    pub key: PublicKey,
    pub planes: Vec<warden_registry::Plane>,
    pub agents: Vec<String>,
    /// None if its events need no explaining.
    pub explained_by: Option<Scope>,
    pub slack: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Classifier {
    pub folder: PathBuf,
    /// The class that means an injection.
    pub label: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SecondOpinion {
    /// Of chat completions.
    pub url: Url,
    pub model: String,
    pub api_key: Option<Secret>,
    pub timeout: Duration,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    pub url: Url,
    pub secret: Secret,
    pub ca_file: Option<PathBuf>,
}

/// It has a `url`, a `folder`, or both.
#[derive(Clone, Debug, PartialEq)]
pub struct Registry {
    pub key: PublicKey,
    pub url: Option<Url>,
    pub folder: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub max_age: Duration,
    pub deployment: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub transport: Transport,
    /// The integrity of what the server returns.
    pub trust: Integrity,
    pub sensitivity: Sensitivity,
    /// `sampling: allow`: it may ask the agent's model for completions.
    pub sampling: bool,
    /// An approved call carries its approval to the server.
    pub send_approval: bool,
    /// How long a request may go without a message from the server.
    pub timeout: Duration,
    /// Stands for the server's name in `SERVER__TOOL` on `/mcp`.
    pub alias: Option<String>,
    pub memory: Option<Memory>,
    /// What the operator wrote. Each name must be a pinned tool.
    pub tools: BTreeMap<String, Tool>,
    /// The tiers that a matching profile gives. `tools` overrides them.
    pub profile_risks: BTreeMap<String, Risk>,
    /// Likewise, what each tool's arguments open.
    pub profile_templates: BTreeMap<String, Templates>,
}

/// A server's tools whose items keep their labels across tasks.
#[derive(Clone, Debug, PartialEq)]
pub struct Memory {
    pub write: Vec<String>,
    pub read: Vec<String>,
    /// Those that the operator wrote. Each must be a pinned tool.
    pub named: Vec<String>,
    /// `kind: files`.
    pub is_workspace: bool,
    pub is_shared: bool,
    pub tolerance: f32,
}

impl Default for Memory {
    fn default() -> Self {
        let (write, read, named) = Default::default();
        Self { write, read, named, is_workspace: false, is_shared: false, tolerance: 0.25 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    Process(Process),
    Remote(Remote),
    /// Only in `own_tools`: the agent runs these itself.
    Agent(Declared),
}

/// Each tool's definition in JSON, as an MCP server would list it, by name.
pub type Declared = BTreeMap<String, String>;

impl Transport {
    pub fn graph_file(&self) -> Option<&Secret> {
        if let Self::Process(process) = self { process.graph_file.as_ref() } else { None }
    }

    pub fn is_agent(&self) -> bool {
        matches!(self, Self::Agent(_))
    }

    /// None unless it is a confined process.
    pub fn allowlist(&self) -> Option<&Allowlist> {
        match self {
            Self::Process(Process { sandbox: Sandbox::Confined(allowlist), .. }) => Some(allowlist),
            Self::Process(_) | Self::Remote(_) | Self::Agent(_) => None,
        }
    }

    /// Whether each task needs credentials of its own for it.
    pub fn is_leased(&self) -> bool {
        matches!(self, Self::Process(Process { leased, .. }) | Self::Remote(Remote { leased, .. }) if !leased.is_empty())
    }

    pub fn ca_file(&self) -> Option<&PathBuf> {
        match self {
            Self::Remote(remote) => remote.ca_file.as_ref(),
            Self::Process(_) | Self::Agent(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub command: String,
    pub args: Vec<String>,
    /// What `args` read with `${file:…}`.
    pub args_from_files: Vec<Secret>,
    pub env: BTreeMap<String, Secret>,
    /// Those of `env` that a lease completes.
    pub leased: Leased,
    /// Changes with the values that it has from Vault.
    pub vault_version: warden_model::Digest,
    pub sandbox: Sandbox,
    /// The most processes for one client's calls, when calls cannot share one.
    pub pool: usize,
    /// Where it starts a relative path in a call's arguments.
    pub base: PathBuf,
    /// It opens any URL that it is given, and the operator has said nothing of private addresses.
    pub fetches_anywhere: bool,
    /// The reference memory server's file, if each caller is to have one of its own.
    pub graph_file: Option<Secret>,
    /// The agent that has that file itself, when it acts for no end user.
    pub graph_owner: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub url: Url,
    /// Names are lower-case, and both names and values are valid in HTTP.
    pub headers: BTreeMap<String, Secret>,
    /// Those of `headers` that a lease completes.
    pub leased: Leased,
    /// Extra roots to trust for this server, in PEM.
    pub ca_file: Option<PathBuf>,
    pub oauth: Option<OAuth>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OAuth {
    pub grant: Grant,
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: Secret,
    pub scopes: Vec<String>,
    pub audience: Option<String>,
    pub resource: Resource,
}

/// What a request for a token names as `resource` (RFC 8707).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    ServerUrl,
    Named(String),
    Omitted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// One token for the gateway.
    ClientCredentials,
    /// RFC 8693: a token for each user, in exchange for the JWT that they signed in with.
    TokenExchange,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tool {
    pub risk: Option<Risk>,
    pub trust: Option<Integrity>,
    pub sensitivity: Option<Sensitivity>,
    /// `approval: always`.
    pub needs_approval: bool,
    pub sandbox: Option<Templates>,
    /// The tool's whole name on `/mcp`.
    pub alias: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    pub api_key: Option<Secret>,
    pub launcher_key: Option<Secret>,
    pub hook_key: Option<Secret>,
    pub tools: Scope,
    /// The objective of its implicit tasks.
    pub purpose: Option<String>,
    /// It may call tools only with a task token.
    pub require_task: bool,
    /// It may sign in with an identity card.
    pub card: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Issuer {
    /// Compared with `iss` exactly.
    pub issuer: String,
    pub audience: String,
    /// The server whose endpoint `audience` is. Its tokens sign in nowhere else.
    pub server: Option<String>,
    /// Found by OpenID discovery when left out.
    pub jwks_url: Option<Url>,
    pub ca_file: Option<PathBuf>,
    /// A bearer token for reading the keys, as a Kubernetes API server asks. Read at each fetch.
    pub jwks_token_file: Option<PathBuf>,
    /// The claim that names the agent: a claim's name, or a JSON Pointer into the claims.
    pub agent_claim: String,
    /// Values of `agent_claim` and the agents that they stand for. No other value signs in.
    pub agents: BTreeMap<String, String>,
    /// The claim that names the end user, in the same form.
    pub user_claim: String,
    /// Scopes that a token must carry, and that clients are told to ask for.
    pub scopes: Vec<String>,
}
