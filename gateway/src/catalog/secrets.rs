//! The values in a config that must not be repeated.

use std::fs;

use url::Url;
use warden_config::{Config, Transport, vault::Login};
use warden_model::Secret;
use warden_scan::shapes::names_secret;

/// A word this long that mixes capitals, small letters and digits is a key, whatever it is called.
const SHORTEST_NAMELESS: usize = 16;
const SHORTEST_IN_URL: usize = 16;

pub fn credentials(config: &Config) -> Vec<Secret> {
    let keys = config.agents.values().flat_map(|agent| [&agent.api_key, &agent.launcher_key, &agent.hook_key]);
    let mut all: Vec<_> = keys.flatten().cloned().collect();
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

/// Also those in servers' arguments and in every URL, for when the config's own text is to be shown.
pub fn every_credential(config: &Config) -> Vec<Secret> {
    let (mut all, mut urls) = (credentials(config), Vec::new());
    urls.extend(config.siem.iter().filter_map(|siem| siem.endpoint()).map(|siem| &siem.url));
    urls.extend(config.second_opinion.iter().map(|model| &model.url));
    for server in config.servers.values() {
        match &server.transport {
            Transport::Agent(_) => {}
            Transport::Remote(remote) => urls.push(&remote.url),
            Transport::Process(process) => all.extend(in_arguments(&process.args)),
        }
    }
    let parts = urls.into_iter().flat_map(|url| long_parts(url).chain([("url", url.as_str())]));
    all.extend(parts.flat_map(|(name, part)| credentials_in(name, part)));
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
                all.extend(long_parts(&remote.url).map(|(name, part)| (name, Secret::new(part))));
            }
        }
    }
    all
}

/// Some servers take their token in the URL.
fn long_parts(url: &Url) -> impl Iterator<Item = (&str, &str)> {
    let name = |part: &str| if part.contains(char::is_numeric) && !part.contains('.') { "token" } else { "path" };
    let parts = url.as_str().split(['/', '?', '&', '=']).skip(3);
    parts.filter(|part| part.len() >= SHORTEST_IN_URL).map(move |part| (name(part), part))
}

/// As in `--token=VALUE` and `--token VALUE`.
fn in_arguments(args: &[String]) -> Vec<Secret> {
    let (mut found, mut flag) = (Vec::new(), "");
    for arg in args {
        let is_flag = arg.starts_with('-');
        let (name, value) =
            if is_flag { arg.split_once('=').unwrap_or(("", arg.as_str())) } else { (flag, arg.as_str()) };
        found.extend(credentials_in(name, value));
        flag = if is_flag && name.is_empty() { arg.as_str() } else { "" };
    }
    found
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
