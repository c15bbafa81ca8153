//! `warden receipts rotate`. The new key waits in a file of its own until the log and `receipts.pub` have it, so a
//! rotation that was cut short is finished by running it again.

use std::fs::{self, File};

use miette::{IntoDiagnostic, WrapErr, bail, miette};
use warden_model::Secret;
use warden_receipts::{Error, Log};
use warden_registry::SigningKey;

use crate::{
    random,
    state_dir::{self, Key, StateDir},
};

pub fn run(state: &StateDir) -> miette::Result<()> {
    let [in_force, waiting, public] = ["key", "next", "pub"].map(|ending| state.key_file(Key::Receipts, ending));
    let mut keys = state.public_keys(Key::Receipts)?;
    super::require_owner(&in_force)?;
    let folder = File::open(in_force.with_file_name(".")).into_diagnostic()?;
    folder.lock().into_diagnostic()?;

    let (former, is_resumed) = (state.signing_key(Key::Receipts)?.public(), waiting.exists());
    if !is_resumed {
        state_dir::write(&waiting, &format!("{}\n", random::seed().expose()))?;
    }
    let key = state.read_key(Key::Receipts, "next", |text| SigningKey::from_seed(&Secret::new(text)))?;
    let new = key.public();
    let rotated = Log::rotate(&state.receipts(), former, key);
    // It has signed nothing, and left here it could be stolen with the old one.
    if !is_resumed && matches!(rotated, Err(Error::InUse(_) | Error::Damaged { .. })) {
        fs::remove_file(&waiting).into_diagnostic()?;
    }
    rotated.map_err(explain)?;

    keys.retain(|key| *key != new);
    keys.insert(0, new);
    state_dir::write(&public, &keys.iter().map(|key| key.to_string() + "\n").collect::<String>())?;
    let replaced = fs::rename(&waiting, &in_force).and_then(|()| folder.sync_all());
    replaced.into_diagnostic().wrap_err_with(|| format!("cannot replace {}", in_force.display()))?;
    println!("{new}");
    eprintln!("Whoever verifies these receipts now needs each key in {}, in that order.", public.display());
    Ok(())
}

/// For keys that are read-only, or that replicas share. It writes only to the log.
pub fn adopt(state: &StateDir) -> miette::Result<()> {
    let (key, keys) = (state.signing_key(Key::Receipts)?, state.public_keys(Key::Receipts)?);
    let former = match keys[..] {
        [newest, former, ..] if newest == key.public() => former,
        _ => bail!(help = "copy both `receipts.key` and `receipts.pub` here", "these keys have not been rotated"),
    };
    super::require_owner(&state.receipts())?;
    let new = key.public();
    Log::rotate(&state.receipts(), former, key).map_err(explain)?;
    println!("{new}");
    Ok(())
}

fn explain(error: Error) -> miette::Report {
    match error {
        Error::InUse(_) => miette!("a gateway is writing these receipts; stop it first"),
        other => miette::Report::from_err(other),
    }
}
