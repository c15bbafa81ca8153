//! From a document to checked settings.

mod access;
mod address;
mod callers;
mod cluster;
mod delegation;
mod drain;
mod drift;
mod exposure;
mod fence;
mod limits;
mod memory;
mod own_tools;
mod process;
mod reader;
mod registry;
mod remote;
mod review;
mod sandbox;
mod second_opinion;
mod servers;
mod siem;
mod store;
mod templates;
mod vault;
mod watchtower;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use bytesize::ByteSize;
use warden_model::{Digest, Stages};

use self::reader::Reader;
pub use self::{
    access::{Launcher, Operator, Reporter},
    address::is_loopback,
    review::is_plain_name,
};
pub(crate) use self::{
    address::reachable,
    remote::is_own_header,
    servers::{LONGEST_NAME, is_name_character},
};
use crate::{
    Config, ConfigError, Retention, Tls,
    document::{self, Document},
    error::{Problem, Span},
    text_file,
};

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8420);
pub const DEFAULT_ADMIN_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8421);

const DEFAULT_MAX_MESSAGE_SIZE: usize = 32 << 20;
const DEFAULT_CLIENT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_SERVER_IDLE: Duration = Duration::from_mins(30);
const DEFAULT_TASK_TTL: Duration = Duration::from_hours(24);
const DEFAULT_TASK_IDLE: Duration = Duration::from_hours(24);
/// Most clients give up on a request after a minute.
const DEFAULT_HOLD_WAIT: Duration = Duration::from_secs(50);
const DEFAULT_HOLD_TTL: Duration = Duration::from_mins(15);
const LARGEST_CONFIG: ByteSize = ByteSize::mib(8);
const LARGEST_SECRET: ByteSize = ByteSize::mib(1);

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Config {
    /// Reads and checks a file. `environment` gives the value of a variable.
    pub fn load(file: &Path, environment: &dyn Fn(&str) -> Option<String>) -> Result<Self, ConfigError> {
        read(file, environment, config)
    }

    /// Of the URLs at `listen`.
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// As [`Self::load`], without callers, limits, reviewers or remote servers, and so without needing their secrets.
    pub fn load_servers(file: &Path, environment: &dyn Fn(&str) -> Option<String>) -> Result<Self, ConfigError> {
        read(file, environment, |reader, mut document, owner| {
            exposure::note_files(reader, &document);
            let holds_secrets = exposure::holds_secrets(&document);
            document.servers.retain(|_, server| server.command.is_some() || server.url.is_none());
            document.vault = None;
            document.own_tools.clear();
            document.agents.clear();
            document.jwt.clear();
            document.limits.clear();
            document.watchtower = Default::default();
            document.reviewers.clear();
            document.second_opinion = None;
            // No sandbox may reach a file of events.
            document.siem.take_if(|siem| siem.value.file.is_none());
            (document.store, document.store_file) = (None, None);
            (document.webhook, document.admin_key, document.admin_key_file) = (None, None, None);
            Ok(Self { holds_secrets, ..config(reader, document, owner)? })
        })
    }

    /// The `state_dir` that [`Self::load`] would give, without needing any secret.
    pub fn load_state_dir(file: &Path, environment: &dyn Fn(&str) -> Option<String>) -> Result<PathBuf, ConfigError> {
        read(file, environment, |reader, document, _| state_dir(reader, &document))
    }

    /// The `retention` that [`Self::load`] would give, without needing any secret.
    pub fn load_retention(file: &Path, environment: &dyn Fn(&str) -> Option<String>) -> Result<Retention, ConfigError> {
        read(file, environment, |reader, document, _| siem::retention(reader, &document))
    }
}

/// The `state_dir` of a config file that sets none. The file need not exist yet, but its folder must.
pub fn default_state_dir(file: &Path, environment: &dyn Fn(&str) -> Option<String>) -> Result<PathBuf, ConfigError> {
    let absolute = absolute(file).map_err(|cause| ConfigError::unreadable(file, &cause))?;
    state_dir_for(&absolute, environment).map_err(|problem| problem.in_file(file, ""))
}

