//! Where a config's secrets are, found without reading any file or Vault. No sandbox may reach those places.

use std::collections::BTreeSet;

use warden_model::Secret;

use crate::{
    credentials,
    document::{Document, Entries, Located, Text},
    secret_names::is_secret_name,
    variables::{self, Part},
};

use super::{Environment, Reader};

/// Stands for what a reference would read.
const UNREAD: &str = "\u{fffd}";
/// A shorter value, such as that of `--key 3`, is a credential only if its name says so.
const SHORTEST: usize = 8;

/// Tells `reader` of the secret files of agents, issuers and remote servers.
pub fn note_files(reader: &Reader<'_>, document: &Document) {
    let servers = || document.servers.values();
    let keys = document
        .agents
        .values()
        .flat_map(|agent| [&agent.api_key_file, &agent.launcher_key_file, &agent.hook_key_file])
        .flatten();
    let tokens = document.jwt.iter().flat_map(|issuer| &issuer.jwks_token_file);
    let clients = servers().flat_map(|server| &server.oauth).flat_map(|oauth| &oauth.value.client_secret_file);
    let headers = servers().flat_map(|server| entries(&server.header_files)).map(|(_, file)| file);
    let values = servers().flat_map(|server| entries(&server.headers).map(|(_, value)| value).chain(&server.url));
    let own = document.admin_key_file.iter().chain(document.webhook.iter().flat_map(|webhook| &webhook.secret_file));
    let own = own.chain(document.second_opinion.iter().flat_map(|model| &model.api_key_file));
    let own = own.chain(&document.store_file);
    let siem = || document.siem.iter().map(|siem| &siem.value);
    let own = own.chain(siem().flat_map(|siem| entries(&siem.header_files)).map(|(_, file)| file));
    let values = values.chain(siem().flat_map(|siem| entries(&siem.headers).map(|(_, value)| value).chain(&siem.url)));
    // A path that needs a variable which only the gateway has is checked by `pin`.
    keys.chain(own).chain(tokens).chain(clients).chain(headers).for_each(|file| drop(reader.secret_path(file)));
    for issuer in document.jwt.iter().filter(|issuer| issuer.in_cluster) {
        drop(reader.note_secret_file(super::cluster::TOKEN_FILE, issuer.issuer.span));
    }
    document.vault.iter().for_each(|vault| super::vault::note_files(reader, vault));
    let given = servers().flat_map(|server| server.args.iter().flat_map(|args| &args.value));
    let given = given.chain(servers().flat_map(|server| entries(&server.env)).map(|(_, value)| value));
    for text in values.chain(given).chain(named_secrets(document)).chain(&document.store) {
        for part in variables::parse(&text.value).into_iter().flatten() {
            if let Part::File(path) = part {
                drop(reader.note_secret_file(path, text.span));
            }
        }
    }
}

/// Whether a secret is typed into the file itself, as a value, a part of one, or a variable's default.
pub fn holds_secrets(document: &Document) -> bool {
    let typed = |text: &Text| filled(text, &|_| None);
    let is_typed = |text: &str| !text.is_empty() && !text.contains(UNREAD);
    let has_password =
        |url: String| url.rsplit_once('@').and_then(|(login, _)| login.rsplit(':').next()).is_some_and(is_typed);
    named_secrets(document).any(|text| is_typed(&typed(text)))
        || document.store.as_ref().map(typed).is_some_and(has_password)
        || unnamed_secrets(document, &typed).iter().any(|secret| is_typed(secret.expose()))
}

