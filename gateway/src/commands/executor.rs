//! `warden executor`: the only privileged process. It reads its own configuration, and takes from the gateway
//! nothing but a server's name, grants within its ceiling, values for the leases that the configuration names, and
//! the ending of a caller's graph file.

pub mod fence;
pub mod trust;

use std::{
    collections::HashMap,
    io::{self, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
    time::SystemTime,
};

use clap::Args;
use miette::{IntoDiagnostic, WrapErr, bail, ensure, miette};
use parking_lot::Mutex;
use warden_config::{Config, MEMORY_VARIABLE, Process, Transport};
use warden_enforcer::{Launch, User};
use warden_model::Installation;

use crate::{
    graph_file, launch,
    registry::{Pin, Pins},
    reload::{Stamps, stamps, stamps_before},
};

#[derive(Args)]
pub struct Options {
    /// The user id that the gateway runs as [default: the owner of `state_dir`]
    #[arg(long, value_name = "UID")]
    gateway_uid: Option<u32>,
    /// The user and group that tools run as [default: the config's owner]
    #[arg(long, value_name = "UID:GID", value_parser = user_and_group)]
    tool_user: Option<User>,
    /// Exit with 0 if an executor is listening, which it does only once the fence stands
    #[arg(long, conflicts_with = "lift_fence")]
    ready: bool,
    /// Take down the fence that a stopped executor left standing
    #[arg(long)]
    lift_fence: bool,
    /// Serve the gateway that is on standard input, as `serve` arranges
    #[arg(long, hide = true)]
    for_parent: bool,
}

/// Versions of one server that are remembered: the one that the gateway runs, and one that it is about to.
const VERSIONS: usize = 2;

/// The gateway and the executor read the config apart, and the gateway may reject an edit. So it names the version that
/// it wants, and gets one that the executor has read for itself, or nothing.
struct Launches {
    /// As at the start. The owner and the key must not change under a privileged process.
    first: Arc<Config>,
    pins: Pins,
    /// For each server, the latest used last.
    known: Mutex<HashMap<String, Vec<Version>>>,
}

#[derive(Clone)]
struct Version {
    ticket: String,
    config: Arc<Config>,
    installation: Installation,
    pin: Arc<Pin>,
    /// The files that it was read from, as they were then.
    sources: Arc<(Vec<PathBuf>, Stamps)>,
}

pub fn run(config_file: &Path, options: &Options) -> miette::Result<()> {
    let config = Config::load_servers(config_file, &super::environment)?;
    if options.ready {
        let socket = socket(&config)?;
        return UnixStream::connect(socket)
            .map(drop)
            .map_err(|error| super::exit::unreachable(miette!("no executor is at {}: {error}", socket.display())));
    }
    if options.lift_fence {
        return fence::lift(&config);
    }
    ensure!(
        options.tool_user.is_none() || rustix::process::geteuid().is_root(),
        help = "run `sudo warden executor`",
        "only root can start tools as `--tool-user`"
    );
    let sandboxes = config.servers.values().filter_map(|server| match &server.transport {
        Transport::Process(process) => Some(&process.sandbox),
        Transport::Remote(_) | Transport::Agent(_) => None,
    });
    warden_enforcer::keep_capabilities_for(&sandboxes.collect::<Vec<_>>()).into_diagnostic()?;
    warden_enforcer::take_controllers();
    if options.for_parent {
        let find = finder(&config, options)?;
        let connection = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().into_diagnostic()?);
        println!("ready");
        return warden_enforcer::serve(connection, find).into_diagnostic();
    }
    let socket = socket(&config)?;
    let gateway_uid =
        options.gateway_uid.map_or_else(|| launch::owner(&config.state_dir).map(|owner| owner.uid), Ok)?;
    // First, so that a server that cannot start does not leave the agent unfenced.
    let fence = fence::raise(&config, gateway_uid, options.tool_user)?;
    let find = finder(&config, options)?;
    tracing::info!("the executor is listening at {} for user {gateway_uid}", socket.display());
    warden_enforcer::listen(socket, gateway_uid, fence.as_ref(), find).into_diagnostic()
}

fn user_and_group(text: &str) -> Result<User, &'static str> {
    let user =
        text.split_once(':').and_then(|(uid, gid)| Some(User { uid: uid.parse().ok()?, gid: gid.parse().ok()? }));
    user.ok_or("write two numbers, as in `10002:10002`")
}

fn socket(config: &Config) -> miette::Result<&Path> {
    config.executor_socket.as_deref().ok_or_else(|| {
        miette!(
            help = "add `executor: {socket: /run/warden/executor.sock}`",
            "the config names no socket for the executor"
        )
    })
}

fn finder(config: &Config, options: &Options) -> miette::Result<impl Fn(&str) -> Result<Launch, String> + use<>> {
    let launches = Launches::new(config.clone(), trust::pins(config, options.gateway_uid)?)?;
    let tool_user = options.tool_user;
    Ok(move |server: &str| {
        let launch = launches.find(server).map(|launch| Launch { user: tool_user.or(launch.user), ..launch });
        launch.map_err(|error| error.chain().map(ToString::to_string).collect::<Vec<_>>().join(": "))
    })
}