/// Checks a text whose file, and whose secrets' files, are not written yet.
pub(crate) fn rehearse(
    text: &str,
    file: &Path,
    environment: Environment<'_>,
    secrets: &dyn Fn(&Path) -> io::Result<String>,
) -> Result<Config, Problem> {
    config(&Reader::new(file, environment, secrets), document::parse(text)?, Default::default())
}

fn read<T>(
    file: &Path,
    environment: Environment<'_>,
    check: impl FnOnce(&Reader<'_>, Document, (u32, u32)) -> Result<T, Problem>,
) -> Result<T, ConfigError> {
    let unreadable = |cause| ConfigError::unreadable(file, &cause);
    let (text, owner) = text_file::read_with_owner(file, LARGEST_CONFIG).map_err(unreadable)?;
    let absolute = absolute(file).map_err(unreadable)?;
    // Root must not lend its rights to whoever can edit the config.
    let is_lending = rustix::process::geteuid().is_root() && owner.0 != 0;
    let secrets = |path: &Path| match text_file::read_with_owner(path, LARGEST_SECRET)? {
        (_, (user, _)) if is_lending && user != owner.0 => {
            Err(io::Error::other("root reads only secrets that the config's owner owns; give both files one owner"))
        }
        (secret, _) => Ok(secret),
    };
    document::parse(&text)
        .and_then(|document| {
            let reader = Reader::new(&absolute, environment, &secrets);
            reader.vault.set(document.vault.clone());
            check(&reader, document, owner)
        })
        .map_err(|problem| problem.in_file(file, &text))
}

/// A link in the file's own name is kept: Kubernetes points it somewhere new at each update.
fn absolute(file: &Path) -> io::Result<PathBuf> {
    let file = std::path::absolute(file)?;
    let (folder, name) = file.parent().zip(file.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    Ok(folder.canonicalize()?.join(name))
}

fn config(reader: &Reader<'_>, mut document: Document, owner: (u32, u32)) -> Result<Config, Problem> {
    let (listen, admin_listen) = listeners(reader, &document)?;
    let public_url = reader.optional(&document.public_url, address::public_url)?;
    let is_private = listen.ip().to_canonical().is_loopback()
        || document.tls.is_some()
        || public_url.as_ref().is_some_and(|url| url.scheme() == "https");
    if let Some(text) = document.listen.as_ref().filter(|_| !is_private && !document.listen_allow_plain) {
        let help = "set `tls`, or an `https://` `public_url` if a proxy ends TLS, or add `listen_allow_plain: true` if \
                    the network is trusted";
        return Err(text
            .span
            .problem("keys, arguments and results would cross the network in the clear", help)
            .shown());
    }
    let mut servers = servers::all(reader, &document.servers)?;
    own_tools::add(reader, &document, &mut servers)?;
    let jwt = callers::issuers(reader, &document)?;
    let agents = callers::agents(reader, &document.agents, &servers, &jwt)?;
    memory::choose_owners(reader, &document, &mut servers, &agents)?;
    let registry = registry::registry(reader, &document)?;
    let mode = |stage| reader.choice(stage).map(Option::unwrap_or_default);
    let fence = fence::read(reader, &document, listen.port())?;
    let (socket, manifest_key) =
        document.executor.take().map(|executor| (executor.socket, executor.manifest_key)).unwrap_or_default();
    Ok(Config {
        file: reader.file.to_owned(),
        owner,
        patience: limits::patience(reader, &document)?,
        holds_secrets: exposure::holds_secrets(&document),
        listen,
        admin_listen,
        public_url,
        allowed_origins: reader.each(&document.allowed_origins, address::origin)?,
        tls: reader.optional(&document.tls, |reader, tls| {
            Ok(Tls { cert_file: reader.path(&tls.cert_file)?, key_file: reader.secret_path(&tls.key_file)? })
        })?,
        state_dir: state_dir(reader, &document)?,
        store: store::read(reader, &document)?,
        policies: reader.each(&document.policies, Reader::path)?,
        admin_key: callers::admin_key(reader, &document, &agents)?,
        watchtower: watchtower::read(reader, &document.watchtower, &servers, &agents)?,
        agents,
        reviewers: review::reviewers(reader, &document.reviewers)?,
        hold_wait: reader.optional(&document.hold_wait, Reader::duration)?.unwrap_or(DEFAULT_HOLD_WAIT),
        hold_ttl: reader.optional(&document.hold_ttl, Reader::duration)?.unwrap_or(DEFAULT_HOLD_TTL),
        webhook: reader.optional(&document.webhook, review::webhook)?,
        siem: siem::read(reader, &document)?,
        retention: siem::retention(reader, &document)?,
        limits: reader.each(&document.limits, |reader, limit| {
            own_tools::check_limit(limit, limits::limit(reader, limit, &servers)?, &servers)
        })?,
        own_tools: own_tools::take_out(&mut servers),
        servers,
        jwt,
        stages: Stages {
            admittance: mode(&document.stages.admittance)?,
            interrogation: mode(&document.stages.interrogation)?,
            classification: mode(&document.stages.classification)?,
            rules: mode(&document.stages.rules)?,
        },
        drift: reader.optional(&document.drift, drift::thresholds)?.unwrap_or_default(),
        registry,
        executor_socket: reader.optional(&socket, Reader::path)?,
        manifest_key: reader.optional(&manifest_key, Reader::filled)?,
        fence,
        embedder_folder: reader.optional(&document.embedder.and_then(|embedder| embedder.folder), Reader::path)?,
        classifier: reader.optional(&document.classifier, |reader, classifier| {
            let label = |reader: &Reader, text: &_| {
                reader.parse(text, "a class's number", "count from 0", |text| text.parse().ok())
            };
            Ok(crate::Classifier {
                folder: reader.path(&classifier.folder)?,
                label: reader.optional(&classifier.label, label)?.unwrap_or(1),
            })
        })?,
        second_opinion: reader.optional(&document.second_opinion, second_opinion::model)?,
        max_message_size: reader
            .optional(&document.max_message_size, Reader::size)?
            .unwrap_or(DEFAULT_MAX_MESSAGE_SIZE),
        drain: reader.optional(&document.drain, drain::read)?.unwrap_or(drain::DEFAULT),
        client_timeout: reader.optional(&document.client_timeout, Reader::duration)?.unwrap_or(DEFAULT_CLIENT_TIMEOUT),
        server_idle: reader.optional(&document.server_idle, Reader::duration)?.unwrap_or(DEFAULT_SERVER_IDLE),
        task_idle: reader.optional(&document.task_idle, Reader::duration)?.unwrap_or(DEFAULT_TASK_IDLE),
        task_ttl: reader.optional(&document.task_ttl, Reader::duration)?.unwrap_or(DEFAULT_TASK_TTL),
        delegation: reader.optional(&document.delegation, delegation::caps)?.unwrap_or(delegation::DEFAULT_CAPS),
        vault: reader.optional(&document.vault, vault::read)?,
        // Last, as everything above adds to them.
        vault_secrets: reader.vault.used(),
        secret_files: reader.secret_files(),
    })
}

fn listeners(reader: &Reader<'_>, document: &Document) -> Result<(SocketAddr, SocketAddr), Problem> {
    let listen = reader.optional(&document.listen, address::socket)?.unwrap_or(DEFAULT_LISTEN);
    let admin = reader.optional(&document.admin_listen, address::socket)?.unwrap_or(DEFAULT_ADMIN_LISTEN);
    match document.admin_listen.as_ref().or(document.listen.as_ref()) {
        Some(text) if listen == admin && listen.port() != 0 => {
            Err(text.span.problem("`listen` and `admin_listen` are the same", "give each its own port").shown())
        }
        _ => Ok((listen, admin)),
    }
}

fn state_dir(reader: &Reader<'_>, document: &Document) -> Result<PathBuf, Problem> {
    document.state_dir.as_ref().map_or_else(|| state_dir_for(reader.file, reader.environment), |text| reader.path(text))
}

fn state_dir_for(file: &Path, environment: Environment<'_>) -> Result<PathBuf, Problem> {
    let folder = |variable| environment(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state"))).ok_or_else(|| {
        Span::default()
            .problem("neither XDG_STATE_HOME nor HOME is set, so `state_dir` has no default", "add `state_dir`")
    })?;
    let digest = Digest::of(file.as_os_str().as_encoded_bytes());
    Ok(base.join("warden").join(&digest.to_string()[..16]))
}
