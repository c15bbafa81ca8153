//! Servers that the executor spawns.

use std::{
    collections::VecDeque, io, net::Shutdown, os::unix::net::UnixStream, path::PathBuf, sync::Arc, time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    net::unix::pipe,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use warden_enforcer::{Error, Executor, Process};
use warden_model::Grant;
use warden_receipts::Secrets;

use super::Failure;
use crate::{capacity::PerCaller, graph_file::Graphs, identity::Identity, launch, lines::Lines, terminal};

const MOST_PROCESSES: usize = 256;
pub const MOST_FOR_A_CALLER: usize = 64;

/// How long a process that was just let go may take to give up its place.
const HANDOVER: Duration = Duration::from_millis(250);
const LONGEST_CHECK: Duration = Duration::from_secs(60);
const LAST_WORDS: usize = 12;
const LONGEST_LOG_LINE: usize = 4096;

/// The way to the executor.
pub enum Executors {
    /// With a second handle on its socket, to hang up by.
    Own(Arc<Executor>, UnixStream),
    /// Connected on first use, and again after the sidecar restarts.
    Sidecar(PathBuf, Mutex<Option<Arc<Executor>>>),
}

pub struct Spawner {
    executors: Arc<Executors>,
    ticket: String,
    graphs: Option<Graphs>,
    pub leased: warden_config::vault::Leased,
    places: Arc<Semaphore>,
    callers_places: PerCaller<Option<Identity>>,
    pub diary: Arc<Diary>,
}

/// What a server's processes print apart from MCP.
pub struct Diary {
    pub secrets: Secrets,
    last_lines: Mutex<VecDeque<String>>,
}

impl Executors {
    pub fn own(connection: UnixStream) -> io::Result<Self> {
        Ok(Self::Own(Arc::new(Executor::new(connection.try_clone()?)?), connection))
    }

    /// Resolves if an executor that cannot come back has gone.
    pub async fn lost(&self) {
        match self {
            Self::Own(executor, _) => executor.closed().await,
            Self::Sidecar(..) => std::future::pending().await,
        }
    }

    /// Makes this process's own executor end every tool, and then itself.
    pub fn hang_up(&self) {
        if let Self::Own(_, connection) = self {
            // It fails only if the executor has gone already.
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    fn get(&self) -> Result<Arc<Executor>, Failure> {
        let (socket, current) = match self {
            Self::Own(executor, _) => return Ok(executor.clone()),
            Self::Sidecar(socket, current) => (socket, current),
        };
        let mut current = current.lock();
        if let Some(executor) = current.as_ref().filter(|executor| executor.closed().now_or_never().is_none()) {
            return Ok(executor.clone());
        }
        let executor = UnixStream::connect(socket).and_then(Executor::new);
        let executor = executor
            .map_err(|error| Failure::Unreachable(format!("no executor answers at `executor.socket`: {error}")))?;
        Ok(current.insert(Arc::new(executor)).clone())
    }
}

impl Spawner {
    pub fn new(executors: Arc<Executors>, ticket: String, settings: &warden_config::Process) -> Self {
        Self {
            executors,
            ticket,
            graphs: Graphs::of(settings),
            leased: settings.leased.clone(),
            places: Arc::new(Semaphore::new(MOST_PROCESSES)),
            callers_places: PerCaller::new(MOST_FOR_A_CALLER),
            diary: Arc::new(Diary::of(settings)),
        }
    }

    pub async fn start(
        &self,
        caller: Option<&Identity>,
        grant: &Grant,
        leased: &[warden_model::Secret],
    ) -> Result<(Process, [OwnedSemaphorePermit; 2]), Failure> {
        let taking = self.callers_places.take(caller.cloned());
        let Ok(Some(callers_place)) = tokio::time::timeout(HANDOVER, taking).await else {
            return Err(Failure::Unreachable(format!(
                "this caller has {MOST_FOR_A_CALLER} busy processes of it already"
            )));
        };
        let place = self
            .places
            .clone()
            .try_acquire_owned()
            .map_err(|_| Failure::Unreachable(format!("{MOST_PROCESSES} processes of it are running already")))?;
        self.diary.last_lines.lock().clear();
        let tag = self.graphs.as_ref().zip(caller).map_or(Ok(None), |(graphs, caller)| graphs.tag_for(caller));
        let tag = tag.map_err(Failure::unreachable)?;
        let ticket = launch::with_leased(&launch::with_tag(&self.ticket, tag.as_deref()), leased);
        match self.executors.get()?.start(&ticket, grant).await {
            Ok(process) => Ok((process, [callers_place, place])),
            Err(Error::Refused(reason)) if !grant.is_empty() => Err(Failure::Refused(reason)),
            Err(error) => Err(Failure::unreachable(error)),
        }
    }

    pub async fn check(&self) -> Result<(), Failure> {
        // A sidecar that is down will read the config when it starts.
        let Ok(executor) = self.executors.get() else { return Ok(()) };
        let checked = tokio::time::timeout(LONGEST_CHECK, executor.check(&self.ticket)).await;
        checked
            .map_err(|_| Failure::unreachable("the executor did not answer within 60 s"))?
            .map_err(Failure::unreachable)
    }

    pub fn last_words(&self) -> String {
        self.diary.last_words()
    }
}

impl Diary {
    fn of(settings: &warden_config::Process) -> Self {
        let credentials = settings.credentials();
        // Output is masked a line at a time, and a private key has many.
        let lines = settings.env.values().chain(&credentials).flat_map(|value| value.expose().lines());
        let lines: Vec<_> = lines.map(|line| warden_model::Secret::new(line.trim())).collect();
        Self { secrets: Secrets::new(settings.env.values().chain(&lines)), last_lines: Mutex::default() }
    }

    /// Runs from the spawn on, as a process whose standard error is full stops.
    pub async fn drain(self: Arc<Self>, server: String, stderr: pipe::Receiver) {
        let mut lines = Lines::new(stderr, LONGEST_LOG_LINE);
        while let Some(line) = lines.next().await {
            self.note(&server, &line.unwrap_or_else(|_| b"(a long line)".into()));
        }
    }

    pub fn note(&self, server: &str, line: &[u8]) {
        let line = if line.len() > LONGEST_LOG_LINE { b"(a long line)" } else { line };
        let line = terminal::printable(&self.secrets.mask_text(String::from_utf8_lossy(line).trim_end()));
        tracing::debug!(server, "{line}");
        let mut last_lines = self.last_lines.lock();
        if last_lines.len() == LAST_WORDS {
            last_lines.pop_front();
        }
        last_lines.push_back(line);
    }

    pub fn last_words(&self) -> String {
        self.last_lines.lock().iter().flat_map(|line| ["\n  | ", line]).collect()
    }
}