/// The variables that secrets are read from.
pub fn secret_variables(document: &Document, environment: Environment<'_>) -> BTreeSet<String> {
    let found = unnamed_secrets(document, &|text| filled(text, environment));
    let is_in_one = |value: String| {
        found.iter().map(Secret::expose).any(|it| value.contains(it) || value.len() >= SHORTEST && it.contains(&value))
    };
    let in_servers = document.servers.values().flat_map(|server| {
        let values = entries(&server.headers).chain(entries(&server.env)).map(|(_, value)| value);
        values.chain(&server.url).chain(server.args.iter().flat_map(|args| &args.value))
    });
    let in_siem = document.siem.iter().flat_map(|siem| entries(&siem.value.headers)).map(|(_, value)| value);
    let others = in_servers.chain(in_siem).chain(service_urls(document)).flat_map(variables_in);
    let named = named_secrets(document).chain(&document.store).flat_map(variables_in);
    named.chain(others.filter(|name| environment(name).is_some_and(is_in_one))).map(str::to_owned).collect()
}

/// Those that are known by their form, or by a flag or a parameter. `value` gives the value of a text.
fn unnamed_secrets(document: &Document, value: &dyn Fn(&Text) -> String) -> Vec<Secret> {
    let servers = || document.servers.values();
    let urls = servers().flat_map(|server| &server.url).chain(service_urls(document));
    let mut found: Vec<_> = urls.flat_map(|url| credentials::in_url(&value(url))).collect();
    let headers = servers().map(|server| &server.headers).chain(document.siem.iter().map(|siem| &siem.value.headers));
    found.extend(headers.flat_map(entries).flat_map(|(name, text)| credentials::in_header(&name.value, &value(text))));
    for server in servers() {
        found.extend(entries(&server.env).flat_map(|(name, text)| credentials::in_value(&name.value, &value(text))));
        let args: Vec<_> = server.args.iter().flat_map(|args| &args.value).map(value).collect();
        found.extend(credentials::in_arguments(&args));
    }
    found.retain(|secret| secret.expose().len() >= SHORTEST);
    found
}

fn service_urls(document: &Document) -> impl Iterator<Item = &Text> {
    let siem = document.siem.iter().flat_map(|siem| &siem.value.url);
    siem.chain(document.second_opinion.iter().map(|model| &model.url))
}

fn filled(text: &Text, environment: Environment<'_>) -> String {
    let value = |part: Part<'_>| match part {
        Part::Text(text) => text.to_owned(),
        Part::Variable { name, default } => environment(name).unwrap_or_else(|| default.unwrap_or(UNREAD).to_owned()),
        Part::File(_) | Part::Vault { .. } | Part::Lease { .. } => UNREAD.to_owned(),
    };
    variables::parse(&text.value).into_iter().flatten().map(value).collect()
}

fn variables_in(text: &Text) -> impl Iterator<Item = &str> {
    variables::parse(&text.value).into_iter().flatten().filter_map(|part| match part {
        Part::Variable { name, .. } => Some(name),
        Part::Text(_) | Part::File(_) | Part::Vault { .. } | Part::Lease { .. } => None,
    })
}

fn named_secrets(document: &Document) -> impl Iterator<Item = &Text> {
    let keys =
        document.agents.values().flat_map(|agent| [&agent.api_key, &agent.launcher_key, &agent.hook_key]).flatten();
    let keys = keys.chain(document.second_opinion.iter().flat_map(|model| &model.api_key));
    let headers = document.siem.iter().flat_map(|siem| entries(&siem.value.headers));
    let keys = keys.chain(headers.filter(|(name, _)| is_secret_name(&name.value)).map(|(_, value)| value));
    let webhook = document.webhook.iter().flat_map(|webhook| webhook.secret.iter().chain([&webhook.url]));
    let approle = document.vault.iter().flat_map(|vault| &vault.value.approle).flat_map(|approle| &approle.secret_id);
    keys.chain(approle).chain(&document.admin_key).chain(webhook).chain(document.servers.values().flat_map(|server| {
        let named =
            entries(&server.headers).chain(entries(&server.env)).filter(|(name, _)| is_secret_name(&name.value));
        named.map(|(_, value)| value).chain(server.oauth.iter().flat_map(|oauth| &oauth.value.client_secret))
    }))
}

fn entries(written: &Option<Located<Entries<Text>>>) -> impl Iterator<Item = (&Text, &Text)> {
    written.iter().flat_map(|entries| &entries.value)
}
