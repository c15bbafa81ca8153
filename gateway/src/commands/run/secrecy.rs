//! Keeps from an agent the keys with which it could leave its task, or go round the gateway.

use std::{
    env,
    fs::{self, File},
    os::unix::process::parent_id,
    process::Command,
};

use memchr::memmem;
use warden_config::Launcher;

use super::LAUNCHER_VARIABLE;
use crate::{
    commands::{
        admin,
        api::{KEY_VARIABLE, TASK_VARIABLE},
        init::shown,
    },
    random::TOKEN_PREFIX,
    registry::keyring,
    terminal::printable,
};

/// `kept` can spare a server's credential, but never a key of Warden's own.
pub fn withhold(command: &mut Command, launcher: &Launcher, kept: &[String]) {
    let mut credentials = Vec::new();
    for (variable, value) in env::vars_os() {
        let (name, value) = (variable.to_string_lossy().into_owned(), value.as_encoded_bytes());
        let is_named =
            [KEY_VARIABLE, TASK_VARIABLE, LAUNCHER_VARIABLE, admin::KEY_VARIABLE, keyring::VARIABLE].contains(&&*name);
        if is_named || value.starts_with(TOKEN_PREFIX.as_bytes()) || holds_a_key(value, launcher) {
            command.env_remove(variable);
        } else if launcher.secret_variables.contains(&name) && !kept.contains(&name) {
            command.env_remove(variable);
            credentials.push(printable(&name));
        }
    }
    if !credentials.is_empty() {
        let names = credentials.join(", ");
        eprintln!("Note: the command does not get your servers' credentials: {names}. Pass one on with `--keep`.");
    }
}

pub fn mention_what_is_readable(launcher: &Launcher) {
    let parents_variables = warden_enforcer::environment_file(parent_id());
    let readable = (launcher.secret_paths.iter().find(|path| File::open(path).is_ok())).or_else(|| {
        parents_variables.as_ref().filter(|file| fs::read(file).is_ok_and(|all| holds_a_key(&all, launcher)))
    });
    if let Some(path) = readable {
        eprintln!(
            "Note: the command starts as you, so with a shell it could read Warden's keys, as in {}. \
             Another user or a container would keep it from them.",
            shown(path)
        );
    }
}

fn holds_a_key(text: &[u8], launcher: &Launcher) -> bool {
    launcher.all_keys.iter().any(|key| memmem::find(text, key.expose().as_bytes()).is_some())
}
