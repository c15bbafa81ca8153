//! `warden pin`: installs each server, lists its tools, and signs what the operator accepts.

mod publish;
mod review;
mod survey;

use std::{
    collections::{BTreeMap, HashMap},
    os::unix::net::UnixStream,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use clap::Args;
use futures_util::{StreamExt, stream};
use miette::{IntoDiagnostic, WrapErr, bail, ensure};
use parking_lot::Mutex;
use warden_config::{Config, Process, Server, Transport};
use warden_enforcer::Launch;
use warden_model::{Installation, Risk};
use warden_registry::{Listing, Manifest, SandboxCeiling, VerifiedManifest};

use crate::{
    catalog::{self, Catalog, Tool},
    launch,
    registry::{Pins, code, follow},
    state_dir::StateDir,
    upstream::Executors,
};

const AT_ONCE: usize = 8;

#[derive(Args, Default)]
pub struct Options {
    /// Sign without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Install the newest version that each `npx` or `uvx` command allows, not the one that is pinned
    #[arg(long)]
    pub upgrade: bool,
    /// With a registry: sign as this publisher, even what has not changed [default: any whose key is here]
    #[arg(long, value_name = "NAME")]
    pub publisher: Option<String>,
    /// Pin only these servers
    pub servers: Vec<String>,
}

struct Pinning {
    config: Config,
    executors: Arc<Executors>,
    /// What the executor in this process may start.
    launches: Arc<Mutex<HashMap<String, Launch>>>,
}

enum Review {
    Unchanged,
    Accepted,
    Declined,
}

pub fn run(config_file: &Path, options: &Options) -> miette::Result<()> {
    let mut config = super::load_config(config_file)?;
    if let Some(unknown) = options.servers.iter().find(|name| !config.servers.contains_key(*name)) {
        bail!("`mcpServers` has no `{unknown}`");
    }
    ensure!(options.publisher.is_none() || config.registry.is_some(), "`--publisher` needs a `registry` in the config");
    StateDir::new(&config.state_dir).create(&config)?;

    let _loan = crate::vault::Loan::fill(&mut config, &options.servers)?;
    let (ours, theirs) = UnixStream::pair().into_diagnostic()?;
    let (launches, finished) = (Arc::<Mutex<HashMap<String, Launch>>>::default(), AtomicBool::new(false));
    let known = launches.clone();
    let find =
        move |ticket: &str| known.lock().get(launch::server_of(ticket)).cloned().ok_or_else(|| "not installed".into());
    let runtime = super::runtime()?;
    let executors = Arc::new(runtime.block_on(async { Executors::own(ours) }).into_diagnostic()?);
    thread::scope(|scope| {
        scope.spawn(|| {
            let served = warden_enforcer::serve(theirs, find);
            // The executor takes Ctrl-C over, to end its tools first.
            if !finished.load(Relaxed) {
                served.err().inspect(|error| eprintln!("{error}"));
                std::process::exit(130);
            }
        });
        let pinned =
            runtime.block_on(Arc::new(Pinning { config, executors: executors.clone(), launches }).pin_all(options));
        finished.store(true, Relaxed);
        executors.hang_up();
        pinned
    })
}

/// Keeps the `previous` installation if it still fits.
pub fn install(
    config: &Config,
    name: &str,
    process: &Process,
    previous: Option<&Installation>,
) -> miette::Result<Installation> {
    let text =
        |(name, value): (std::ffi::OsString, std::ffi::OsString)| name.into_string().ok().zip(value.into_string().ok());
    let (environment, store): (BTreeMap<_, _>, _) =
        (std::env::vars_os().filter_map(text).collect(), launch::store(config)?);
    let request = warden_installer::Request {
        command: &process.command,
        args: &process.args,
        folder: launch::folder(config),
        store: &store,
        previous,
        environment: &environment,
    };
    let announced = std::sync::Once::new();
    let run = |step| {
        announced.call_once(|| eprintln!("Installing {name}..."));
        warden_installer::run_confined(step)
    };
    warden_installer::install(&request, &run).into_diagnostic()
}

impl Pinning {
    async fn pin_all(self: &Arc<Self>, options: &Options) -> miette::Result<()> {
        if self.config.registry.as_ref().is_some_and(|registry| registry.folder.is_none()) {
            follow::catch_up(&self.config).await?;
        }
        let pins = Pins::latest(&self.config)?;
        let chosen =
            self.config.servers.iter().filter(|(name, _)| options.servers.is_empty() || options.servers.contains(name));
        let surveys = stream::iter(chosen).map(async |(name, server)| {
            let previous = pins.previous(name);
            let installed =
                previous.as_ref().and_then(|manifest| manifest.installation.clone()).filter(|_| !options.upgrade);
            (name, self.survey(name, server, installed).await, previous)
        });
        let mut failed = Vec::new();
        for (name, manifest, previous) in surveys.buffered(AT_ONCE).collect::<Vec<_>>().await {
            let signed = match manifest {
                Ok(manifest) => match self.review(&manifest, previous.as_ref(), options)? {
                    Review::Declined => {
                        failed.push(name.as_str());
                        continue;
                    }
                    review => self.sign(&pins, &manifest, review, options),
                },
                Err(error) => Err(error),
            };
            if let Err(error) = signed {
                eprintln!("{:?}", error.wrap_err(format!("cannot pin `{name}`")));
                failed.push(name.as_str());
            }
        }
        self.fetch_model().await?;
        ensure!(failed.is_empty(), "not pinned as they stand: {}", failed.join(", "));
        // The pins are good whatever is wrong with the rest, which `serve` will refuse.
        match Catalog::with_pins(self.config.clone(), pins, &self.executors, None) {
            Ok(catalog) => catalog.warnings.iter().for_each(|warning| eprintln!("Warning: {warning}")),
            Err(error) => {
                eprintln!("The servers are pinned, but `warden serve` will not start until this is fixed:\n{error:?}")
            }
        }
        Ok(())
    }

    async fn survey(
        self: &Arc<Self>,
        name: &str,
        server: &Server,
        previous: Option<Installation>,
    ) -> miette::Result<Manifest> {
        let (pinning, own_name) = (self.clone(), name.to_owned());
        let installation = tokio::task::spawn_blocking(move || pinning.install(&own_name, previous.as_ref()))
            .await
            .into_diagnostic()??;
        let (listings, http_sse) =
            survey::listings(name, server, self.config.max_message_size, &self.executors).await?;
        let process = if let Transport::Process(process) = &server.transport { Some(process) } else { None };
        let measured = process.zip(installation.as_ref()).map(|(process, it)| code::measure(&self.config, process, it));
        Ok(Manifest {
            server: name.to_owned(),
            code: measured.transpose()?.unwrap_or_default(),
            sandbox: process.map(|process| SandboxCeiling::of(&process.sandbox)),
            tiers: tiers(&listings, server),
            source: launch::source(&server.transport, installation.as_ref()),
            installation,
            http_sse,
            listings,
        })
    }

    fn install(&self, name: &str, previous: Option<&Installation>) -> miette::Result<Option<Installation>> {
        let Some(Transport::Process(process)) = self.config.servers.get(name).map(|server| &server.transport) else {
            return Ok(None);
        };
        let installation = install(&self.config, name, process, previous)?;
        let launch = launch::checked_for_listing(&self.config, process, &installation)
            .wrap_err_with(|| format!("`mcpServers.{name}.sandbox` cannot be used"))?;
        self.launches.lock().insert(name.to_owned(), launch);
        Ok(Some(installation))
    }

    fn review(
        &self,
        manifest: &Manifest,
        previous: Option<&VerifiedManifest>,
        options: &Options,
    ) -> miette::Result<Review> {
        let has_changed = review::show(manifest, previous.map(|previous| &**previous))
            .into_diagnostic()
            .wrap_err("cannot show what would be pinned")?;
        if !has_changed {
            return Ok(Review::Unchanged);
        }
        let is_accepted = options.yes || super::confirm(&format!("Pin `{}` like this?", manifest.server), "--yes")?;
        Ok(if is_accepted { Review::Accepted } else { Review::Declined })
    }

    fn sign(&self, pins: &Pins, manifest: &Manifest, review: Review, options: &Options) -> miette::Result<()> {
        match (pins, review, options.publisher.as_deref()) {
            (Pins::Local(state, _), ..) => state.save_manifest(manifest),
            // A new signature would be a change in Git.
            (Pins::Published(_), Review::Unchanged, None) => Ok(()),
            (Pins::Published(registry), _, publisher) => publish::sign(registry, manifest, publisher),
        }
    }

    async fn fetch_model(&self) -> miette::Result<()> {
        if catalog::needs_model(&self.config) {
            super::model::fetch(&launch::assets(&self.config)?).await?;
        }
        Ok(())
    }
}

/// A tool that the eras describe differently gets the worse tier.
fn tiers(listings: &[Listing], server: &Server) -> BTreeMap<String, Risk> {
    let mut tiers = BTreeMap::new();
    for (tool, _) in listings.iter().flat_map(|listing| &listing.tools).filter_map(|tool| Tool::vet(tool.get()).ok()) {
        let tier = tiers.entry(tool.name().into_owned()).or_insert(Risk::Read);
        *tier = catalog::risk_of(&tool, server).max(*tier);
    }
    tiers
}
