//! `warden learn`: proposes config from what is seen to happen.

mod policy;
mod sandbox;

use std::path::Path;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Run a server loosely, watch what it touches, and propose its sandbox
    Sandbox(sandbox::Options),
    /// Draft a policy that permits only what the receipts show agents doing
    Policy(super::receipts::source::Source),
}

pub fn run(config_file: &Path, command: &Command) -> miette::Result<()> {
    match command {
        Command::Sandbox(options) => sandbox::run(config_file, options),
        Command::Policy(source) => policy::run(config_file, source),
    }
}
