//! The private keys of this user: a registry's, a member's or an agent's. Each is made here, and nothing prints one.

use std::{
    env,
    fs::{self, DirBuilder},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::PathBuf,
};

use miette::{IntoDiagnostic, WrapErr, ensure, miette};
use warden_model::Secret;
use warden_registry::{PublicKey, SigningKey};

use crate::{random, state_dir};

pub const VARIABLE: &str = "WARDEN_KEYRING";

pub fn folder() -> miette::Result<PathBuf> {
    let named = |variable: &str| env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let absolute = |variable| named(variable).filter(|path| path.is_absolute());
    let state = || absolute("XDG_STATE_HOME").or_else(|| Some(absolute("HOME")?.join(".local/state")));
    let folder = named(VARIABLE).or_else(|| Some(state()?.join("warden/keyring")));
    std::path::absolute(folder.ok_or_else(|| miette!("set {VARIABLE} to a folder for private keys"))?).into_diagnostic()
}

pub fn file(key: &PublicKey) -> miette::Result<PathBuf> {
    Ok(folder()?.join(format!("{key}.key")))
}

pub fn holds(key: &PublicKey) -> bool {
    file(key).is_ok_and(|file| file.exists())
}

pub fn generate() -> miette::Result<SigningKey> {
    let (folder, seed) = (folder()?, random::seed());
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.into_diagnostic().wrap_err_with(|| format!("cannot make the keyring at {}", folder.display()))?;
    let key = SigningKey::from_seed(&seed).into_diagnostic()?;
    state_dir::write(&file(&key.public())?, &format!("{}\n", seed.expose()))?;
    Ok(key)
}

/// `whose` completes "the private key of".
pub fn load(key: &PublicKey, whose: &str) -> miette::Result<SigningKey> {
    warden_enforcer::hide_memory().into_diagnostic()?;
    let file = file(key)?;
    let unreadable = |error: std::io::Error| {
        miette!(
            help = format!("run this where the key was made, or set {VARIABLE} to its folder"),
            "cannot read the private key of {whose} at {}: {error}",
            file.display()
        )
    };
    let is_private = fs::metadata(&file).map_err(unreadable)?.mode() & 0o007 == 0;
    ensure!(is_private, help = "set its mode to 600", "any user can open {}", file.display());
    let seed = zeroize::Zeroizing::new(warden_config::read_text(&file).map_err(unreadable)?);
    let loaded =
        SigningKey::from_seed(&Secret::new(seed.trim())).map_err(|error| miette!("{} is {error}", file.display()))?;
    ensure!(loaded.public() == *key, "{} does not hold the key that it is named for", file.display());
    Ok(loaded)
}
