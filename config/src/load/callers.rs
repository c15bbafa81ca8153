//! Who may call, and how much.

use std::collections::{BTreeMap, HashMap, HashSet};

use warden_model::{Pattern, Scope, Secret};

use super::{Reader, address, reader::by_name, remote};
use crate::{
    Agent, Issuer, Server,
    document::{self, Document, Entries, Located, Text},
    error::{Problem, naming, suggest},
};

const SHORTEST_KEY: usize = 16;

pub type Servers = BTreeMap<String, Server>;

pub fn agents(
    reader: &Reader<'_>,
    written: &Entries<document::Agent>,
    servers: &Servers,
    issuers: &[Issuer],
) -> Result<BTreeMap<String, Agent>, Problem> {
    let with_tokens: HashSet<&str> =
        issuers.iter().flat_map(|issuer| issuer.agents.values()).map(String::as_str).collect();
    let mut lines_of_keys = HashMap::new();
    by_name(written, |name, agent| {
        if name.value.is_empty() || name.value.contains(char::is_control) {
            return Err(name.span.problem("not an agent's name", "use one line of text"));
        }
        let mut key = |key, inline, file| {
            reader.secret(key, inline, file)?.map(|key| checked_key(key, &mut lines_of_keys)).transpose()
        };
        let api_key = key("api_key", &agent.api_key, &agent.api_key_file)?;
        let launcher_key = key("launcher_key", &agent.launcher_key, &agent.launcher_key_file)?;
        let hook_key = key("hook_key", &agent.hook_key, &agent.hook_key_file)?;
        if api_key.is_none() && launcher_key.is_none() && !agent.card && !with_tokens.contains(&*name.value) {
            let help =
                "give it an `api_key`, a `launcher_key` or `card: true`, or name it in the `agents` of a `jwt` issuer";
            return Err(name
                .span
                .problem(format!("{} has no way to sign in", naming("agent", &name.value)), help)
                .shown());
        }
        let agent = Agent {
            api_key,
            launcher_key,
            hook_key,
            tools: scope(reader, &agent.tools, servers)?,
            purpose: reader.optional(&agent.purpose, Reader::filled)?,
            require_task: agent.require_task,
            card: agent.card,
        };
        Ok((name.value.to_string(), agent))
    })
}

pub fn admin_key(
    reader: &Reader<'_>,
    document: &Document,
    agents: &BTreeMap<String, Agent>,
) -> Result<Option<Secret>, Problem> {
    let Some(key) = reader.secret("admin_key", &document.admin_key, &document.admin_key_file)? else { return Ok(None) };
    let mut others = agents.values().flat_map(|agent| [&agent.api_key, &agent.launcher_key, &agent.hook_key]).flatten();
    if others.any(|other| *other == key.value) {
        return Err(key.span.problem("an agent has this key too", "make a new key with `openssl rand -hex 24`"));
    }
    checked_key(key, &mut HashMap::new()).map(Some)
}

pub fn issuers(reader: &Reader<'_>, document: &Document) -> Result<Vec<Issuer>, Problem> {
    let public_url = reader.optional(&document.public_url, address::public_url)?.map(String::from).unwrap_or_default();
    let has_sse_server = document.servers.keys().any(|name| &*name.value == "sse");
    let server_of = |audience: &str| server_at(audience, &public_url, has_sse_server).map(str::to_owned);
    let agents: Vec<&str> = document.agents.keys().map(|name| &*name.value).collect();
    let known: HashSet<&str> = agents.iter().copied().collect();
    let agent = |claimed: &Text, text: &Text| match reader.string(text)? {
        agent if known.contains(&*agent) => Ok((claimed.value.to_string(), agent)),
        agent => Err(text
            .span
            .problem(naming("unknown agent", &text.value), suggest(&agent, agents.iter().copied()))
            .shown()),
    };
    let mut seen = HashSet::new();
    let read = |written: &document::Issuer| {
        let issuer = issuer(reader, written, by_name(&written.agents, agent)?, server_of)?;
        if !seen.insert((issuer.issuer.clone(), issuer.audience.clone())) {
            return Err(written
                .issuer
                .span
                .problem("this issuer is listed twice for one audience", "join the two entries"));
        }
        Ok(issuer)
    };
    document.jwt.iter().map(read).collect()
}

