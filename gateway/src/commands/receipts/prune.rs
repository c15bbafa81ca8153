//! `warden receipts prune`.

use std::time::Duration;

use miette::miette;
use warden_config::Retention;
use warden_receipts::{Kept, Pruned};

use crate::{receipts::retention, state_dir::StateDir};

#[derive(clap::Args)]
pub struct Options {
    /// Such as 90d [default: `receipt_retention`]
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Only say what would go
    #[arg(long)]
    dry_run: bool,
}

pub fn run(state: &StateDir, retention: Retention, options: &Options) -> miette::Result<()> {
    let help = "pass an age, as in `--older-than 90d`, or set `receipt_retention`";
    let age = options.older_than.or(retention.age).ok_or_else(|| miette!(help = help, "what should be pruned?"))?;
    super::require_owner(&state.receipts())?;
    let Pruned { files, bytes, through, kept } = retention::prune(state, retention, age, options.dry_run)?;
    let (verb, megabytes) = (if options.dry_run { "Would prune" } else { "Pruned" }, bytes as f64 / 1e6);
    match files {
        0 => println!("There is nothing to prune."),
        1 => println!("{verb} the receipts up to number {through}: 1 file, {megabytes:.1} MB."),
        _ => println!("{verb} the receipts up to number {through}: {files} files, {megabytes:.1} MB."),
    }
    let reason = match kept {
        Kept::Latest => "the latest receipt",
        Kept::Recent if age < retention.least_age => "receipts younger than `hold_ttl`",
        Kept::Recent => "receipts that are not that old",
        Kept::Unsent => "receipts that the `siem` has not been sent",
    };
    println!("The oldest file that stays holds {reason}.");
    Ok(())
}
