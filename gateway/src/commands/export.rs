//! `warden export`: a pinned config, in the forms that the Helm chart takes.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, IsTerminal, Write},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Subcommand;
use miette::{IntoDiagnostic, bail, ensure, miette};
use serde_json::{Value, json};
use warden_config::Config;
use warden_model::Digest;

use crate::{
    launch,
    registry::Pins,
    reload,
    state_dir::{Key, StateDir},
};

/// Where the chart mounts a Secret, beside the config.
const SECRETS: &str = "secrets";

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
    writeln!(io::stdout(), "{exported:#}").into_diagnostic()
}

fn values(config: &Config) -> miette::Result<Value> {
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
    Ok(json!({"config": read(&config.file)?, "files": files(config)?, "manifests": manifests, "manifestKey": key}))
}

/// What the config names in its own folder. Any other path is the image's, or a volume's.
fn files(config: &Config) -> miette::Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    for file in reload::files_of(config) {
        let Ok(name) = file.strip_prefix(launch::folder(config)) else { continue };
        if file == config.file || file.starts_with(&config.state_dir) || name.starts_with(SECRETS) {
            continue;
        }
        let (shown, is_secret) = (name.display(), config.secret_files.contains(&file));
        ensure!(!is_secret, help = format!("move it into `{SECRETS}`"), "{shown} is a secret, so it is not exported");
        ensure!(!name.starts_with(".."), help = "move it there", "{shown} is outside the config's folder");
        files.insert(shown.to_string(), read(&file)?);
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
    let signing = state.key_file(Key::Manifests, "key");
    let mut keys = BTreeMap::new();
    for entry in fs::read_dir(signing.with_file_name(".")).into_diagnostic()? {
        let entry = entry.into_diagnostic()?;
        if Some(&*entry.file_name()) != signing.file_name() {
            keys.insert(entry.file_name().display().to_string(), read(&entry.path())?);
        }
    }
    // Derived, so that exporting again does not lock gateways out of the chart's Redis.
    let password = Digest::of(format!("warden redis password\0{}", read(&state.token_secret_file())?));
    keys.insert("redis.key".into(), password.to_string());
    let data: BTreeMap<_, _> = keys.into_iter().map(|(name, key)| (name, BASE64_STANDARD.encode(key))).collect();
    Ok(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}))
}

fn read(file: &Path) -> miette::Result<String> {
    fs::read_to_string(file).map_err(|error| miette!("cannot read {}: {error}", file.display()))
}
