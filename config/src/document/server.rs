use schemars::JsonSchema;
use serde::Deserialize;
use warden_model::{Integrity, Risk, Sensitivity};

use super::{CallSandbox, Choice, Entries, Located, Memory, Sandbox, Text, Unconfined, Unlabelled, WordOr, or_empty};
use crate::profile::ProfileName;

/// A process that Warden starts (`command`), or a remote server (`url`).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Server {
    /// As MCP clients write it. It must agree with `command` or `url`.
    #[serde(rename = "type")]
    pub kind: Option<Choice<Kind>>,
    /// The program to start: a name on `PATH`, or a path.
    pub command: Option<Text>,
    pub args: Option<Located<Vec<Text>>>,
    /// Variables for the process. It inherits none from Warden.
    pub env: Option<Located<Entries<Text>>>,
    /// Variables, each with a file that holds its value.
    pub env_files: Option<Located<Entries<Text>>>,
    /// What the process may touch, or `none` to leave it unconfined. Default: no files of yours, and no network.
    pub sandbox: Option<Located<WordOr<Unconfined, Sandbox>>>,
    /// The server's MCP endpoint.
    pub url: Option<Text>,
    /// Sent with every request to the server.
    pub headers: Option<Located<Entries<Text>>>,
    /// Headers, each with a file that holds its value.
    pub header_files: Option<Located<Entries<Text>>>,
    /// Extra roots to trust for this server, in PEM.
    pub ca_file: Option<Text>,
    /// How Warden gets tokens for this server.
    pub oauth: Option<Located<OAuth>>,
    /// Send credentials over plain HTTP to another machine, at `url` or at `oauth.token_url`.
    pub allow_http: Option<Located<bool>>,
    /// How far its results can be trusted not to steer the agent. Default: `external`.
    pub trust: Option<Choice<Integrity>>,
    /// How much harm its results do if they leave. Default: `internal`.
    pub sensitivity: Option<Choice<Sensitivity>>,
    /// Whether it may ask the agent's model for completions. Default: `deny`.
    pub sampling: Option<Choice<Sampling>>,
    /// Send it the reviewer's signed approval of a call, in `_meta["warden/approval"]`.
    #[serde(default)]
    pub send_approval: bool,
    /// How long a request may go without a message from the server. Default: `10m`.
    pub timeout: Option<Text>,
    /// Stands for the server's name in `SERVER__TOOL` on `/mcp`.
    pub alias: Option<Text>,
    /// The well-known server that this is. Default: found from the command line.
    pub profile: Option<Choice<ProfileName>>,
    /// The tools that store and recall, or `none`. Default: from the profile.
    pub memory: Option<Located<WordOr<Unlabelled, Memory>>>,
    /// Settings for single tools, by name.
    #[serde(default, deserialize_with = "or_empty")]
    pub tools: Entries<Tool>,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Stdio,
    Http,
    Sse,
    #[serde(alias = "streamableHttp", alias = "streamable_http")]
    StreamableHttp,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    /// Default: `client_credentials`.
    pub grant: Option<Choice<Grant>>,
    /// Never discovered, as a tool server could name an endpoint of its own and collect the secret.
    pub token_url: Text,
    pub client_id: Text,
    pub client_secret: Option<Text>,
    /// A file that holds `client_secret`.
    pub client_secret_file: Option<Text>,
    #[serde(default, deserialize_with = "or_empty")]
    pub scopes: Vec<Text>,
    pub audience: Option<Text>,
    /// What requests for a token name as `resource`: a URI, or `none`. Default: the server's `url`.
    pub resource: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// One token for the gateway.
    ClientCredentials,
    /// RFC 8693: a token for each user, in exchange for the JWT that they signed in with.
    TokenExchange,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Sampling {
    Allow,
    Deny,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    /// How hard its effect is to take back. Default: from the profile, or else from its pinned annotations.
    pub risk: Option<Choice<Risk>>,
    /// Default: the server's.
    pub trust: Option<Choice<Integrity>>,
    /// Default: the server's.
    pub sensitivity: Option<Choice<Sensitivity>>,
    /// Every call needs a person's approval.
    pub approval: Option<Choice<Approval>>,
    /// What is open only while a call of it runs, within the server's ceilings. Default: from the profile.
    pub sandbox: Option<Located<CallSandbox>>,
    /// The tool's whole name on `/mcp`.
    pub alias: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    Always,
}
