//! `warden tasks`: delegation chains, with no gateway running.

mod history;
mod rotate;

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use clap::Subcommand;
use jiff::Timestamp;
use miette::{IntoDiagnostic, WrapErr};
use warden_config::Config;
use warden_model::{Pattern, Scope};
use warden_registry::{PublicKey, delegation::Chain};

use self::history::Entry;
pub use self::history::History;
use super::{
    output::{self, Style},
    receipts::source::Source,
};
use crate::{
    state_dir::{Key, StateDir},
    terminal::printable,
};

const LARGEST_CHAIN: u64 = 4 << 20;

#[derive(Subcommand)]
pub enum Command {
    /// Show from the receipts who delegated a task, what it called, and how it ended
    Show {
        /// The task's id, as a receipt's `task` gives it
        id: String,
        /// Print only its signed chain, for `verify`
        #[arg(long, conflicts_with = "json")]
        chain: bool,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        source: Source,
    },
    /// Check, offline, that a chain is signed, only narrows, and has not expired
    Verify {
        /// The chain, or - for standard input
        file: PathBuf,
        /// A public key to trust, in place of those in keys/tasks.pub in `state_dir`. May be repeated
        #[arg(long, allow_hyphen_values = true)]
        key: Vec<PublicKey>,
        /// Check it as of this time, such as a receipt's [default: now]
        #[arg(long, value_name = "TIME")]
        at: Option<Timestamp>,
    },
    /// Make a new key for signing chains, and print its public half
    Rotate,
}

pub fn run(config: &Path, command: &Command) -> miette::Result<()> {
    let state = || Config::load_state_dir(config, &super::environment).map(|folder| StateDir::new(&folder));
    match command {
        Command::Rotate => rotate::run(&state()?)?,
        Command::Show { id, chain: true, source, .. } => output::json(&History::read(config, source, id)?.chain)?,
        Command::Show { id, chain: false, style, source } => {
            style.show(&History::read(config, source, id)?, print_history)?
        }
        Command::Verify { file, key, at } => {
            let keys = if key.is_empty() { state()?.public_keys(Key::Tasks)? } else { key.clone() };
            let chain = read(file).wrap_err_with(|| format!("cannot read a chain from {}", file.display()))?;
            let verified = chain.verify(&keys, at.unwrap_or_else(Timestamp::now)).into_diagnostic()?;
            print_chain(&chain);
            let until = verified.bounds().expires.map(|expires| format!(" until {expires:.0}")).unwrap_or_default();
            println!("The chain holds{until}, unless one of its tasks has been closed.");
        }
    }
    Ok(())
}

pub fn spell(tools: &Scope) -> String {
    let patterns: Vec<_> = tools.0.iter().map(Pattern::as_str).collect();
    if patterns.is_empty() { "no tools".into() } else { patterns.join(", ") }
}

fn read(file: &Path) -> miette::Result<Chain> {
    let text = match file == "-" {
        true => io::read_to_string(io::stdin().take(LARGEST_CHAIN)),
        false => warden_config::read_text_within(file, LARGEST_CHAIN),
    };
    serde_json::from_str(&text.into_diagnostic()?).map_err(|error| miette::miette!("{}", printable(&error.to_string())))
}

fn print_history(history: &History) {
    print_chain(&history.chain);
    println!();
    for Entry { time, receipt, event, action } in &history.events {
        let line = format!("{time:.19}Z  {receipt}  {event} {}", action.as_deref().unwrap_or_default());
        println!("{}", printable(line.trim_end()));
    }
}

fn print_chain(chain: &Chain) {
    for (depth, link) in chain.0.iter().map(|signed| &signed.statement).enumerate() {
        let user = link.user.as_ref().map(|user| format!(" for {user}")).unwrap_or_default();
        let tools = link.tools.as_ref().map_or_else(|| "all of its agent's tools".into(), spell);
        let until = link.expires.map(|expires| format!(", until {expires:.0}")).unwrap_or_default();
        let line = format!("{} ({}{user}): {tools}{until}", link.task, link.agent);
        println!("{}{}", "  ".repeat(depth), printable(&line));
    }
}
