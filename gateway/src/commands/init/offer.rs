//! Offers each client's prompt hook. The gateway works without them, so a failure here does not fail `init`.

use std::path::PathBuf;

use warden_config::import::{self, hooks::Target};

use super::{Options, shown};
use crate::commands::{confirm, hook::install::Installation};

/// `flag` is the `--config` that later commands need.
pub fn hooks(sources: &[PathBuf], layout: &import::Options, options: &Options, flag: &str) {
    let mut targets = import::hooks::targets(sources, layout);
    if !targets.is_empty() {
        println!(
            "\nA prompt hook tells Warden what you asked for, so that it holds fewer of the calls that you wanted."
        );
    }
    targets.retain(|&target| {
        !install(target, layout, options).inspect_err(|error| eprintln!("{error:?}")).is_ok_and(|done| done)
    });
    if !targets.is_empty() {
        println!("To install it later, run:\n");
    }
    for Target { client, is_user_wide } in targets {
        println!("  warden hook {} --install{}{flag}", client.word(), if is_user_wide { " --user" } else { "" });
    }
}

fn install(target: Target, layout: &import::Options, options: &Options) -> miette::Result<bool> {
    if options.yes && !options.hooks {
        return Ok(false);
    }
    let installation = Installation::prepare(target, &layout.config_file, None, None)?;
    let ask = || confirm(&format!("Add it to {}?", shown(&installation.file)), "--hooks").unwrap_or(false);
    if options.hooks || installation.text.is_none() || ask() {
        return installation.carry_out().map(|()| true);
    }
    Ok(false)
}
