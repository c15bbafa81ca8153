//! `warden policy`.

mod access;
mod calibrate;
mod cases;
mod explain;
mod replay;

use std::path::{Path, PathBuf};

use clap::Subcommand;
use miette::IntoDiagnostic;
use warden_model::Verdict;
use warden_policy::{Amendment, Ruling};

use super::{output::Style, receipts::source::Source};
use crate::{catalog::Rulebook, terminal::printable};

#[derive(Subcommand)]
pub enum Command {
    /// Check the policies and limits against the pinned tools
    Check(Files),
    /// Run a file of cases against the policies, and fail if any gets another verdict
    Test {
        /// The cases, in YAML or JSON
        cases: PathBuf,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        files: Files,
    },
    /// Say what was decided about one call and why, or why an agent cannot call a tool
    Explain {
        /// The receipt's id, as a refusal gives it
        #[arg(required_unless_present = "tool", conflicts_with = "tool")]
        receipt: Option<String>,
        #[command(flatten)]
        question: access::Question,
        #[command(flatten)]
        source: Source,
    },
    /// Show what the policies would change in the calls that the receipts record
    Replay {
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        source: Source,
    },
    /// Propose drift thresholds from the receipts
    Calibrate(Source),
}

#[derive(clap::Args)]
pub struct Files {
    /// A policy file to use in place of the config's `policies`. Repeat it for several
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
}

pub fn run(config: &Path, command: &Command) -> miette::Result<()> {
    match command {
        Command::Check(files) => files.load(config).map(|rulebook| report(&rulebook)),
        Command::Test { cases, files, style } => cases::run(&files.load(config)?, cases, *style),
        Command::Explain { receipt: Some(receipt), source, .. } => explain::run(config, source, receipt),
        Command::Explain { receipt: None, question, source } => access::run(config, source, question),
        Command::Replay { files, source, style } => replay::run(config, source, &files.load(config)?, *style),
        Command::Calibrate(source) => calibrate::run(config, source),
    }
}

impl Files {
    fn load(&self, config: &Path) -> miette::Result<Rulebook> {
        let mut config = super::load_config(config)?;
        if !self.policy.is_empty() {
            config.policies =
                self.policy.iter().map(std::path::absolute).collect::<Result<_, _>>().into_diagnostic()?;
        }
        super::rulebook(config)
    }
}

fn report(rulebook: &Rulebook) {
    rulebook.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
    let (files, limits) = (rulebook.config.policies.len(), rulebook.config.limits.len());
    println!("The policies fit the pins. Files: {files}. Limits: {limits}. Actions: {}.", rulebook.tiers.len());
}

/// What the policies alone make of a call, and the rule that says so.
fn verdict_of<'a>(amendment: Option<&'a Amendment>, ruling: &'a Ruling) -> (Verdict, Option<&'a str>) {
    let changed = amendment.and_then(|amendment| amendment.conditions.first()).map(|first| first.rule.as_str());
    match (ruling.strictest(), changed) {
        (Some((verdict, rule, _)), _) if !verdict.forwards() || changed.is_none() => (verdict, Some(rule)),
        (_, Some(rule)) => (Verdict::Modify, Some(rule)),
        (_, None) => (Verdict::Allow, None),
    }
}

fn spell(verdict: Verdict, rule: Option<&str>) -> String {
    rule.map_or_else(|| verdict.as_str().to_owned(), |rule| format!("{} by {}", verdict.as_str(), printable(rule)))
}
