//! The values in a config that must not be repeated.

use std::{collections::HashMap, fs, sync::Arc};

use warden_config::{Config, Transport, vault::Login};
use warden_model::Secret;
use warden_scan::shapes::names_secret;

use super::Agent;

/// A word this long that mixes capitals, small letters and digits is a key, whatever it is called.
const SHORTEST_NAMELESS: usize = 16;
const SHORTEST_IN_URL: usize = 16;

pub fn credentials(config: &Config, agents: &HashMap<String, Arc<Agent>>) -> Vec<Secret> {
    let mut all: Vec<_> = agents.values().flat_map(|agent| agent.keys().map(|(key, _)| key.clone())).collect();
    all.extend(config.secret_files.iter().filter_map(|file| Some(Secret::new(fs::read_to_string(file).ok()?.trim()))));
    all.extend(config.admin_key.clone());
    all.extend(config.store.iter().filter_map(|store| store.password.clone()));
    all.extend(config.vault_secrets.iter().cloned());
    if let Some(Login::AppRole { secret_id, .. }) = config.vault.as_ref().map(|vault| &vault.login) {
        all.push(secret_id.clone());
    }
    all.extend(config.second_opinion.iter().filter_map(|model| model.api_key.clone()));
    all.extend(config.webhook.iter().flat_map(|webhook| [webhook.secret.clone(), Secret::new(webhook.url.as_str())]));
    for (name, value) in config.siem.iter().filter_map(|siem| siem.endpoint()).flat_map(|siem| &siem.headers) {
        all.extend(value.expose().rsplit(' ').next().into_iter().flat_map(|token| credentials_in(name, token)));
    }
    for server in config.servers.values() {
        if let Transport::Remote(remote) = &server.transport {
            all.extend(remote.oauth.iter().map(|oauth| oauth.client_secret.clone()));
        }
    }
    all.extend(settings(config).iter().flat_map(|(name, value)| credentials_in(name, value.expose())));
    all
}

/// Whatever servers are given, by name. It may be a key, or only a region or a folder.
pub fn settings(config: &Config) -> Vec<(&str, Secret)> {
    let mut all = Vec::new();
    for server in config.servers.values() {
        match &server.transport {
            Transport::Agent(_) => {}
            Transport::Process(process) => {
                all.extend(process.env.iter().map(|(name, value)| (name.as_str(), value.clone())));
            }
            Transport::Remote(remote) => {
                for (name, value) in &remote.headers {
                    // The token, without `Bearer` or the like in front.
                    all.extend(value.expose().rsplit(' ').next().map(|token| (name.as_str(), Secret::new(token))));
                }
                // Some servers take their token in the URL.
                let parts = remote.url.as_str().split(['/', '?', '&', '=']).skip(3);
                let name =
                    |part: &str| if part.contains(char::is_numeric) && !part.contains('.') { "token" } else { "path" };
                all.extend(
                    parts.filter(|part| part.len() >= SHORTEST_IN_URL).map(|part| (name(part), Secret::new(part))),
                );
            }
        }
    }
    all
}

/// The value, or a part of it such as a URL's password.
fn credentials_in(name: &str, value: &str) -> Vec<Secret> {
    // `SORT_KEY` names a column.
    let is_named = names_secret(name) || name.to_ascii_lowercase().ends_with("key") && value.contains(char::is_numeric);
    let is_place = value.contains("://") || ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    let is_whole = !is_place && (is_named || value.split(|letter: char| !letter.is_alphanumeric()).any(looks_issued));
    let line = format!("{name}={value}");
    let parts = warden_scan::sensitive(&line).into_iter().filter(|found| found.kind.is_secret());
    parts.map(|found| &line[found.range]).chain(is_whole.then_some(value)).map(Secret::new).collect()
}

fn looks_issued(word: &str) -> bool {
    let classes = [char::is_uppercase, char::is_lowercase, char::is_numeric];
    word.len() >= SHORTEST_NAMELESS && classes.into_iter().all(|class| word.contains(class))
}
