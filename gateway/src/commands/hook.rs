//! `warden hook`: what a client runs at each prompt, and around each call of its own tools.

mod event;
pub mod install;
mod tools;

use std::{
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use http::{Method, StatusCode};
use miette::{IntoDiagnostic, ensure, miette};
use serde_json::json;
use url::Url;
use warden_config::import::hooks::{HookClient, MCP_SERVER, Purpose, TOOL_GROUP, Target};

use self::{event::Event, install::Installation};
use super::api::{self, Api, KEY_VARIABLE, TASK_VARIABLE};
use crate::prompt::{self, Report};

/// The person's prompt waits for this.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Args, Clone)]
pub struct Options {
    /// The client that runs the hook
    #[arg(value_parser = clients())]
    client: HookClient,
    /// The gateway, such as http://127.0.0.1:8420
    #[arg(long, required_unless_present = "install", conflicts_with = "install")]
    url: Option<Url>,
    /// A file that holds the agent's hook key; with `--tools`, its API key, for when the environment has none
    #[arg(long, value_name = "FILE", required_unless_present_any = ["install", "tools"], conflicts_with = "install")]
    key_file: Option<PathBuf>,
    /// Extra roots to trust, in PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Be the hook for Claude Code's own tools, which this group in `own_tools` declares, and not for prompts
    #[arg(long, value_name = "GROUP", num_args = 0..=1, default_missing_value = TOOL_GROUP)]
    tools: Option<String>,
    /// What Claude Code calls an MCP server that is this gateway, whose calls are judged there. Repeat it for several
    #[arg(long, value_name = "NAME", default_value = MCP_SERVER, requires = "tools")]
    mcp_server: Vec<String>,
    /// Add this hook to the client's settings for this folder, with the config's address and key
    #[arg(long)]
    install: bool,
    /// Install it for all your projects
    #[arg(long, conflicts_with = "url")]
    user: bool,
    /// The agent to install it for [default: the only one with a `hook_key_file`, or with those tools]
    #[arg(long, value_name = "NAME", conflicts_with = "url")]
    agent: Option<String>,
}

pub fn run(config_file: impl FnOnce() -> miette::Result<PathBuf>, options: &Options) -> miette::Result<()> {
    ensure!(options.tools.is_none() || options.client == HookClient::ClaudeCode, "`--tools` is only for `claude-code`");
    if options.install {
        let target = Target { client: options.client, is_user_wide: options.user };
        let (agent, ca_file) = (options.agent.as_deref(), options.ca_file.as_deref());
        let purpose = match &options.tools {
            Some(group) => Purpose::Tools { group, mcp_servers: &options.mcp_server },
            None => Purpose::Prompts,
        };
        return Installation::prepare(target, purpose, &config_file()?, agent, ca_file)?.carry_out();
    }
    if let Some(group) = &options.tools {
        tools::run(options, group);
    }
    let warning = match Event::read(io::stdin().lock()) {
        Ok(Event::Prompt(text)) => report(&text, options).err().map(|error| {
            format!("This prompt was not reported to Warden, which may hold more calls without it. Cause: {error}")
        }),
        Ok(Event::AgentsPrompt) => None,
        Err(error) => Some(format!("`warden hook` did nothing: {error}")),
    };
    let_prompt_pass(options.client, warning).into_diagnostic()
}

fn clients() -> impl TypedValueParser<Value = HookClient> {
    PossibleValuesParser::new(HookClient::ALL.map(HookClient::word))
        .try_map(|word| HookClient::ALL.into_iter().find(|client| client.word() == word).ok_or("unknown client"))
}

fn report(text: &str, options: &Options) -> miette::Result<()> {
    // Never from a variable: a hook has the agent's environment.
    let key = options.key_file.as_deref().map(api::read_key).transpose()?.flatten();
    let (url, key) = options.url.as_ref().zip(key).ok_or_else(|| miette!("`--key-file` is empty"))?;
    let api = Api::new(url, &key, options.ca_file.as_deref(), PATIENCE)?;
    let credential = api::secret_in(TASK_VARIABLE).or_else(|| api::secret_in(KEY_VARIABLE));
    let report = Report { prompt: prompt::cut(text).into(), credential: credential.map(|it| it.expose().to_owned()) };
    let runtime = super::runtime()?;
    let sent = runtime.block_on(api.send(api.request(Method::POST, "prompts").json(&report), StatusCode::NO_CONTENT));
    // A name look-up cannot be interrupted.
    runtime.shutdown_background();
    Ok(sent.map(drop)?)
}

/// Clients give plain output to the model, so a warning goes only in the member that they show to the person.
fn let_prompt_pass(client: HookClient, warning: Option<String>) -> io::Result<()> {
    warning.iter().try_for_each(|warning| writeln!(io::stderr(), "{warning}"))?;
    let answer = match (client, warning) {
        (HookClient::Cursor, None) => json!({"continue": true}),
        (HookClient::Cursor, Some(warning)) => json!({"continue": true, "user_message": warning}),
        (_, None) => return Ok(()),
        (_, Some(warning)) => json!({"systemMessage": warning}),
    };
    writeln!(io::stdout(), "{answer}")
}
