//! How a configured server is started: its settings, joined to what `pin` installed.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use miette::{IntoDiagnostic, ensure, miette};

use warden_config::{Config, Process, Transport};
use warden_embedder::Assets;
use warden_enforcer::{Launch, Protected, User};
use warden_model::{Digest, Installation, Isolation, Network, Sandbox, Secret};
use warden_registry::{Manifest, VerifiedManifest};

/// Where installed servers go when root pins them for another user, who cannot enter root's home.
const SHARED_STORE: &str = "/var/cache/warden/servers";

/// A launch that this kernel can confine, and whose grants leave Warden's own files safe.
pub fn checked(config: &Config, process: &Process, installation: &Installation) -> miette::Result<Launch> {
    let launch = assemble(config, process, installation)?;
    warden_enforcer::check(&launch).into_diagnostic()?;
    Ok(launch)
}

/// What the gateway asks the executor for: a server's name, and which of the versions that the executor has read of
/// it. Values of variables are left out, as only the executor needs the real ones.
pub fn ticket(name: &str, process: &Process, manifest: Option<&VerifiedManifest>) -> String {
    let version = (
        &process.command,
        &process.args,
        process.env.keys().collect::<Vec<_>>(),
        (process.vault_version, process.leased.references()),
        (&process.sandbox, process.graph_file.is_some()),
        manifest.map(VerifiedManifest::digest),
    );
    format!("{name} {}", Digest::of(format!("{version:?}")))
}

/// A ticket for a process that has a caller's own graph file.
pub fn with_tag(ticket: &str, tag: Option<&str>) -> String {
    tag.map_or_else(|| ticket.to_owned(), |tag| format!("{ticket}\n{tag}"))
}

/// Takes apart what [`with_tag`] made.
pub fn split_tag(text: &str) -> (&str, Option<&str>) {
    text.split_once('\n').map_or((text, None), |(ticket, tag)| (ticket, Some(tag)))
}

/// A ticket with the values of a task's leases, which only the gateway has.
pub fn with_leased(ticket: &str, values: &[Secret]) -> String {
    values.iter().fold(ticket.to_owned(), |text, value| text + "\0" + value.expose())
}

/// Takes apart what [`with_leased`] made.
pub fn split_leased(text: &str) -> (&str, Vec<Secret>) {
    let mut parts = text.split('\0');
    (parts.next().unwrap_or(text), parts.map(Secret::new).collect())
}

pub fn server_of(ticket: &str) -> &str {
    ticket.split(' ').next().unwrap_or(ticket)
}

/// As [`checked`], for `pin`. Only root can enforce a list of hosts, so for anyone else the server gets no network
/// while it lists its tools, and a sidecar executor can enforce the list later. So it is with grants of files to a
/// running process.
pub fn checked_for_listing(config: &Config, process: &Process, installation: &Installation) -> miette::Result<Launch> {
    let mut process = process.clone();
    if let Sandbox::Confined(allowlist) = &mut process.sandbox
        && !rustix::process::geteuid().is_root()
    {
        allowlist.ceiling.network.clear();
        if matches!(allowlist.network, Network::Only(_)) {
            allowlist.network = Network::None;
        }
        if config.executor_socket.is_some() {
            allowlist.isolation = Isolation::PerCall;
        }
    }
    checked(config, &process, installation)
}

/// What a manifest is the pin of. A server's own arguments and a URL's path and query are left out, as they may be secret.
pub fn source(transport: &Transport, installation: Option<&Installation>) -> String {
    match transport {
        Transport::Agent(_) => String::new(),
        Transport::Remote(remote) => remote.url.origin().ascii_serialization(),
        Transport::Process(process) => {
            let for_the_manager =
                process.args.iter().take(installation.map_or(0, |installation| installation.consumed_args));
            for_the_manager.fold(process.command.clone(), |text, argument| text + " " + argument)
        }
    }
}

pub fn check_source(transport: &Transport, manifest: &Manifest) -> miette::Result<()> {
    ensure!(
        source(transport, manifest.installation.as_ref()) == manifest.source,
        help = "review it with `warden pin`",
        "`mcpServers.{}` is no longer the server that was pinned, which was `{}`",
        manifest.server,
        manifest.source
    );
    Ok(())
}

pub fn folder(config: &Config) -> &Path {
    config.file.parent().unwrap_or(Path::new("/"))
}

pub fn assets(config: &Config) -> miette::Result<Assets> {
    config
        .embedder_folder
        .clone()
        .map_or_else(|| Assets::in_cache().into_diagnostic(), |folder| Ok(Assets::in_folder(folder)))
}

/// Where `npx` and `uvx` servers are installed.
pub fn store(config: &Config) -> miette::Result<PathBuf> {
    if rustix::process::geteuid().is_root() && config.owner.0 != 0 {
        return Ok(SHARED_STORE.into());
    }
    Ok(Assets::in_cache().into_diagnostic()?.folder().join("servers"))
}

pub fn owner(path: &Path) -> miette::Result<User> {
    let metadata = fs::metadata(path).map_err(|error| miette!("cannot read {}: {error}", path.display()))?;
    Ok(User { uid: metadata.uid(), gid: metadata.gid() })
}

pub fn assemble(config: &Config, process: &Process, installation: &Installation) -> miette::Result<Launch> {
    let mut sandbox = process.sandbox.clone();
    if let Sandbox::Confined(allowlist) = &mut sandbox {
        let path = process.env.get("PATH").map(Secret::expose).or(installation.env.get("PATH").map(String::as_str));
        allowlist.exec =
            warden_installer::resolve_executables(&allowlist.exec, path.unwrap_or_default()).into_diagnostic()?;
        allowlist.exec.extend_from_slice(&installation.exec);
        allowlist.read.extend_from_slice(&installation.read);
    }
    let fixed_env = installation.env.iter().map(|(name, value)| (name.clone(), Secret::new(value)));
    Ok(Launch {
        program: installation.program.clone(),
        args: installation
            .leading_args
            .iter()
            .chain(process.args.iter().skip(installation.consumed_args))
            .cloned()
            .collect(),
        env: fixed_env.chain(process.env.clone()).collect(),
        cwd: folder(config).to_owned(),
        user: Some(User { uid: config.owner.0, gid: config.owner.1 }),
        sandbox,
        protected: protected(config)?,
    })
}

pub fn protected(config: &Config) -> miette::Result<Protected> {
    let mut secret = [&config.secret_files[..], std::slice::from_ref(&config.state_dir)].concat();
    secret.extend(config.siem.iter().filter_map(|siem| siem.file().cloned()));
    secret.extend(config.holds_secrets.then(|| config.file.clone()));
    secret.extend(config.registry.as_ref().and_then(|_| crate::registry::keyring::folder().ok()));
    let mut read_only = config.policies.clone();
    read_only.extend(config.registry.as_ref().and_then(|registry| registry.folder.clone()));
    read_only.extend([config.file.clone(), std::env::current_exe().into_diagnostic()?]);
    read_only.extend(store(config).into_iter().chain(assets(config).map(|assets| assets.folder().to_owned())));
    Ok(Protected { secret, read_only, writable: writable(config) })
}

/// What any confined server can write, always or for a call.
pub fn writable(config: &Config) -> Vec<PathBuf> {
    let allowlists = config.servers.values().filter_map(|server| server.transport.allowlist());
    allowlists.flat_map(|allowlist| allowlist.write.iter().chain(&allowlist.ceiling.write)).cloned().collect()
}
