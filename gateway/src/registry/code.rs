//! The digests of programs, for manifests and for cards.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use miette::{IntoDiagnostic, miette};
use warden_config::{Config, Process};
use warden_model::{Digest, Installation};

use crate::launch;

/// Of a file, or of a folder and all beneath it: names, modes and contents.
pub fn digest(path: &Path) -> miette::Result<Digest> {
    let real = path.canonicalize().map_err(|error| miette!("cannot read {}: {error}", path.display()))?;
    warden_installer::digest(&real).into_diagnostic()
}

pub fn measure(
    config: &Config,
    process: &Process,
    installation: &Installation,
) -> miette::Result<BTreeMap<PathBuf, Digest>> {
    let measured = files(config, process, installation).map(|file| digest(&file).map(|digest| (file, digest)));
    // Only a registry's gateways insist on every digest, and a program may be executable but unreadable.
    measured.filter(|measured| measured.is_ok() || config.registry.is_some()).collect()
}

/// Checks that what would run is what was measured.
pub fn check(
    config: &Config,
    process: &Process,
    installation: &Installation,
    measured: &BTreeMap<PathBuf, Digest>,
) -> miette::Result<()> {
    changed(config, process, installation, measured, |_| true)
        .map_or(Ok(()), |file| Err(miette!("{} is not the code that its publisher signed", file.display())))
}

/// As [`check`], for only what a sandbox can write, so that a system upgrade passes. One server could otherwise take
/// over another's credentials and network.
pub fn check_writable(
    config: &Config,
    process: &Process,
    installation: &Installation,
    measured: &BTreeMap<PathBuf, Digest>,
) -> miette::Result<()> {
    let writable: Vec<_> = launch::writable(config).iter().filter_map(|path| path.canonicalize().ok()).collect();
    let is_writable = |file: &Path| writable.iter().any(|path| file.starts_with(path));
    changed(config, process, installation, measured, is_writable).map_or(Ok(()), |file| {
        Err(miette!(
            "{} has changed since it was pinned, and a server can write it; review it with `warden pin`",
            file.display()
        ))
    })
}

fn changed(
    config: &Config,
    process: &Process,
    installation: &Installation,
    measured: &BTreeMap<PathBuf, Digest>,
    matters: impl Fn(&Path) -> bool,
) -> Option<PathBuf> {
    let is_whole = |file: &PathBuf| {
        measured.get(file).is_some_and(|digest| matches!(warden_installer::is_whole(file, *digest), Ok(true)))
    };
    files(config, process, installation).chain(measured.keys().cloned()).find(|file| matters(file) && !is_whole(file))
}

/// The program, and the script that it is given, if it is an interpreter.
fn files(config: &Config, process: &Process, installation: &Installation) -> impl Iterator<Item = PathBuf> + use<> {
    let arguments = installation.leading_args.iter().chain(process.args.iter().skip(installation.consumed_args));
    let own = || installation.read.iter().chain(&installation.exec);
    let mut named = arguments.filter_map(|argument| launch::folder(config).join(argument).canonicalize().ok());
    let script = named.find(|file| file.is_file() && own().any(|own| file.starts_with(own)));
    let program = installation.program.canonicalize().unwrap_or_else(|_| installation.program.clone());
    [program].into_iter().chain(script)
}
