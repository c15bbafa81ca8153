//! `init`'s offer to enrol a reviewer, without whom a held call can only be refused.

use std::{
    fs::OpenOptions,
    io::{self, IsTerminal, Write},
    path::Path,
};

use miette::IntoDiagnostic;

use super::{Options, shown};
use crate::commands::{confirm, environment, reviewer};

pub fn offer(config_file: &Path, options: &Options, flag: &str) {
    println!("\nWarden holds a risky call until a person approves it. With no reviewer, it refuses the call.");
    let asks = !options.yes && io::stdin().is_terminal();
    let name = environment("USER").filter(|name| warden_config::is_plain_name(name)).unwrap_or("me".into());
    while asks && confirm("Choose a passphrase now, to be that reviewer?", "--yes").unwrap_or(false) {
        match enrol(config_file, &name) {
            Ok(()) => return println!("You are the reviewer `{name}`. To see what waits: warden holds{flag} list"),
            Err(error) => eprintln!("{error:?}"),
        }
    }
    println!(
        "To add one, run `warden reviewer keygen NAME`, and put the key under `reviewers` in {}.",
        shown(config_file)
    );
}

fn enrol(config_file: &Path, name: &str) -> miette::Result<()> {
    let key = reviewer::generate(name, false)?;
    let mut file = OpenOptions::new().append(true).open(config_file).into_diagnostic()?;
    writeln!(file, "\nreviewers:  # they answer held calls, with `warden holds`\n  \"{name}\": {key}").into_diagnostic()
}
