//! `warden learn sandbox`: watches a server at work, and proposes the sandbox that this work needs.

mod diary;
mod folders;
mod hosts;
mod proposal;
mod script;
mod session;
mod yaml;

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::Args;
use miette::{IntoDiagnostic, WrapErr, bail, ensure, miette};
use parking_lot::Mutex;
use warden_config::{Config, Process, Transport};
use warden_enforcer::{Launch, Observer, Perimeter};
use warden_model::{Allowlist, Network, Sandbox, Secret};

use self::{diary::Diary, folders::Folders, proposal::Proposal, script::Script, session::Session};
use crate::{
    commands::{self, pin},
    launch,
    registry::Pins,
    state_dir::StateDir,
    terminal::printable,
};

#[derive(Args)]
pub struct Options {
    /// Its name in `mcpServers`
    server: String,
    /// Make these calls, one on each line, as {"name": ..., "arguments": {...}} [default: serve the MCP client that
    /// started this command]
    #[arg(long, value_name = "FILE")]
    calls: Option<PathBuf>,
    /// Write the proposal to this new file [default: standard output, or standard error when serving a client]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Run the server loosely without asking
    #[arg(long, short)]
    yes: bool,
}

pub fn run(config_file: &Path, options: &Options) -> miette::Result<()> {
    let (mut config, name) = (commands::load_config(config_file)?, &options.server);
    let _loan = crate::vault::Loan::fill(&mut config, std::slice::from_ref(name))?;
    let process = match config.servers.get(name).map(|server| &server.transport) {
        Some(Transport::Process(process)) => process,
        Some(Transport::Remote(_)) => bail!("`{name}` is a remote server, and only a command has a sandbox"),
        Some(Transport::Agent(_)) | None => bail!("`mcpServers` has no `{}`", printable(name)),
    };
    let script = options.calls.as_deref().map(Script::read).transpose().map_err(commands::exit::invalid)?;
    ask(&config, options)?;
    let launch = loose_launch(&config, name, process)?;
    let mut protected = launch::protected(&config)?;
    let folders = Folders::new(&launch, Perimeter::around(&protected).into_diagnostic()?);
    let mut output = options.output()?;
    // The operator will paste it into the config.
    protected.read_only.extend(options.output.clone());

    let diary = Arc::new(Mutex::new(Diary::new(process.base.clone())));
    let observed = diary.clone();
    let observer: Observer = Arc::new(move |touch| observed.lock().touch(touch));
    // An empty file would be in the way of the next try.
    let discard = |_: &_| drop(options.output.as_ref().map(fs::remove_file));
    let mut child = warden_enforcer::observe(&launch, &protected, &observer).inspect_err(discard).into_diagnostic()?;
    let runtime = commands::runtime()?;
    let worked = runtime.block_on(async {
        let session = Session::new(&mut child, diary.clone(), config.max_message_size).into_diagnostic()?;
        let work = async {
            match script {
                Some(script) => script.play(session, config.servers[name].timeout).await,
                None => session.relay().await,
            }
        };
        tokio::select! {
            worked = work => worked,
            stopped = commands::stop_requested() => stopped,
        }
    });
    // A read of standard input cannot be interrupted.
    runtime.shutdown_background();
    let limit = child.violations().pop();
    drop(child);

    let proposal = Proposal::of(&diary.lock(), &folders);
    output.write_all(yaml::render(name, &proposal, launch::folder(&config)).as_bytes()).into_diagnostic()?;
    if let Some(limit) = limit {
        bail!(help = "raise `sandbox.limits`, and learn again", "`{name}` reached its limit on {}", limit.target);
    }
    worked.wrap_err("the proposal covers only the work that was done")
}

fn ask(config: &Config, options: &Options) -> miette::Result<()> {
    let (name, serves_client) = (&options.server, options.calls.is_none());
    ensure!(
        !serves_client || !io::stdin().is_terminal(),
        help = "pass `--calls FILE`, or have your MCP client start this command with `--yes --output FILE`",
        "nothing would call `{name}`"
    );
    eprintln!(
        "To learn what `{name}` needs, Warden runs it with almost no sandbox. It can read, change and run every file \
         that the owner of {} can, and reach any host. It cannot read Warden's secrets or change its config, \
         but its calls get no policy and no receipts. Do this only with a server that you trust, or on a machine that \
         you can throw away.",
        config.file.display()
    );
    if !options.yes {
        ensure!(!serves_client, help = "add `--yes` to the command in your client", "a client cannot be asked this");
        ensure!(commands::confirm(&format!("Run `{name}` like this?"), "--yes")?, "`{name}` was not run");
    }
    Ok(())
}

/// Its own installation is all that it has been given, so whatever else it touches is observed.
fn loose_launch(config: &Config, name: &str, process: &Process) -> miette::Result<Launch> {
    StateDir::new(&config.state_dir).create(config)?;
    let pinned = Pins::latest(config)?.previous(name);
    let installation = pin::install(config, name, process, pinned.as_ref().and_then(|pin| pin.installation.as_ref()))?;
    let limits = match &process.sandbox {
        Sandbox::Confined(allowlist) => allowlist.limits,
        Sandbox::None => Default::default(),
    };
    let sandbox = Sandbox::Confined(Allowlist { network: Network::Any, limits, ..Allowlist::default() });
    let mut process = Process { sandbox, ..process.clone() };
    // Python does without its cache, which would otherwise ask for writing beside every module.
    process.env.entry("PYTHONDONTWRITEBYTECODE".into()).or_insert_with(|| Secret::new("1"));
    launch::checked(config, &process, &installation)
}

impl Options {
    fn output(&self) -> miette::Result<Box<dyn Write>> {
        Ok(match (&self.output, &self.calls) {
            (Some(file), _) => Box::new(File::create_new(file).map_err(|error| {
                miette!(
                    help = "give `--output` a file that does not exist yet",
                    "cannot create {}: {error}",
                    file.display()
                )
            })?),
            (None, Some(_)) => Box::new(io::stdout()),
            (None, None) => Box::new(io::stderr()),
        })
    }
}
