//! `warden receipts`.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use miette::IntoDiagnostic;
use warden_config::Config;
use warden_registry::PublicKey;

use crate::state_dir::{Key, StateDir};

#[derive(Subcommand)]
pub enum Command {
    /// Check, offline, that no receipt was changed, removed or reordered
    Verify {
        /// A copy of the receipts folder to check, in place of the one in `state_dir`
        #[arg(long, requires = "key")]
        folder: Option<PathBuf>,
        /// The public key to trust, in place of the one in `state_dir`
        #[arg(long, allow_hyphen_values = true)]
        key: Option<PublicKey>,
        /// A checkpoint that you kept elsewhere, which the log must still reach
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
}

pub fn run(config: &Path, Command::Verify { folder, key, checkpoint }: &Command) -> miette::Result<()> {
    let state = || Config::load_state_dir(config, &super::environment).map(|folder| StateDir::new(&folder));
    let key = key.map_or_else(|| state()?.public_key(Key::Receipts), Ok)?;
    let folder = folder.clone().map_or_else(|| state().map(|state| state.receipts()), Ok)?;
    let summary = warden_receipts::verify(&folder, &key, checkpoint.as_deref()).into_diagnostic()?;
    println!("The log is whole: {} receipts, signed by {key}.", summary.receipts);
    Ok(())
}
