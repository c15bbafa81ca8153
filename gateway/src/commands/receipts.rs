//! `warden receipts`.

mod printer;
mod prune;
mod read;
mod rotate;
pub mod source;

use std::path::{Path, PathBuf};

use clap::Subcommand;
use miette::{IntoDiagnostic, ensure};
use warden_config::Config;
use warden_registry::PublicKey;

use self::{printer::Format, source::Source};
use crate::{
    launch,
    receipts::Filter,
    state_dir::{Key, StateDir},
};

#[derive(Subcommand)]
pub enum Command {
    /// Show the latest receipts that match, newest first
    Search {
        #[command(flatten)]
        selection: Selection,
        /// The most to show
        #[arg(long, short = 'n', default_value_t = 50, value_parser = clap::value_parser!(u64).range(1..))]
        limit: u64,
    },
    /// Show receipts as they are written
    Follow(Selection),
    /// Print every receipt that matches, oldest first
    Export(Selection),
    /// Check, offline, that no receipt was changed, removed or reordered
    Verify {
        /// A copy of the receipts folder to check, in place of the one in `state_dir`
        #[arg(long, requires = "key")]
        folder: Option<PathBuf>,
        /// The public key to trust, in place of those in `state_dir`. After a rotation give each, newest first
        #[arg(long, allow_hyphen_values = true)]
        key: Vec<PublicKey>,
        /// A checkpoint that you kept elsewhere, or its OCSF event, which the log must still reach
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Delete the oldest files of receipts, so that the rest still verify. The gateway can keep running
    Prune(prune::Options),
    /// Sign receipts with a new key from now on, and print its public half. Stop the gateway first
    Rotate {
        /// Make no key: hand this log over to the one that was rotated elsewhere and copied here
        #[arg(long)]
        adopt: bool,
    },
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    filter: Filter,
    /// How to print them [default: text, or for export json]
    #[arg(long)]
    format: Option<Format>,
    /// The same as `--format json`
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    source: Source,
}

pub fn run(config: &Path, command: &Command) -> miette::Result<()> {
    let state = || Config::load_state_dir(config, &super::environment).map(|folder| StateDir::new(&folder));
    match command {
        Command::Search { selection, limit } => read::search(config, selection, *limit),
        Command::Follow(selection) => read::follow(config, selection),
        Command::Export(selection) => read::export(config, selection),
        Command::Prune(options) => prune::run(&state()?, Config::load_retention(config, &super::environment)?, options),
        Command::Rotate { adopt: false } => rotate::run(&state()?),
        Command::Rotate { adopt: true } => rotate::adopt(&state()?),
        Command::Verify { folder, key, checkpoint } => {
            let keys = if key.is_empty() { state()?.public_keys(Key::Receipts)? } else { key.clone() };
            let folder = folder.clone().map_or_else(|| state().map(|state| state.receipts()), Ok)?;
            verify(&folder, &keys, checkpoint.as_deref())
        }
    }
}

fn verify(folder: &Path, keys: &[PublicKey], checkpoint: Option<&Path>) -> miette::Result<()> {
    let summary = warden_receipts::verify(folder, keys, checkpoint).into_diagnostic()?;
    let signers: Vec<_> = keys.iter().rev().map(PublicKey::to_string).collect();
    println!("The log is whole: {} receipts, signed by {}.", summary.receipts, signers.join(", then "));
    if summary.pruned > 0 {
        println!("The {} before them were pruned, by a statement that the key signed.", summary.pruned);
    }
    Ok(())
}

/// Another user's files would be closed to the gateway.
fn require_owner(path: &Path) -> miette::Result<()> {
    let owner = launch::owner(path)?.uid;
    ensure!(owner == rustix::process::geteuid().as_raw(), "run this as user {owner}, who must read what it writes");
    Ok(())
}
