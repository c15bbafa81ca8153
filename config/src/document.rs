//! The file as it is written. The comments on these types are what editors show, by way of the JSON Schema.

mod fence;
mod memory;
mod own_tools;
mod parse;
mod registry;
mod sandbox;
mod server;
mod siem;
mod value;
mod vault;
mod watchtower;

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Deserialize;
use warden_model::Mode;

use self::value::or_empty;
pub use self::{
    fence::Fence,
    memory::{Memory, MemoryKind, Unlabelled},
    own_tools::{AgentProfile, OwnTool, OwnTools},
    parse::{budget, explain, parse},
    registry::Registry,
    sandbox::{CallSandbox, Isolation, Reach, Resources, Sandbox, Unconfined},
    server::{Grant, Kind, OAuth, Sampling, Server, Tool},
    siem::Siem,
    value::{Choice, Entries, Located, Text, WordOr, Written},
    vault::Vault,
    watchtower::{Producer, WatchTower},
};

/// The JSON Schema of `warden.yaml`, for editors.
pub fn json_schema() -> String {
    format!("{:#}\n", SchemaSettings::draft07().into_generator().into_root_schema_for::<Document>().as_value())
}

/// Warden's configuration. Paths are relative to this file. `${NAME}` in a value reads the environment.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "warden.yaml")]
pub struct Document {
    /// Where an editor finds this schema, for a file in JSON.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// The address for agents and launchers. Default: `127.0.0.1:8420`.
    pub listen: Option<Text>,
    /// Allow plain HTTP on a `listen` that other machines can reach.
    #[serde(default)]
    pub listen_allow_plain: bool,
    /// The address for operators and health checks. Default: `127.0.0.1:8421`.
    pub admin_listen: Option<Text>,
    /// Where clients reach `listen`, when a proxy stands in front.
    pub public_url: Option<Text>,
    /// Web origins that may call the gateway, such as `https://app.example.com`.
    #[serde(default, deserialize_with = "or_empty")]
    pub allowed_origins: Vec<Text>,
    /// Serve HTTPS on `listen`.
    pub tls: Option<Tls>,
    /// The folder for keys, manifests and receipts. Default: one for this file, under `$XDG_STATE_HOME/warden`.
    pub state_dir: Option<Text>,
    /// The Redis or Redis Cluster that replicas share, as `rediss://USER:PASSWORD@HOST:PORT`. Default: a file in `state_dir`.
    pub store: Option<Text>,
    /// A file that holds `store`.
    pub store_file: Option<Text>,
    /// More root certificates for `store`, in PEM.
    pub store_ca_file: Option<Text>,
    /// Allow `redis://`, which has no TLS, to another machine.
    #[serde(default)]
    pub store_allow_plain: bool,
    /// Cedar files. They can only tighten the default policy.
    #[serde(default, deserialize_with = "or_empty")]
    pub policies: Vec<Text>,
    /// The tool servers, by name.
    #[serde(rename = "mcpServers", deserialize_with = "or_empty")]
    pub servers: Entries<Server>,
    /// Groups of tools that agents run themselves, by name.
    #[serde(default, deserialize_with = "or_empty")]
    pub own_tools: Entries<OwnTools>,
    /// Who may call, by name.
    #[serde(default, deserialize_with = "or_empty")]
    pub agents: Entries<Agent>,
    /// Issuers whose tokens sign agents in.
    #[serde(default, deserialize_with = "or_empty")]
    pub jwt: Vec<Issuer>,
    /// Caps on calls and on what they spend, and rules about their order.
    #[serde(default, deserialize_with = "or_empty")]
    pub limits: Vec<Located<Limit>>,
    /// How many different denied calls suspend a task, or `never`. Default: 10.
    pub suspend_after: Option<Text>,
    /// The time within which they must come. Default: `1m`.
    pub suspend_window: Option<Text>,
    /// Who may answer held calls: each name, and what `warden reviewer keygen` printed for it.
    #[serde(default, deserialize_with = "or_empty")]
    pub reviewers: Entries<Text>,
    /// How long a held request stays open before it answers that it is pending. Default: `50s`.
    pub hold_wait: Option<Text>,
    /// How long a hold lives. Default: `15m`.
    pub hold_ttl: Option<Text>,
    /// Where new holds are announced.
    pub webhook: Option<Webhook>,
    pub siem: Option<Located<Siem>>,
    /// Receipts older than this are deleted, such as `90d`. Default: all are kept.
    pub receipt_retention: Option<Text>,
    pub vault: Option<Located<Vault>>,
    /// Opens the admin API. At least 16 characters. Default: one that is generated in `state_dir`.
    pub admin_key: Option<Text>,
    /// A file that holds `admin_key`.
    pub admin_key_file: Option<Text>,
    /// What each stage does with its findings. Default: `enforce`.
    #[serde(default, deserialize_with = "or_empty")]
    pub stages: Stages,
    /// The scores at which `context.drift_level` changes.
    pub drift: Option<Drift>,
    #[serde(default, deserialize_with = "or_empty")]
    pub watchtower: WatchTower,
    /// The authority that vouches for manifests and cards. Default: a key in `state_dir` signs the pins.
    pub registry: Option<Registry>,
    pub executor: Option<Executor>,
    /// Limits the agent's own traffic to the gateway and listed hosts.
    pub fence: Option<Fence>,
    pub embedder: Option<Embedder>,
    /// Your own ONNX model, asked whether a passage is an injection.
    pub classifier: Option<Classifier>,
    /// A language model that is asked about calls on which the rules are unsure. It can only hold them.
    pub second_opinion: Option<SecondOpinion>,
    /// The largest message in either direction. Default: `32MiB`.
    pub max_message_size: Option<Text>,
    /// How long a client may take over a TLS handshake or a request's body, or leave a reply unread. Default: `60s`.
    pub client_timeout: Option<Text>,
    /// A server's process, or a connection to a remote one, ends after this long unused. Default: `30m`.
    pub server_idle: Option<Text>,
    /// What follows `SIGTERM`.
    pub drain: Option<Drain>,
    /// A task ends after this long without a request. Default: `24h`.
    pub task_idle: Option<Text>,
    /// How long a task's token lives unless it is renewed, and the most that a launcher may ask for. Default: `24h`.
    pub task_ttl: Option<Text>,
    /// How far a task's token may delegate.
    pub delegation: Option<Delegation>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// A Slack incoming webhook, or a receiver of your own.
    pub url: Text,
    /// Signs each message. At least 24 characters.
    pub secret: Option<Text>,
    /// A file that holds `secret`.
    pub secret_file: Option<Text>,
    /// Extra roots to trust, in PEM.
    pub ca_file: Option<Text>,
    /// Accept plain HTTP to another machine.
    #[serde(default)]
    pub allow_http: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delegation {
    /// Levels below a root task, up to 32. 0 forbids delegating. Default: 8.
    pub depth: Option<Text>,
    /// Open tasks directly below one task, up to 1023. Default: 100.
    pub children: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate chain, in PEM.
    pub cert_file: Text,
    /// The private key, in PEM.
    pub key_file: Text,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    /// Calls tools. At least 16 characters.
    pub api_key: Option<Text>,
    /// A file that holds `api_key`.
    pub api_key_file: Option<Text>,
    /// Opens tasks, and is never given to the agent. At least 16 characters.
    pub launcher_key: Option<Text>,
    /// A file that holds `launcher_key`.
    pub launcher_key_file: Option<Text>,
    /// Reports what the person asked, and does nothing else. At least 16 characters.
    pub hook_key: Option<Text>,
    /// A file that holds `hook_key`.
    pub hook_key_file: Option<Text>,
    /// What it may call: `SERVER/TOOL`, `SERVER/PREFIX*`, `SERVER/*` or `*`.
    pub tools: Vec<Text>,
    /// The objective of its implicit tasks.
    pub purpose: Option<Text>,
    /// It may call tools only with a task token.
    #[serde(default)]
    pub require_task: bool,
    /// It may sign in with an identity card from the `registry`.
    #[serde(default)]
    pub card: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// Compared with `iss` exactly.
    pub issuer: Text,
    /// What `aud` must name.
    pub audience: Text,
    /// The issuer's keys. Default: found by OpenID discovery.
    pub jwks_url: Option<Text>,
    /// Extra roots to trust for this issuer, in PEM.
    pub ca_file: Option<Text>,
    /// A file with a bearer token for reading the keys, as a Kubernetes API server asks.
    pub jwks_token_file: Option<Text>,
    /// In a pod, read the keys from its own cluster's API server, as its service account.
    #[serde(default)]
    pub in_cluster: bool,
    /// The claim that names the agent: a claim's name, or a JSON Pointer. Default: `sub`.
    pub agent_claim: Option<Text>,
    /// Values of `agent_claim` and the agents that they stand for. No other value signs in.
    pub agents: Entries<Text>,
    /// The claim that names the end user. Default: `sub`.
    pub user_claim: Option<Text>,
    /// Scopes that a token must carry.
    #[serde(default, deserialize_with = "or_empty")]
    pub scopes: Vec<Text>,
    /// Accept keys over plain HTTP from another machine.
    #[serde(default)]
    pub allow_http: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    /// How long new requests are still served, while load balancers turn away. Default: none.
    pub delay: Option<Text>,
    /// How long calls in flight then get to finish. Default: `25s`.
    pub timeout: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    /// The tools that share this count.
    pub tools: Located<Vec<Text>>,
    /// The most calls, or with `sum` the greatest total.
    pub max: Option<Text>,
    /// An argument to add up, such as `amount`.
    pub sum: Option<Text>,
    /// These tools are allowed only after a call to one of those has succeeded.
    pub after: Option<Located<Vec<Text>>>,
    /// These tools are refused after a call to any of those.
    pub never_after: Option<Located<Vec<Text>>>,
    /// Whose calls are counted together.
    pub per: Choice<Per>,
    /// The time that the count covers, such as `1h`. Required for `user` and `agent`.
    pub window: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    Task,
    User,
    Agent,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stages {
    pub admittance: Option<Choice<Mode>>,
    pub interrogation: Option<Choice<Mode>>,
    pub classification: Option<Choice<Mode>>,
    pub rules: Option<Choice<Mode>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Executor {
    /// The socket of a separate `warden executor`. Default: `serve` starts its own.
    pub socket: Option<Text>,
    /// The public key that the executor checks manifests with. Default: the one in `state_dir`.
    pub manifest_key: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Classifier {
    /// It holds `model.onnx` and `tokenizer.json`.
    pub folder: Text,
    /// The number of the class that means an injection. Default: 1.
    pub label: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecondOpinion {
    /// The base of an OpenAI-compatible API, such as `http://127.0.0.1:8080/v1`.
    pub url: Text,
    /// The model's name there.
    pub model: Text,
    /// Sent as a bearer token.
    pub api_key: Option<Text>,
    /// A file that holds `api_key`.
    pub api_key_file: Option<Text>,
    /// With no answer by then, the call is held. Default: `10s`.
    pub timeout: Option<Text>,
    /// Extra roots to trust, in PEM.
    pub ca_file: Option<Text>,
    /// Accept plain HTTP to another machine.
    #[serde(default)]
    pub allow_http: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Drift {
    /// Default: 0.35.
    pub warn: Option<Text>,
    /// Default: 0.55.
    pub defer: Option<Text>,
    /// Default: 0.75.
    pub deny: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Embedder {
    /// The embedding model and its runtime, for sites that cannot download them.
    pub folder: Option<Text>,
}
