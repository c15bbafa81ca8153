//! Where a config's secrets are, found without reading any of them. No sandbox may reach those places.

use crate::{
    document::{Document, Entries, Located, Text},
    secret_names::is_secret_name,
    variables::{self, Part},
};

use super::Reader;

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
    for text in values.chain(inline_secrets(document)) {
        for part in variables::parse(&text.value).into_iter().flatten() {
            if let Part::File(path) = part {
                drop(reader.note_secret_file(path, text.span));
            }
        }
    }
}

/// Whether a secret is typed into the file itself.
pub fn holds_secrets(document: &Document) -> bool {
    inline_secrets(document).any(|text| {
        variables::parse(&text.value).is_some_and(|parts| parts.iter().all(|part| matches!(part, Part::Text(_))))
    })
}

pub fn inline_secrets(document: &Document) -> impl Iterator<Item = &Text> {
    let keys =
        document.agents.values().flat_map(|agent| [&agent.api_key, &agent.launcher_key, &agent.hook_key]).flatten();
    let keys = keys.chain(document.second_opinion.iter().flat_map(|model| &model.api_key));
    let keys = keys.chain(document.store.iter().filter(|url| url.value.contains(['@', '$'])));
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
