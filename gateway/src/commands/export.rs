//! `warden export`: a pinned config, in the forms that the Helm chart takes.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Subcommand;
use miette::{bail, ensure, miette};
use serde_json::{Value, json};
use warden_config::Config;
use warden_model::Digest;
use warden_receipts::Secrets;
use warden_scan::SensitiveKind;

use crate::{
    catalog, launch,
    registry::Pins,
    reload,
    state_dir::{Key, StateDir},
};

/// Where the chart mounts a Secret, beside the config.
const SECRETS: &str = "secrets";

/// By name, so that no copy of the key that signs manifests goes with them.
const KEYS: [&str; 7] =
    ["admin.key", "manifests.pub", "receipts.key", "receipts.pub", "tasks.key", "tasks.pub", "tokens.key"];

#[derive(Subcommand)]
pub enum Command {
    /// Print the chart's values: the config, its policies and the signed manifests
    Values,
    /// Print a Secret with a gateway's keys. The one that signs manifests stays here
    Keys {
        /// The Secret's name
        #[arg(long, default_value = "warden-keys")]
        name: String,
    },
}

pub fn run(config_file: &Path, command: &Command) -> miette::Result<()> {
    let exported = match command {
        Command::Values => values(&super::load_config(config_file)?)?,
        Command::Keys { name } => {
            let help = "pipe them to `kubectl create --filename -`";
            ensure!(!io::stdout().is_terminal(), help = help, "private keys are not shown on a terminal");
            keys(&StateDir::new(&Config::load_state_dir(config_file, &super::environment)?), name)?
        }
    };
    println!("{}", as_yaml(&exported));
    Ok(())
}

/// Helm reads JSON as YAML, which refuses some characters that JSON leaves bare, and takes others for a line's end.
fn as_yaml(json: &Value) -> String {
    let mut text = String::new();
    for character in format!("{json:#}").chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' => {
                text.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => text.push(character),
        }
    }
    text
}

fn values(config: &Config) -> miette::Result<Value> {
    let credentials = Secrets::new(&catalog::credentials(config));
    let (text, files) = (read_public(&config.file, &credentials)?, files(config, &credentials)?);
    // One that is too short to be searched for.
    ensure!(
        !config.holds_secrets,
        help = format!("move it to a file in `{SECRETS}`, or to a variable"),
        "a secret is typed into {}, which would go into a ConfigMap",
        config.file.display()
    );
    let (manifests, key) = match config.registry {
        Some(_) => Default::default(),
        None => manifests(config)?,
    };
    Ok(json!({"config": text, "files": files, "manifests": manifests, "manifestKey": key}))
}

/// What the config names in its own folder. Any other path is the image's, or a volume's.
fn files(config: &Config, credentials: &Secrets) -> miette::Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    for file in reload::files_of(config) {
        let Ok(name) = file.strip_prefix(launch::folder(config)) else { continue };
        if file == config.file || file.starts_with(&config.state_dir) || name.starts_with(SECRETS) {
            continue;
        }
        let (shown, is_secret) = (name.display(), config.secret_files.contains(&file));
        ensure!(!is_secret, help = format!("move it into `{SECRETS}`"), "{shown} is a secret, so it is not exported");
        ensure!(!name.starts_with(".."), help = "move it there", "{shown} is outside the config's folder");
        files.insert(shown.to_string(), read_public(&file, credentials)?);
    }
    Ok(files)
}

/// With the public key that they were checked against.
fn manifests(config: &Config) -> miette::Result<(BTreeMap<&str, String>, String)> {
    let (state, pins) = (StateDir::new(&config.state_dir), Pins::accepted(config)?);
    let mut manifests = BTreeMap::new();
    for server in config.servers.keys() {
        if pins.pin(config, server)?.is_none() {
            bail!(help = "run `warden pin`", "`{server}` is not pinned");
        }
        manifests.insert(server.as_str(), read(&state.manifest_file(server))?);
    }
    Ok((manifests, state.public_key(Key::Manifests)?.to_string()))
}

fn keys(state: &StateDir, name: &str) -> miette::Result<Value> {
    // It explains a folder in which nothing is pinned.
    state.public_key(Key::Tasks)?;
    let mut keys = BTreeMap::new();
    for name in KEYS {
        let file = state.token_secret_file().with_file_name(name);
        // With a registry, there is none for manifests.
        if file.exists() {
            keys.insert(name, read(&file)?);
        }
    }
    // Derived, so that exporting again does not lock gateways out of the chart's Redis.
    let password = Digest::of(format!("warden redis password\0{}", read(&state.token_secret_file())?));
    keys.insert("redis.key", password.to_string());
    let data: BTreeMap<_, _> = keys.into_iter().map(|(name, key)| (name, BASE64_STANDARD.encode(key))).collect();
    Ok(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}))
}

/// Refuses a file that has one of the config's credentials in it, or what can only be a token or a private key.
fn read_public(file: &Path, credentials: &Secrets) -> miette::Result<String> {
    let (text, mut found) = (read(file)?, Vec::new());
    let is_certain = |kind| matches!(kind, SensitiveKind::Token | SensitiveKind::PrivateKey);
    found.extend(warden_scan::sensitive(&text).into_iter().filter(|it| is_certain(it.kind)).map(|it| it.range));
    found.extend(credentials.find(&text));
    let Some(start) = found.iter().map(|span| span.start).min() else { return Ok(text) };
    let line = 1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count();
    Err(miette!(
        help = format!("move it to a file in `{SECRETS}`, or to a variable with no default"),
        "line {line} of {} seems to hold a secret, which would go into a ConfigMap",
        file.display()
    ))
}

fn read(file: &Path) -> miette::Result<String> {
    warden_config::read_text(file).map_err(|error| miette!("cannot read {}: {error}", file.display()))
}
