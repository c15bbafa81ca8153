//! The command line.

#[macro_use]
mod output;

mod admin;
mod agents;
mod api;
mod attest;
mod console;
mod demo;
mod doctor;
mod executor;
mod exit;
mod export;
mod holds;
mod hook;
mod init;
mod launched;
mod learn;
mod memory;
mod model;
mod pin;
mod plan;
mod policy;
mod receipts;
mod registry;
mod reviewer;
mod run;
mod serve;
mod stdio;
mod store;
mod tasks;
mod watchtower;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use miette::{IntoDiagnostic, MietteHandlerOpts};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};
use warden_config::Config;

use crate::catalog::Rulebook;

const FIRST_STEPS: &str = "New here? Try `warden demo`. Then, in a project, run `warden init` and `warden serve`.";

/// An MCP security gateway: it judges every tool call, signs each decision, and confines tool processes.
#[derive(Parser)]
#[command(name = "warden", version, after_help = format!("{FIRST_STEPS}\n\n{}", exit::HELP))]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The configuration file [default: the one that `init` kept outside this project, or else warden.yaml]
    #[arg(long, global = true, value_name = "FILE", display_order = 900)]
    config: Option<PathBuf>,
    /// Also log what tool processes print
    #[arg(long, short, global = true, display_order = 901)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show the gateway at work, with no set-up
    Demo,
    /// Write a config from your MCP client's, and pin its servers
    Init(init::Options),
    /// Install each server, list its tools, and sign what you accept
    Pin(pin::Options),
    /// Download the embedding model and its runtime, and print their folder
    Model,
    /// Print what the Helm chart needs of a pinned config
    #[command(subcommand)]
    Export(export::Command),
    /// Watch what happens, and propose config for it
    #[command(subcommand)]
    Learn(learn::Command),
    /// Check, test and tune policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Run the gateway
    Serve,
    /// Run an agent in a task of its own, with an objective
    Run(run::Options),
    /// Prove an identity card's key, alone or with a peer, and print a task's token
    Attest(attest::Options),
    /// Trace a task in the receipts, and verify its delegation chain
    #[command(subcommand)]
    Tasks(tasks::Command),
    /// Check a plan, or see how a task followed one
    #[command(subcommand)]
    Plan(plan::Command),
    /// Report a prompt or judge a built-in tool from a client's hook, or install those hooks
    Hook(hook::Options),
    /// Prove each kernel layer by a real denial, and check each server's sandbox
    Doctor(doctor::Options),
    /// See and answer the calls that wait for a person
    Holds(holds::Options),
    /// Run an authority that vouches for manifests and identity cards
    Registry(registry::Options),
    /// Answer holds and watch the gateway, in a page on this machine
    Console(console::Options),
    /// Make a reviewer's key
    #[command(subcommand)]
    Reviewer(reviewer::Command),
    /// See and reset trust scores, and resume suspended callers
    Agents(agents::Options),
    /// See and clear anomalies, and report events from outside
    Watchtower(watchtower::Options),
    /// See where stored notes and lines came from, and quarantine a source
    Memory(memory::Options),
    /// Search, export and verify the signed log of decisions
    #[command(subcommand)]
    Receipts(receipts::Command),
    /// Accept that state is lost, so that a gateway starts again
    #[command(subcommand)]
    Store(store::Command),
    /// Run the executor as a sidecar, at `executor.socket`
    Executor(executor::Options),
    /// Connect a client that can only spawn a command to a running gateway
    Stdio(stdio::Options),
    /// Print the config's JSON Schema
    Schema,
    /// Print a script that completes these commands in your shell
    #[command(after_help = "For bash, add this to ~/.bashrc:\n  eval \"$(warden completions bash)\"")]
    Completions {
        /// The shell to write it for
        shell: Shell,
    },
    #[command(hide = true)]
    DemoServer,
}

impl Arguments {
    pub fn run(self) -> ExitCode {
        let Err(error) = self.dispatch().and_then(|()| output::finish()) else { return ExitCode::SUCCESS };
        eprintln!("{error:?}");
        exit::code(&error)
    }

    fn dispatch(self) -> miette::Result<()> {
        // Wrapped lines would break the paths and commands that people copy from errors.
        miette::set_hook(Box::new(|_| Box::new(MietteHandlerOpts::new().wrap_lines(false).build())))?;
        crate::telemetry::init_logging(self.verbose);
        warden_config::vault::read_with(crate::vault::fetch);
        let config = || self.config.clone().map_or_else(init::default_config, Ok);
        match self.command {
            Command::Demo => demo::run(),
            Command::Init(options) => init::run(self.config.as_deref(), &options),
            Command::Pin(options) => pin::run(&config()?, &options),
            Command::Model => model::run(),
            Command::Export(command) => export::run(&config()?, &command),
            Command::Learn(command) => learn::run(&config()?, &command),
            Command::Policy(command) => policy::run(&config()?, &command),
            Command::Serve => serve::run(&config()?),
            Command::Run(options) => run::run(config, &options),
            Command::Attest(options) => attest::run(&options),
            Command::Tasks(command) => tasks::run(&config()?, &command),
            Command::Plan(command) => plan::run(config, &command),
            Command::Hook(options) => hook::run(config, &options),
            Command::Doctor(options) => {
                let file = config()?;
                doctor::run((self.config.is_some() || file.exists()).then_some(&file), &options)
            }
            Command::Holds(options) => holds::run(&config()?, &options),
            Command::Registry(options) => registry::run(&options),
            Command::Console(options) => console::run(&config()?, &options),
            Command::Reviewer(command) => reviewer::run(&command),
            Command::Agents(options) => agents::run(&config()?, &options),
            Command::Watchtower(options) => watchtower::run(config, &options),
            Command::Memory(options) => memory::run(&config()?, &options),
            Command::Receipts(command) => receipts::run(&config()?, &command),
            Command::Store(command) => store::run(&config()?, &command),
            Command::Executor(options) => executor::run(&config()?, &options),
            Command::Stdio(options) => stdio::run(&options),
            Command::Schema => {
                print!("{}", warden_config::json_schema());
                Ok(())
            }
            Command::Completions { shell } => {
                // Straight to standard output, it would panic if that were closed.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "warden", &mut script);
                print!("{}", String::from_utf8_lossy(&script));
                Ok(())
            }
            Command::DemoServer => demo::server::run(),
        }
    }
}

pub fn load_config(file: &Path) -> miette::Result<Config> {
    Ok(Config::load(file, &environment)?)
}

fn rulebook(config: Config) -> miette::Result<Rulebook> {
    Rulebook::load(config).map_err(exit::invalid)
}

fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// With one core, a second thread would only add hand-overs.
fn runtime() -> miette::Result<Runtime> {
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder = if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    // Looking for new events less often lets more calls that are ready share a write.
    builder.event_interval(200).enable_all().build().into_diagnostic()
}

async fn next_connection(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        // Out of descriptors, most likely, and an instant retry would spin.
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// Waits for Ctrl-C, `SIGTERM` or the terminal's closing.
async fn stop_requested() -> miette::Result<()> {
    let catch = |kind| signal(kind).into_diagnostic();
    let (mut interrupt, mut terminate, mut hangup) =
        (catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?, catch(SignalKind::hangup())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
    }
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
