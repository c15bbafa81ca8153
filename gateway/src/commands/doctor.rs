//! `warden doctor`: what the kernel really enforces here, and whether that is enough for each server.

mod report;

use std::{io, os::unix::net::UnixStream, path::Path, thread, time::Duration};

use clap::Args;
use miette::{IntoDiagnostic, bail, ensure, miette};
use rustix::process::geteuid;
use warden_config::{Config, Process, Transport};
use warden_enforcer::{Executor, Survey};
use warden_model::Sandbox;
use warden_registry::VerifiedManifest;

use self::report::{Report, Server};
use super::output::Style;
use crate::{launch, registry::Pins, state_dir::StateDir};

/// How long a sidecar gets for each answer.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    style: Style,
}

/// With no config file, only the layers are examined.
pub fn run(config_file: Option<&Path>, options: &Options) -> miette::Result<()> {
    let mut report = Report::new(config_file);
    let config = config_file.map(|file| Config::load_servers(file, &super::environment)).transpose();
    let examined = super::runtime()?.block_on(async {
        let config = config.inspect_err(|_| report.set_layers(warden_enforcer::survey()))?;
        examine(config.as_ref(), &mut report).await
    });
    report.conclude(examined.err());
    options.style.show(&report, |report| print!("{report}"))?;
    ensure!(report.ok, "Warden is not ready here; the findings above say what to do");
    Ok(())
}

async fn examine(config: Option<&Config>, report: &mut Report) -> miette::Result<()> {
    report.sidecar = config.and_then(|config| config.executor_socket.clone());
    let (sidecar, mut survey) = match config.zip(report.sidecar.as_deref()) {
        Some((config, socket)) => reach(config, socket).await.map(|(sidecar, survey)| (Some(sidecar), survey))?,
        None => (None, warden_enforcer::survey()),
    };
    report.set_fence(config.and_then(super::executor::fence::rules), survey.fence.take());
    report.set_layers(survey);
    let Some(config) = config else { return Ok(()) };
    for (name, server) in &config.servers {
        if let Transport::Process(process) = &server.transport {
            let checked = check(config, name, process, sidecar.as_ref()).await;
            report.servers.push(Server::new(name, process.sandbox != Sandbox::None, checked));
        }
    }
    Ok(())
}

async fn reach(config: &Config, socket: &Path) -> miette::Result<(Executor, Survey)> {
    let reached = async {
        let sidecar = connect(config, socket).and_then(Executor::new).into_diagnostic()?;
        let survey = patiently(sidecar.survey()).await?;
        Ok((sidecar, survey))
    };
    reached.await.map_err(|error: miette::Report| {
        miette!(
            help = "start `sudo warden executor`, and run this as the gateway's user",
            "the executor at {} does not answer ({error})",
            socket.display()
        )
    })
}

/// A sidecar answers only the gateway's user. Root becomes that user as `serve` does, but in one thread.
fn connect(config: &Config, socket: &Path) -> io::Result<UnixStream> {
    let owner = launch::owner(&config.state_dir).ok().filter(|_| geteuid().is_root());
    let as_gateway = || {
        owner.map_or(Ok(()), warden_enforcer::become_user).map_err(io::Error::other)?;
        UnixStream::connect(socket)
    };
    thread::scope(|scope| scope.spawn(as_gateway).join()).unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
}

/// Fails as the server's start would, and starts nothing.
async fn check(config: &Config, name: &str, process: &Process, sidecar: Option<&Executor>) -> miette::Result<()> {
    if let (Sandbox::Confined(allowlist), None) = (&process.sandbox, sidecar) {
        // First, as `pin` would fail for the same reason.
        warden_enforcer::layers(allowlist).into_diagnostic()?;
    }
    let manifest = pinned(config, name)?;
    let Some(installation) = manifest.as_ref().and_then(|manifest| manifest.installation.as_ref()) else {
        bail!(help = "run `warden pin`", "it is not pinned");
    };
    if let Some(sidecar) = sidecar {
        return patiently(sidecar.check(&launch::ticket(name, process, manifest.as_ref()))).await;
    }
    super::executor::trust::pins(config, None)?;
    launch::checked(config, process, installation)?;
    warden_installer::verify(installation).into_diagnostic()
}

fn pinned(config: &Config, name: &str) -> miette::Result<Option<VerifiedManifest>> {
    let file = StateDir::new(&config.state_dir).manifest_file(name);
    if config.registry.is_none() && matches!(file.try_exists(), Ok(false)) {
        return Ok(None);
    }
    let pin = Pins::latest(config)?.pin(config, name)?;
    pin.map(|pin| pin.check_start(config).map(|()| pin.manifest)).transpose()
}

async fn patiently<T>(answer: impl Future<Output = Result<T, warden_enforcer::Error>>) -> miette::Result<T> {
    match tokio::time::timeout(PATIENCE, answer).await.into_diagnostic()? {
        Err(warden_enforcer::Error::Gone) => bail!("the executor closed the connection"),
        answer => answer.into_diagnostic(),
    }
}
