//! Picks up changes to the config, the policies, the pins and the secrets, without dropping a connection.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use miette::{IntoDiagnostic, bail, ensure};
use tokio::{runtime::Handle, signal::unix::Signal};
use warden_config::Config;

use crate::{
    catalog::{Catalog, Server},
    commands::load_config,
    gateway::Gateway,
    state_dir::StateDir,
};

const POLL: Duration = Duration::from_millis(400);
const RETRY: Duration = Duration::from_secs(3);

/// Enough of each file's metadata to tell that it has been replaced or written.
pub type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

/// Polling sees through the swapped links that Kubernetes and editors save with, on any file system.
pub async fn watch(gateway: &'static Gateway, mut hangups: Signal, started: SystemTime) {
    let mut files = files_of(&gateway.catalog.load().config);
    let mut loaded = stamps_before(&files, started);
    let (mut last, mut failure) = (loaded.clone(), None::<(Instant, String)>);
    let mut rotation = crate::vault::Rotation::start();
    loop {
        let asked = tokio::time::timeout(POLL, hangups.recv()).await.is_ok() || rotation.is_due(gateway).await;
        let now = stamps(&files);
        // A file that is still being written could read as a valid one that forbids less.
        let has_settled = now == std::mem::replace(&mut last, now.clone());
        // What made a reload fail may be a file or a folder that nothing here watches.
        let is_retry = !asked && now == loaded && failure.as_ref().is_some_and(|failure| failure.0.elapsed() > RETRY);
        if !(asked || is_retry || (has_settled && now != loaded)) {
            continue;
        }
        loaded = now;
        let started = SystemTime::now();
        let outcome = tokio::task::spawn_blocking(|| reload(gateway)).await.into_diagnostic();
        let (named, outcome) = outcome.unwrap_or_else(|error| (None, Err(error)));
        if let Some(named) = named.filter(|named| *named != files) {
            (loaded, files) = (stamps_before(&named, started), named);
        }
        let before = std::mem::replace(&mut failure, outcome.err().map(|error| (Instant::now(), format!("{error:?}"))));
        match &failure {
            None => tracing::info!("reloaded"),
            Some((_, reason)) if is_retry && before.is_some_and(|before| before.1 == *reason) => {}
            Some((_, reason)) => {
                tracing::error!("the reload failed, so the last good configuration stays in force\n{reason}")
            }
        }
    }
}

/// Also gives the files that the new config names, so that mending one of them is noticed.
fn reload(gateway: &Gateway) -> (Option<Vec<PathBuf>>, miette::Result<()>) {
    match load_config(&gateway.catalog.load().config.file) {
        Ok(config) => (Some(files_of(&config)), install(gateway, config)),
        Err(error) => (None, Err(error)),
    }
}

fn install(gateway: &Gateway, config: Config) -> miette::Result<()> {
    let old = gateway.catalog.load_full();
    let fixed = |config: &Config| {
        (
            config.listen,
            config.admin_listen,
            config.state_dir.clone(),
            config.store.clone(),
            config.executor_socket.clone(),
            (config.manifest_key.clone(), config.fence.clone()),
            config.registry.clone(),
            config.embedder_folder.clone(),
            config.vault.as_ref().map(|vault| (vault.url.clone(), vault.namespace.clone())),
        )
    };
    ensure!(
        fixed(&config) == fixed(&old.config),
        "`listen`, `admin_listen`, `state_dir`, `store`, `registry`, `executor`, `fence`, `embedder` and the address of `vault` change only with a restart"
    );
    let new = Arc::new(Catalog::build(config, &gateway.executors, Some(&old))?);
    new.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Handle::current().block_on(consult_executor(&old, &new))?;
    gateway.catalog.store(new.clone());
    for (name, server) in &old.servers {
        if !new.servers.get(name).is_some_and(|kept| Arc::ptr_eq(&kept.upstream, &server.upstream)) {
            server.upstream.retire();
        }
    }
    gateway.changes.send_replace(());
    Ok(())
}

/// Only the executor can tell whether a sandbox is safe and can be enforced.
async fn consult_executor(old: &Catalog, new: &Catalog) -> miette::Result<()> {
    let protected = |config: &Config| {
        (config.secret_files.clone(), config.policies.clone(), config.holds_secrets, crate::launch::writable(config))
    };
    let is_kept = |server: &Server| {
        old.servers.get(&server.name).is_some_and(|before| Arc::ptr_eq(&before.upstream, &server.upstream))
    };
    let is_affected = |server: &&Arc<Server>| {
        server.manifest.is_some()
            && server.shut_out().is_none()
            && (!is_kept(server) || protected(&old.config) != protected(&new.config))
    };
    let affected: Vec<_> = new.servers.values().filter(is_affected).collect();
    for server in &affected {
        if let Err(failure) = server.upstream.check().await {
            // The executor keeps the versions that it was last asked about.
            for before in affected.iter().filter_map(|server| old.servers.get(&server.name)) {
                let _known_or_not = before.upstream.check().await;
            }
            bail!("the executor refuses `{}`: {failure}", server.name);
        }
    }
    Ok(())
}

/// For files that were read after `time`: one that has changed since then may have been read too early.
pub fn stamps_before(files: &[PathBuf], time: SystemTime) -> Stamps {
    // Files are stamped by a clock that ticks every few milliseconds.
    let limit =
        time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().saturating_sub(Duration::from_millis(5));
    let limit = (limit.as_secs() as i64, i64::from(limit.subsec_nanos()));
    stamps(files).into_iter().map(|stamp| stamp.filter(|stamp| (stamp.2, stamp.3) < limit)).collect()
}

pub fn files_of(config: &Config) -> Vec<PathBuf> {
    let state = StateDir::new(&config.state_dir);
    let named = [&config.file]
        .into_iter()
        .chain(&config.policies)
        .chain(&config.secret_files)
        .chain(config.tls.iter().map(|tls| &tls.cert_file));
    let servers_roots = config.servers.values().filter_map(|server| server.transport.ca_file());
    let roots = config.jwt.iter().filter_map(|issuer| issuer.ca_file.as_ref()).chain(servers_roots);
    let services_roots = [
        config.vault.as_ref().map(|vault| &vault.ca_file),
        config.store.as_ref().map(|store| &store.ca_file),
        config.registry.as_ref().map(|registry| &registry.ca_file),
        config.webhook.as_ref().map(|webhook| &webhook.ca_file),
        config.second_opinion.as_ref().map(|model| &model.ca_file),
        config.siem.as_ref().and_then(|siem| siem.endpoint()).map(|siem| &siem.ca_file),
    ];
    let roots = roots.chain(services_roots.into_iter().flatten().flatten());
    let manifest = |server: &String| match config.registry {
        Some(_) => state.registry().manifest_file(server),
        None => state.manifest_file(server),
    };
    named.chain(roots).cloned().chain(config.servers.keys().map(manifest)).collect()
}

pub fn stamps(files: &[PathBuf]) -> Stamps {
    files
        .iter()
        .map(|file| fs::metadata(file).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
        .collect()
}
