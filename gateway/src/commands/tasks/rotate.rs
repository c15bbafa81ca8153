//! `warden tasks rotate`. The new key is trusted before it signs, so a rotation that is cut short breaks nothing.

use std::fs::File;

use miette::{IntoDiagnostic, ensure};
use warden_registry::SigningKey;

use crate::{
    launch, random,
    state_dir::{self, Key, StateDir},
};

pub fn run(state: &StateDir) -> miette::Result<()> {
    let [private, public] = ["key", "pub"].map(|ending| state.key_file(Key::Tasks, ending));
    state.signing_key(Key::Tasks)?;
    let owner = launch::owner(&private)?.uid;
    ensure!(owner == rustix::process::geteuid().as_raw(), "run this as user {owner}, who must read the new key");
    let folder = File::open(private.with_file_name(".")).into_diagnostic()?;
    folder.lock().into_diagnostic()?;

    let seed = random::seed();
    let new = SigningKey::from_seed(&seed).into_diagnostic()?.public();
    let keys = [new].into_iter().chain(state.public_keys(Key::Tasks)?);
    state_dir::write(&public, &keys.map(|key| key.to_string() + "\n").collect::<String>())?;
    state_dir::write(&private, &format!("{}\n", seed.expose()))?;
    println!("{new}");
    eprintln!("A gateway signs with it from its next start. Each key in {} is still trusted.", public.display());
    Ok(())
}
