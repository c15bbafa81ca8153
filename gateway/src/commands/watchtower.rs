//! `warden watchtower`.

mod audit_event;
mod kubernetes;
mod tail;

use std::{
    fs::OpenOptions,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use clap::{Args, Subcommand};
use miette::{IntoDiagnostic, WrapErr};
use serde_json::json;
use warden_registry::SigningKey;

use super::{
    admin::{self, Admin},
    output::Style,
};
use crate::{random, terminal::printable, watchtower::Flagged};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    style: Style,
}

#[derive(Subcommand)]
enum Command {
    /// List the tasks and agents that an anomaly stands against. This is the default
    List {
        #[command(flatten)]
        admin: admin::Options,
        #[command(flatten)]
        style: Style,
    },
    /// Clear the anomalies of a task's family, or those that stand against a whole agent
    Clear {
        /// The task's id
        #[arg(required_unless_present = "agent", conflicts_with = "agent")]
        task: Option<String>,
        /// The agent's name
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        #[command(flatten)]
        admin: admin::Options,
    },
    /// Make a producer's private key, and print its public half for `watchtower.producers` in the config
    Keygen {
        /// Where to write the private key. It must not exist
        file: PathBuf,
    },
    /// Follow a Kubernetes audit log, and report what agents' accounts do
    Kubernetes(Box<kubernetes::Options>),
}

pub fn run(config: impl FnOnce() -> miette::Result<PathBuf>, options: &Options) -> miette::Result<()> {
    match &options.command {
        None => list(&config()?, &admin::Options::default(), options.style),
        Some(Command::List { admin, style }) => {
            list(&config()?, admin, Style { json: style.json || options.style.json })
        }
        Some(Command::Clear { task, agent, admin }) => {
            let named = task.as_ref().map_or_else(|| json!({"agent": agent}), |task| json!({"task": task}));
            let admin = Admin::connect(&config()?, admin)?;
            super::runtime()?.block_on(admin.post("/v1/clearances", &named))?;
            println!("Cleared.");
            Ok(())
        }
        Some(Command::Keygen { file }) => keygen(file),
        Some(Command::Kubernetes(options)) => kubernetes::run(options),
    }
}

fn list(config: &Path, options: &admin::Options, style: Style) -> miette::Result<()> {
    let admin = Admin::connect(config, options)?;
    let mut flagged: Vec<Flagged> = super::runtime()?.block_on(admin.get("/v1/anomalies"))?;
    flagged.sort_by_key(|it| std::cmp::Reverse(it.severity));
    style.list(&flagged, "No anomaly stands.", |Flagged { agent, task, severity, reason }| {
        let (subject, name) = match task {
            Some(task) => (format!("a task of {agent}"), task.clone()),
            None => (format!("every task of {agent}"), format!("--agent {agent}")),
        };
        println!("{:<6}  {}: {}", severity.as_str(), printable(&subject), printable(reason));
        println!("        warden watchtower clear {}", printable(&name));
    })
}

fn keygen(file: &Path) -> miette::Result<()> {
    let seed = random::seed();
    let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(file);
    let written = created.and_then(|mut file| writeln!(file, "{}", seed.expose()).and_then(|()| file.sync_all()));
    written.into_diagnostic().wrap_err_with(|| format!("cannot write {}", file.display()))?;
    println!("{}", SigningKey::from_seed(&seed).into_diagnostic()?.public());
    eprintln!("Put that key in the config, as `watchtower.producers.NAME.key`. Give the file to the producer alone.");
    Ok(())
}
