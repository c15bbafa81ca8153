//! `warden registry`: a small authority, in files that fit in Git.

mod cards;
mod list;
mod serve;
mod verify;

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, Subcommand};
use miette::IntoDiagnostic;
use warden_registry::{PublicKey, VerifiedRoster};

use super::output::Style;
use crate::{
    registry::{Folder, keyring},
    terminal::printable,
};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    /// The registry's files
    #[arg(long, global = true, value_name = "FOLDER", default_value = "registry")]
    folder: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Start a registry, and print its public key
    Init,
    /// Make a member's or an agent's key in this user's keyring, and print its public half
    Keygen,
    /// Let someone sign, or change what they may sign
    #[command(subcommand)]
    Enrol(list::Enrolment),
    /// Write an agent's identity card, and sign it with the keys that are here
    Card(Box<cards::Options>),
    /// Add your signature to a card
    Sign {
        /// The card's file
        card: PathBuf,
        /// Sign without asking
        #[arg(long, short)]
        yes: bool,
    },
    /// Withdraw a manifest, a card or a member's key, for good
    #[command(subcommand)]
    Revoke(list::Revocation),
    /// Sign the list again, so that gateways do not find it too old
    Renew,
    /// Hand the registry over to a new key. Gateways follow by themselves
    Rotate,
    /// Show the list, and check each manifest and card against it
    Verify {
        /// The key that gateways trust [default: whichever the list names]
        #[arg(long, allow_hyphen_values = true)]
        key: Option<PublicKey>,
        /// Check the cards in this folder of receipts, in place of the registry's own files
        #[arg(long, value_name = "FOLDER", conflicts_with = "json")]
        receipts: Option<PathBuf>,
        #[command(flatten)]
        style: Style,
    },
    /// Publish the files to gateways. It needs no key
    Serve {
        /// Where gateways fetch them from
        #[arg(long, default_value = "127.0.0.1:8422", value_name = "ADDRESS")]
        listen: SocketAddr,
    },
}

pub fn run(options: &Options) -> miette::Result<()> {
    let folder = &Folder::new(&std::path::absolute(&options.folder).into_diagnostic()?);
    match &options.command {
        Command::Init => list::init(folder),
        Command::Keygen => new_key().map(|key| println!("{key}")),
        Command::Enrol(enrolment) => list::enrol(folder, enrolment),
        Command::Card(options) => cards::issue(folder, options),
        Command::Sign { card, yes } => cards::sign(card, *yes),
        Command::Revoke(revocation) => list::revoke(folder, revocation),
        Command::Renew => list::renew(folder),
        Command::Rotate => list::rotate(folder),
        Command::Verify { key, receipts: None, style } => {
            verify::files(folder, &read_list(folder, key.as_ref())?, *style)
        }
        Command::Verify { key, receipts: Some(log), .. } => verify::receipts(log, &read_list(folder, key.as_ref())?),
        Command::Serve { listen } => serve::run(folder, *listen),
    }
}

fn new_key() -> miette::Result<PublicKey> {
    let key = keyring::generate()?.public();
    eprintln!("A new private key is in {}.", keyring::file(&key)?.display());
    Ok(key)
}

fn read_list(folder: &Folder, trusted: Option<&PublicKey>) -> miette::Result<VerifiedRoster> {
    VerifiedRoster::verify(&folder.list()?, trusted).map_err(|error| {
        miette::miette!("cannot trust {}: {}", folder.list_file().display(), printable(&error.to_string()))
    })
}

fn name(text: &str) -> Result<String, &'static str> {
    Folder::is_name(text).then(|| text.to_owned()).ok_or("use up to 64 letters, digits and `-_.@`, with no dot first")
}