/// Starts an executor for this process, and waits until it has checked every sandbox.
pub fn start(config_file: &Path) -> miette::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair().into_diagnostic()?;
    let mut command = Command::new(std::env::current_exe().into_diagnostic()?);
    command
        .args(["executor", "--for-parent", "--config"])
        .arg(config_file)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped());
    // Out of the terminal's group, so that Ctrl-C lets the gateway finish its calls first.
    let mut child = command.process_group(0).spawn().into_diagnostic().wrap_err("cannot start the executor")?;
    if child.stdout.take().is_none_or(|mut ready| ready.read_exact(&mut [0; "ready\n".len()]).is_err()) {
        child.wait().into_diagnostic()?;
        bail!("the executor refused to start");
    }
    Ok((child, ours))
}

impl Launches {
    /// A grant that is unsafe or cannot be enforced refuses the start. A program that has gone fails only its own server.
    fn new(config: Config, pins: Pins) -> miette::Result<Self> {
        let launches = Self { first: Arc::new(config), pins, known: Mutex::default() };
        for name in launches.first.servers.keys() {
            let version = match launches.version(&launches.first, name, SystemTime::UNIX_EPOCH) {
                // The gateway has yet to bring its copy of the registry up to date.
                Err(_) if launches.pins.registry().is_some() => None,
                version => version?,
            };
            let Some(version) = version else { continue };
            if version.installation.program.exists() {
                version.launch(name, launch::checked)?;
            } else {
                tracing::warn!(
                    "`{name}` cannot start, as {} is gone; run `warden pin`",
                    version.installation.program.display()
                );
            }
            launches.remember(name, version);
        }
        Ok(launches)
    }

    fn find(&self, ticket: &str) -> miette::Result<Launch> {
        let (ticket, leased) = launch::split_leased(ticket);
        let (ticket, tag) = launch::split_tag(ticket);
        let name = launch::server_of(ticket);
        let known =
            self.known.lock().get(name).and_then(|all| all.iter().find(|version| version.ticket == ticket).cloned());
        let is_new = known.is_none();
        let version = match known {
            // Another publisher may since have signed the same manifest.
            Some(known) if stamps(&known.sources.0) == known.sources.1 && self.pins.registry().is_none() => known,
            known => match self.reread(name) {
                Ok(Some(current)) if current.ticket == ticket => current,
                Ok(_) => {
                    known.ok_or_else(|| miette!("the executor's config and pin for `{name}` are not the gateway's"))?
                }
                Err(error) => known.ok_or(error)?,
            },
        };
        version.pin.check_start(&version.config)?;
        // Every start judges its sandbox. A new version is judged first, so that a bad one displaces none that works.
        let mut launch = version.launch(name, if is_new { launch::checked } else { launch::assemble })?;
        let transport = version.config.servers.get(name).map(|server| &server.transport);
        if let Some(tag) = tag {
            let configured = transport.and_then(Transport::graph_file);
            let configured = configured.ok_or_else(|| miette!("`{name}` has no graph file for each caller"))?;
            launch.env.insert(MEMORY_VARIABLE.to_owned(), graph_file::beside(configured, tag)?);
        }
        if let Some(Transport::Process(process)) = transport
            && !leased.is_empty()
        {
            launch
                .env
                .extend(process.leased.fill(&leased).ok_or_else(|| miette!("these are not the leases of `{name}`"))?);
        }
        warden_installer::verify(&version.installation).into_diagnostic()?;
        self.remember(name, version);
        Ok(launch)
    }

    fn reread(&self, name: &str) -> miette::Result<Option<Version>> {
        let read_at = SystemTime::now();
        let config = Config::load_servers(&self.first.file, &super::environment)?;
        ensure!(
            config.owner.0 == self.first.owner.0,
            "the config has a new owner, and tools run as its owner; restart the executor"
        );
        self.version(&Arc::new(config), name, read_at)
    }

    fn version(&self, config: &Arc<Config>, name: &str, read_at: SystemTime) -> miette::Result<Option<Version>> {
        let Some(Transport::Process(process)) = config.servers.get(name).map(|server| &server.transport) else {
            return Ok(None);
        };
        self.pins.registry().map_or(Ok(()), |registry| registry.reread())?;
        let Some(pin) = self.pins.pin(config, name)?.map(Arc::new) else { return Ok(None) };
        let ticket = launch::ticket(name, process, Some(&pin.manifest));
        let files = [std::slice::from_ref(&config.file), &config.secret_files].concat();
        let stamps = stamps_before(&files, read_at);
        let (config, sources) = (config.clone(), Arc::new((files, stamps)));
        let installation = pin.manifest.installation.clone();
        Ok(installation.map(|installation| Version { ticket, config, installation, pin, sources }))
    }

    fn remember(&self, name: &str, version: Version) {
        let mut known = self.known.lock();
        let versions = known.entry(name.to_owned()).or_default();
        versions.retain(|other| other.ticket != version.ticket);
        versions.push(version);
        versions.drain(..versions.len().saturating_sub(VERSIONS));
    }
}

impl Version {
    fn launch(
        &self,
        name: &str,
        make: fn(&Config, &Process, &Installation) -> miette::Result<Launch>,
    ) -> miette::Result<Launch> {
        let Some(Transport::Process(process)) = self.config.servers.get(name).map(|server| &server.transport) else {
            bail!("`{name}` is not a command")
        };
        make(&self.config, process, &self.installation)
            .wrap_err_with(|| format!("`mcpServers.{name}.sandbox` cannot be used"))
    }
}