fn checked_key(key: Located<Secret>, lines_of_keys: &mut HashMap<String, u64>) -> Result<Secret, Problem> {
    let refuse = |message: String| Err(key.span.problem(message, "make a new key with `openssl rand -hex 24`"));
    let text = key.value.expose();
    if !text.bytes().all(|b| b.is_ascii_graphic()) {
        return refuse("this key holds a space, or a character that is not printable ASCII".to_owned());
    }
    if text.len() < SHORTEST_KEY {
        return refuse(format!("this key is shorter than {SHORTEST_KEY} characters"));
    }
    if let Some(line) = lines_of_keys.insert(text.to_owned(), key.span.line) {
        return refuse(format!("this key is the same as the one on line {line}"));
    }
    Ok(key.value)
}

fn issuer(
    reader: &Reader<'_>,
    written: &document::Issuer,
    agents: BTreeMap<String, String>,
    server_of: impl Fn(&str) -> Option<String>,
) -> Result<Issuer, Problem> {
    let url = |reader: &Reader<'_>, text: &Text| address::guarded_url(reader, text, written.allow_http);
    let claim = |text| Ok(reader.optional(text, Reader::filled)?.unwrap_or_else(|| "sub".to_owned()));
    let issuer = reader.filled(&written.issuer)?;
    // With its keys' address given, an issuer may be a plain name.
    if written.jwks_url.is_none() || issuer.contains("://") {
        url(reader, &written.issuer)?;
    }
    if agents.is_empty() {
        return Err(written
            .issuer
            .span
            .problem("this issuer signs no agent in", "add `CLAIM_VALUE: AGENT` to its `agents`"));
    }
    let audience = reader.filled(&written.audience)?;
    let issuer = Issuer {
        issuer,
        server: server_of(&audience),
        audience,
        jwks_url: reader.optional(&written.jwks_url, url)?,
        ca_file: reader.optional(&written.ca_file, Reader::path)?,
        jwks_token_file: reader.optional(&written.jwks_token_file, Reader::secret_path)?,
        agent_claim: claim(&written.agent_claim)?,
        agents,
        user_claim: claim(&written.user_claim)?,
        scopes: reader.each(&written.scopes, remote::scope)?,
    };
    if written.in_cluster { super::cluster::complete(reader, written, issuer) } else { Ok(issuer) }
}

/// The `SERVER` of an audience that ends in `/mcp/SERVER`. A path that is part of `public_url` names none.
fn server_at<'a>(audience: &'a str, public_url: &str, has_sse_server: bool) -> Option<&'a str> {
    let path = audience.strip_prefix(public_url.trim_end_matches('/')).unwrap_or(audience).trim_end_matches('/');
    // `/mcp/sse` has every server, unless one has that name.
    let endpoint = path.strip_suffix("/sse").filter(|rest| !(has_sse_server && rest.ends_with("/mcp")));
    let (rest, server) = endpoint.unwrap_or(path).rsplit_once('/')?;
    (rest.ends_with("/mcp") && !rest.ends_with("://mcp")).then_some(server)
}

pub fn scope(reader: &Reader<'_>, patterns: &[Text], servers: &Servers) -> Result<Scope, Problem> {
    let pattern = |reader: &Reader<'_>, text: &Text| {
        let help = "write `SERVER/TOOL`, `SERVER/PREFIX*`, `SERVER/*` or `\"*\"`";
        let pattern: Pattern = reader.parse(text, "a tool pattern", help, |text| text.parse().ok())?;
        match pattern.server() {
            Some(server) if !servers.contains_key(server) => {
                let written = text.value.split('/').next().unwrap_or_default();
                let help = suggest(server, servers.keys().map(String::as_str));
                Err(text.span.problem(naming("unknown server", written), help).shown())
            }
            _ => Ok(pattern),
        }
    };
    reader.each(patterns, pattern).map(Scope)
}
