//! `warden reviewer`, and how any command gets a reviewer's key into memory.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    os::fd::AsFd,
};

use clap::{Args, Subcommand};
use miette::{IntoDiagnostic, bail, ensure, miette};
use warden_registry::{Passphrase, Reviewer, ReviewerKey};
use zeroize::Zeroizing;

use super::admin::Admin;
use crate::{random, terminal::printable};

const LONGEST_PASSPHRASE: usize = 1024;

#[derive(Subcommand)]
pub enum Command {
    /// Derive a reviewer's key from a passphrase, and print its public half for `reviewers` in the config
    Keygen {
        /// The name to put under `reviewers`
        name: String,
        /// Read the passphrase from the first line of standard input, in place of asking
        #[arg(long)]
        passphrase_stdin: bool,
    },
}

#[derive(Args)]
pub struct SignIn {
    /// Your name under `reviewers` [default: the only one]
    #[arg(long, value_name = "NAME")]
    reviewer: Option<String>,
    /// Read the passphrase from the first line of standard input, in place of asking
    #[arg(long)]
    passphrase_stdin: bool,
}

pub fn run(Command::Keygen { name, passphrase_stdin }: &Command) -> miette::Result<()> {
    println!("{}", generate(name, *passphrase_stdin)?);
    eprintln!(
        "Put that key in the config, as `reviewers: {{{}: KEY}}`. The passphrase is stored nowhere.",
        printable(name)
    );
    Ok(())
}

pub fn generate(name: &str, from_stdin: bool) -> miette::Result<ReviewerKey> {
    ensure!(warden_config::is_plain_name(name), "a reviewer's name has only letters, digits and `-_.@`");
    let typed = read(from_stdin, &format!("A passphrase for {name}, of five or more unrelated words: "))?;
    let key = ReviewerKey::generate(name, &Passphrase::new(&typed), random::bytes()).into_diagnostic()?;
    ensure!(from_stdin || read(false, "Once more: ")? == typed, "the two passphrases differ");
    Ok(key)
}

impl SignIn {
    pub fn is_asked_for(&self) -> bool {
        self.reviewer.is_some() || self.passphrase_stdin
    }

    pub async fn unlock(&self, admin: &Admin) -> miette::Result<Reviewer> {
        let reviewers: BTreeMap<String, String> = admin.get("/v1/reviewers").await?;
        let names = printable(&reviewers.keys().cloned().collect::<Vec<_>>().join(", "));
        let found = match &self.reviewer {
            _ if reviewers.is_empty() => bail!(help = "run `warden reviewer keygen`", "the gateway has no `reviewers`"),
            Some(name) => reviewers.get_key_value(name),
            None => reviewers.first_key_value().filter(|_| reviewers.len() == 1),
        };
        let found = found.filter(|(name, _)| warden_config::is_plain_name(name));
        let (name, key) = found.ok_or_else(|| miette!("give `--reviewer` one of the gateway's reviewers: {names}"))?;
        let key: ReviewerKey = key.parse().into_diagnostic()?;
        let typed = read(self.passphrase_stdin, &format!("To sign as {name}, type the passphrase: "))?;
        key.unlock(name, &Passphrase::new(&typed)).into_diagnostic()
    }
}

fn read(from_stdin: bool, prompt: &str) -> miette::Result<Zeroizing<String>> {
    // An agent may run as the same user.
    warden_enforcer::hide_memory().into_diagnostic()?;
    if !from_stdin {
        return rpassword::prompt_password(prompt).map(Zeroizing::new).map_err(|error| {
            miette!(help = "run it in a terminal, or pass --passphrase-stdin", "cannot ask for the passphrase: {error}")
        });
    }
    // Around the standard library's buffer, which nothing would wipe.
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned().into_diagnostic()?);
    let (mut line, mut length) = (Zeroizing::new([0_u8; LONGEST_PASSPHRASE + 1]), 0_usize);
    while input.read(&mut line[length..=length]).into_diagnostic()? == 1 && line[length] != b'\n' {
        length += 1;
        ensure!(length <= LONGEST_PASSPHRASE, "a passphrase has {LONGEST_PASSPHRASE} bytes at most");
    }
    let text = str::from_utf8(&line[..length]).map_err(|_| miette!("the passphrase is not UTF-8"))?;
    Ok(Zeroizing::new(text.trim_start_matches('\u{feff}').trim_end_matches('\r').to_owned()))
}
