//! `warden executor`: the only privileged process. It reads its own configuration, and takes from the gateway
//! nothing but a server's name.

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
};

use clap::Args;
use miette::{IntoDiagnostic, WrapErr, bail, miette};
use parking_lot::Mutex;
use warden_config::{Config, Transport};
use warden_enforcer::Launch;
use warden_model::Installation;

use crate::{
    launch,
    state_dir::{Key, StateDir},
};

#[derive(Args)]
pub struct Options {
    /// The user id that the gateway runs as [default: the owner of `state_dir`]
    #[arg(long, value_name = "UID")]
    gateway_uid: Option<u32>,
    /// Serve the gateway that is on standard input, as `serve` arranges
    #[arg(long, hide = true)]
    for_parent: bool,
}

struct Launches {
    config_file: PathBuf,
    /// A config that no longer loads leaves these in force, as it leaves the gateway's.
    last_good: Mutex<HashMap<String, (Arc<Config>, Installation)>>,
}

pub fn run(config_file: &Path, options: &Options) -> miette::Result<()> {
    let config = Config::load_servers(config_file, &super::environment)?;
    let launches = Launches::new(config.clone())?;
    let find = move |server: &str| {
        launches.find(server).map_err(|error| error.chain().map(ToString::to_string).collect::<Vec<_>>().join(": "))
    };
    if options.for_parent {
        let connection = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().into_diagnostic()?);
        println!("ready");
        return warden_enforcer::serve(connection, find).into_diagnostic();
    }
    let socket = config.executor_socket.as_ref();
    let socket = socket.ok_or_else(|| {
        miette!(
            help = "add `executor: {socket: /run/warden/executor.sock}`",
            "the config names no socket for the executor"
        )
    })?;
    let gateway_uid =
        options.gateway_uid.map_or_else(|| launch::owner(&config.state_dir).map(|owner| owner.uid), Ok)?;
    tracing::info!("the executor is listening at {} for user {gateway_uid}", socket.display());
    warden_enforcer::listen(socket, gateway_uid, find).into_diagnostic()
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
    fn new(config: Config) -> miette::Result<Self> {
        let (config, mut last_good) = (Arc::new(config), HashMap::new());
        for name in config.servers.keys() {
            let Some(installation) = installation(&config, name)? else { continue };
            if installation.program.exists() {
                prepare(&config, name, &installation)?;
            } else {
                tracing::warn!(
                    "`{name}` cannot start, as {} is gone; run `warden pin`",
                    installation.program.display()
                );
            }
            last_good.insert(name.clone(), (config.clone(), installation));
        }
        Ok(Self { config_file: config.file.clone(), last_good: Mutex::new(last_good) })
    }

    fn find(&self, name: &str) -> miette::Result<Launch> {
        let (config, installation) = match self.reload(name) {
            Ok(current) => {
                current.ok_or_else(|| miette!("the executor's config has no pinned command of this name"))?
            }
            Err(error) => self.last_good.lock().get(name).cloned().ok_or(error)?,
        };
        // Checked for each start, as links and folders may have changed.
        let launch = prepare(&config, name, &installation)?;
        warden_installer::verify(&installation).into_diagnostic()?;
        self.last_good.lock().insert(name.to_owned(), (config, installation));
        Ok(launch)
    }

    fn reload(&self, name: &str) -> miette::Result<Option<(Arc<Config>, Installation)>> {
        let config = Config::load_servers(&self.config_file, &super::environment)?;
        let Some(installation) = installation(&config, name)? else { return Ok(None) };
        launch::ensure_harmless(&config, name, &installation)?;
        Ok(Some((Arc::new(config), installation)))
    }
}

fn installation(config: &Config, name: &str) -> miette::Result<Option<Installation>> {
    let (Some(server), state) = (config.servers.get(name), StateDir::new(&config.state_dir)) else { return Ok(None) };
    let Some(manifest) = state.manifest(name, &state.public_key(Key::Manifests)?)? else { return Ok(None) };
    launch::check_source(&server.transport, &manifest)?;
    Ok(manifest.installation.clone())
}

fn prepare(config: &Config, name: &str, installation: &Installation) -> miette::Result<Launch> {
    let Some(Transport::Process(process)) = config.servers.get(name).map(|server| &server.transport) else {
        bail!("`{name}` is not a command")
    };
    launch::checked(config, process, installation)
        .wrap_err_with(|| format!("`mcpServers.{name}.sandbox` cannot be used"))
}
