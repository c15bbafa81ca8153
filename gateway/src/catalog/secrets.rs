//! The values in a config that must not be repeated.

use warden_config::{
    Config, Transport,
    credentials::{in_header, in_url, long_parts, without_scheme},
    vault::Login,
};
use warden_model::Secret;

pub fn credentials(config: &Config) -> Vec<Secret> {
    let keys = config.agents.values().flat_map(|agent| [&agent.api_key, &agent.launcher_key, &agent.hook_key]);
    let mut all: Vec<_> = keys.flatten().cloned().collect();
    all.extend(
        config.secret_files.iter().filter_map(|file| Some(Secret::new(warden_config::read_text(file).ok()?.trim()))),
    );
    all.extend(config.admin_key.clone());
    all.extend(config.store.iter().filter_map(|store| store.password.clone()));
    all.extend(config.vault_secrets.iter().cloned());
    if let Some(Login::AppRole { secret_id, .. }) = config.vault.as_ref().map(|vault| &vault.login) {
        all.push(secret_id.clone());
    }
    if let Some(model) = &config.second_opinion {
        all.extend(in_url(model.url.as_str()).into_iter().chain(model.api_key.clone()));
    }
    if let Some(webhook) = &config.webhook {
        all.extend(in_url(webhook.url.as_str()));
        all.extend([webhook.secret.clone(), Secret::new(webhook.url.as_str())]);
    }
    if let Some(siem) = config.siem.as_ref().and_then(|siem| siem.endpoint()) {
        all.extend(in_url(siem.url.as_str()));
        all.extend(siem.headers.iter().flat_map(|(name, value)| in_header(name, value.expose())));
    }
    all.extend(config.servers.values().flat_map(|server| match &server.transport {
        Transport::Agent(_) => Vec::new(),
        Transport::Process(process) => process.credentials(),
        Transport::Remote(remote) => remote.credentials(),
    }));
    all
}

/// Whatever servers are given. It may be a key, or only a region or a folder.
pub fn settings(config: &Config) -> Vec<Secret> {
    let mut all = Vec::new();
    for server in config.servers.values() {
        match &server.transport {
            Transport::Agent(_) => {}
            Transport::Process(process) => all.extend(process.env.values().cloned()),
            Transport::Remote(remote) => {
                all.extend(remote.headers.values().map(|value| Secret::new(without_scheme(value.expose()))));
                all.extend(long_parts(remote.url.as_str()).map(|(_, part)| Secret::new(part)));
            }
        }
    }
    all
}
