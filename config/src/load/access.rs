//! What the commands beside an agent need of a config. They read no server's secrets, which only the gateway may have.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use url::Url;
use warden_model::{Pattern, Secret};

use super::{Environment, Reader, address, exposure, listeners, read, state_dir};
use crate::{
    ConfigError,
    document::{Agent, Document, Text},
    error::{Problem, Span, naming, suggest},
};

/// For opening an agent's tasks.
pub struct Launcher {
    pub url: Url,
    /// None for one that signs in with a card.
    pub key: Option<Secret>,
    /// Every agent's keys, of each kind, that can be read here.
    pub all_keys: Vec<Secret>,
    /// The variables that keys, and servers' credentials, are read from.
    pub secret_variables: BTreeSet<String>,
    /// The files and folders that they are kept in.
    pub secret_paths: Vec<PathBuf>,
}

/// For a client's hook.
pub struct Reporter {
    pub url: Url,
    pub key_file: Option<PathBuf>,
}

/// For the admin API.
pub struct Operator {
    pub listen: SocketAddr,
    /// None leaves the one that is generated in `state_dir`.
    pub key: Option<Secret>,
    pub state_dir: PathBuf,
}

impl Operator {
    /// With a `key` given, the config's own is not read.
    pub fn load(file: &Path, environment: Environment<'_>, key: Option<Secret>) -> Result<Self, ConfigError> {
        read(file, environment, |reader, document, _| {
            let written = || reader.secret("admin_key", &document.admin_key, &document.admin_key_file);
            Ok(Self {
                listen: address::reachable(listeners(reader, &document)?.1),
                key: if key.is_some() { key } else { written()?.map(|key| key.value) },
                state_dir: state_dir(reader, &document)?,
            })
        })
    }
}

impl Launcher {
    /// With no `agent` named, only one may have a launcher key.
    pub fn load(file: &Path, environment: Environment<'_>, agent: Option<&str>) -> Result<Self, ConfigError> {
        read(file, environment, |reader, document, _| {
            let key = choose(&document, agent, "launcher_key", |agent| {
                reader.secret("launcher_key", &agent.launcher_key, &agent.launcher_key_file).transpose()
            })??;
            Self::with_key(reader, &document, Some(key.value))
        })
    }

    pub fn keyless(file: &Path, environment: Environment<'_>) -> Result<Self, ConfigError> {
        read(file, environment, |reader, document, _| Self::with_key(reader, &document, None))
    }

    fn with_key(reader: &Reader<'_>, document: &Document, key: Option<Secret>) -> Result<Self, Problem> {
        let written = document.agents.values().flat_map(|agent| {
            [
                (&agent.api_key, &agent.api_key_file),
                (&agent.launcher_key, &agent.launcher_key_file),
                (&agent.hook_key, &agent.hook_key_file),
            ]
        });
        let written = written.chain([(&document.admin_key, &document.admin_key_file)]);
        let all_keys = written.filter_map(|(inline, file)| Some(reader.secret("key", inline, file).ok()??.value));
        exposure::note_files(reader, document);
        let mut secret_paths = reader.secret_files();
        secret_paths.extend(exposure::holds_secrets(document).then(|| reader.file.to_owned()));
        secret_paths.extend(state_dir(reader, document).ok());
        Ok(Self {
            url: url(reader, document)?,
            key,
            all_keys: all_keys.collect(),
            secret_variables: exposure::secret_variables(document, reader.environment),
            secret_paths,
        })
    }
}

impl Reporter {
    /// With no `agent` named, only one may have a hook key in a file.
    pub fn load(file: &Path, environment: Environment<'_>, agent: Option<&str>) -> Result<Self, ConfigError> {
        read(file, environment, |reader, document, _| {
            let key_file = choose(&document, agent, "hook_key_file", |agent| agent.hook_key_file.as_ref())?;
            Ok(Self { url: url(reader, &document)?, key_file: Some(reader.path(key_file)?) })
        })
    }

    /// For the hook around a group of `own_tools`, with the API key's file if there is one. With no `agent` named, only
    /// one may have those tools.
    pub fn of_tools(
        file: &Path,
        environment: Environment<'_>,
        agent: Option<&str>,
        group: &str,
    ) -> Result<Self, ConfigError> {
        read(file, environment, |reader, document, _| {
            let help = format!(
                "add `own_tools: {{{group}: {{profile: claude_code}}}}`, and `\"{group}/*\"` to the agent's `tools`"
            );
            if !document.own_tools.keys().any(|name| &*name.value == group) {
                return Err(Span::default().problem(naming("`own_tools` has no group", group), help));
            }
            let covers = |text: &Text| {
                let pattern = reader.string(text).ok().and_then(|text| text.parse::<Pattern>().ok());
                pattern.is_some_and(|pattern| pattern.server().is_none_or(|server| server == group))
            };
            let has_them = |agent: &Agent| agent.tools.iter().any(covers);
            let mut agents =
                document.agents.iter().filter(|(name, _)| agent.is_none_or(|it| it == &*name.value)).peekable();
            if (agent.is_none() || agents.peek().is_some()) && !agents.any(|(_, agent)| has_them(agent)) {
                return Err(Span::default().problem("the agent may not use these tools", help));
            }
            let chosen = choose(&document, agent, &format!("{group}/"), |agent| has_them(agent).then_some(agent))?;
            Ok(Self { url: url(reader, &document)?, key_file: reader.optional(&chosen.api_key_file, Reader::path)? })
        })
    }
}

/// The value of `key` for the agent that is named, or for the only one that has it.
fn choose<'a, T>(
    document: &'a Document,
    named: Option<&str>,
    key: &str,
    value: impl Fn(&'a Agent) -> Option<T>,
) -> Result<T, Problem> {
    let refuse = |message: String, help: String| Err(Span::default().problem(message, help));
    let names = || document.agents.keys().map(|name| &*name.value);
    if let Some(unknown) = named.filter(|named| !names().any(|name| name == *named)) {
        return refuse(naming("unknown agent", unknown), suggest(unknown, names()));
    }
    let agents = names().zip(document.agents.values()).filter(|(name, _)| named.is_none_or(|named| named == *name));
    let (holders, mut values): (Vec<_>, Vec<_>) =
        agents.filter_map(|(name, agent)| Some((name, value(agent)?))).unzip();
    match values.pop() {
        Some(value) if values.is_empty() => Ok(value),
        Some(_) => refuse(format!("several agents have a `{key}`"), format!("choose one with `--agent`: {holders:?}")),
        None => {
            let subject = named.map_or("no agent has a".to_owned(), |name| naming("agent", name) + " has no");
            refuse(format!("{subject} `{key}`"), "add one; make a key with `openssl rand -hex 24`".to_owned())
        }
    }
}

fn url(reader: &Reader<'_>, document: &Document) -> Result<Url, Problem> {
    if let Some(text) = &document.public_url {
        return address::public_url(reader, text);
    }
    let scheme = if document.tls.is_some() { "https" } else { "http" };
    Url::parse(&format!("{scheme}://{}", address::reachable(listeners(reader, document)?.0)))
        .map_err(|_| Span::default().problem("`listen` cannot be written as a URL", "add `public_url`"))
}
