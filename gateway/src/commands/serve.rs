//! `warden serve`.

use std::{
    net::{SocketAddr, TcpListener},
    os::unix::net::UnixStream,
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use miette::{IntoDiagnostic, bail, miette};
use rustix::process::geteuid;
use tokio::signal::unix::{SignalKind, signal};
use warden_config::Config;
use warden_model::json::Document;

use crate::{
    catalog::Catalog,
    gateway::Gateway,
    http::{Interface, accept},
    judge::Webhook,
    launch, mcp,
    registry::follow,
    reload,
    state_dir::{Key, StateDir},
    telemetry::{self, Telemetry},
    upstream::Executors,
};

/// How long servers get to hear that their sessions have ended.
const FAREWELL: Duration = Duration::from_millis(50);

const BACKLOG: i32 = 4096;

pub fn run(config_file: &Path) -> miette::Result<()> {
    warden_embedder::opt_out_of_telemetry().into_diagnostic()?;
    let started = SystemTime::now();
    let config = super::load_config(config_file)?;
    let state = StateDir::new(&config.state_dir);
    if config.registry.is_none() {
        state.public_key(Key::Manifests).map_err(super::exit::invalid)?;
    } else if !config.state_dir.exists() {
        state.create(&config)?;
    }
    let listeners = [bind("listen", config.listen)?, bind("admin_listen", config.admin_listen)?];
    let (executor, connection) =
        config.executor_socket.is_none().then(|| super::executor::start(&config.file)).transpose()?.unzip();
    shed_privileges(&config)?;
    let _telemetry = Telemetry::start()?;

    let runtime = super::runtime()?;
    if config.registry.is_some() {
        // With no `pin` on this machine, the folder may be an empty volume.
        state.create(&config)?;
        runtime.block_on(follow::catch_up(&config))?;
    }
    let gateway = runtime.block_on(async { open(config, connection) })?;
    telemetry::watch(gateway);
    crate::capacity::publish_metrics();
    let exporter = crate::siem::Exporter::start(gateway)?;
    let served = runtime.block_on(serve(gateway, listeners, started));
    // Calls that outlasted the drain write their outcomes as they are dropped.
    runtime.shutdown_timeout(Duration::from_secs(2));
    gateway.store.shut();
    let closed = gateway.log.close().into_diagnostic();
    exporter.finish();
    if let Some(mut executor) = executor {
        gateway.executors.hang_up();
        executor.wait().into_diagnostic()?;
    }
    served.and(closed)
}

fn bind(key: &str, address: SocketAddr) -> miette::Result<TcpListener> {
    let listener = TcpListener::bind(address).and_then(|listener| {
        rustix::net::listen(&listener, BACKLOG)?;
        listener.set_nonblocking(true).map(|()| listener)
    });
    listener.map_err(|error| {
        miette!(
            help = format!("stop what is using the address, or change `{key}`"),
            "cannot listen on {address}: {error}"
        )
    })
}

/// From here on the gateway, which parses hostile input, holds no capabilities. It must have one thread still.
fn shed_privileges(config: &Config) -> miette::Result<()> {
    warden_enforcer::raise_descriptor_limit().into_diagnostic()?;
    let owner = launch::owner(&config.state_dir)?;
    // Root with no capabilities could not enter another user's state folder.
    if geteuid().is_root() && owner.uid != 0 {
        warden_enforcer::become_user(owner).into_diagnostic()?;
    }
    warden_enforcer::drop_capabilities().into_diagnostic()
}

fn open(config: Config, connection: Option<UnixStream>) -> miette::Result<&'static Gateway> {
    let executors = Arc::new(match connection {
        Some(connection) => Executors::own(connection).into_diagnostic()?,
        None => Executors::Sidecar(config.executor_socket.clone().unwrap_or_default(), Default::default()),
    });
    let catalog = Catalog::build(config, &executors, None).map_err(super::exit::invalid)?;
    catalog.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Gateway::open(catalog, executors)
}

async fn serve(gateway: &'static Gateway, listeners: [TcpListener; 2], started: SystemTime) -> miette::Result<()> {
    let [terminate, interrupt, hangup] = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()]
        .map(|kind| signal(kind).into_diagnostic());
    let (mut terminate, mut interrupt) = (terminate?, interrupt?);
    tokio::spawn(reload::watch(gateway, hangup?, started));
    tokio::spawn(follow::follow(gateway));
    tokio::spawn(gateway.keep_house());
    tokio::spawn(gateway.keep_watch());
    tokio::spawn(crate::vault::Leases::tend(gateway));
    tokio::spawn(gateway.expire_tasks());
    tokio::spawn(crate::receipts::retention::enforce(gateway));
    tokio::spawn(Webhook::deliver(gateway));
    mcp::inspect_remotes(gateway);
    announce(&gateway.catalog.load(), listeners[0].local_addr().into_diagnostic()?);
    for (listener, interface) in listeners.into_iter().zip([Interface::Agents, Interface::Admin]) {
        tokio::spawn(accept(gateway, listener.try_into().into_diagnostic()?, interface));
    }

    let left = async {
        terminate.recv().await;
        gateway.is_leaving.store(true, Relaxed);
        let delay = gateway.catalog.load().config.drain.delay;
        tokio::time::sleep(delay).await;
    };
    let lost_executor = tokio::select! {
        () = left => false,
        _ = interrupt.recv() => false,
        () = gateway.executors.lost() => true,
    };
    let patience = gateway.catalog.load().config.drain.timeout;
    gateway.is_leaving.store(true, Relaxed);
    gateway.stopping.cancel();
    gateway.in_flight.close();
    tokio::select! {
        _ = tokio::time::timeout(patience, gateway.in_flight.wait()) => {}
        _ = interrupt.recv() => {}
    }
    gateway.finish_watch().await;
    gateway.hang_up();
    tokio::time::sleep(FAREWELL).await;
    tokio::join!(gateway.leases.revoke_all(), gateway.semantics.wind_down());
    if lost_executor {
        bail!("the executor has died, and a gateway with no privileges cannot start another");
    }
    Ok(())
}

fn announce(catalog: &Catalog, address: SocketAddr) {
    // The patterns that find secrets compile on first use, which should not be a call's.
    drop(warden_receipts::mask(Document::parse(r#"{"a":"b:c"}"#).unwrap_or_default().root(), &catalog.secrets, 64));
    let scheme = catalog.config.scheme();
    let (count, ending) = (catalog.servers.len(), if catalog.servers.len() == 1 { "" } else { "s" });
    tracing::info!("Warden is serving {count} server{ending} at {scheme}://{address}/mcp");
}
