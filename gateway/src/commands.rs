//! The command line.

mod executor;
mod pin;
mod receipts;
mod serve;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use clap::{Parser, Subcommand};
use miette::{IntoDiagnostic, MietteHandlerOpts};
use tokio::runtime::{Builder, Runtime};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};
use warden_config::Config;

/// An MCP security gateway: it judges every tool call, signs each decision, and confines tool processes.
#[derive(Parser)]
#[command(name = "warden", version)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The configuration file
    #[arg(long, global = true, value_name = "FILE", default_value = "warden.yaml")]
    config: PathBuf,
    /// Also log what tool processes print
    #[arg(long, short, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Install each server, list its tools, and sign what you accept
    Pin(pin::Options),
    /// Run the gateway
    Serve,
    /// Work with the log of decisions
    #[command(subcommand)]
    Receipts(receipts::Command),
    /// Run the executor as a sidecar, at `executor.socket`
    Executor(executor::Options),
}

impl Arguments {
    pub fn run(self) -> miette::Result<()> {
        // Wrapped lines would break the paths and commands that people copy from errors.
        miette::set_hook(Box::new(|_| Box::new(MietteHandlerOpts::new().wrap_lines(false).build())))?;
        let level = Targets::new()
            .with_default(LevelFilter::WARN)
            .with_target("warden", if self.verbose { LevelFilter::DEBUG } else { LevelFilter::INFO });
        tracing_subscriber::registry()
            .with(tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false))
            .with(level)
            .init();
        match self.command {
            Command::Pin(options) => pin::run(&self.config, &options),
            Command::Serve => serve::run(&self.config),
            Command::Receipts(command) => receipts::run(&self.config, &command),
            Command::Executor(options) => executor::run(&self.config, &options),
        }
    }
}

pub fn load_config(file: &Path) -> miette::Result<Config> {
    Ok(Config::load(file, &environment)?)
}

fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// With one core, a second thread would only add hand-overs.
fn runtime() -> miette::Result<Runtime> {
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder = if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.enable_all().build().into_diagnostic()
}

/// Asks a question that only a yes answers. With nobody there to ask, `flag` is the way.
fn confirm(question: &str, flag: &str) -> miette::Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer).into_diagnostic()? == 0 && !io::stdin().is_terminal() {
        eprintln!();
        miette::bail!(help = format!("run it in a terminal, or pass {flag}"), "nobody is there to answer");
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
