//! Talking to tool servers.
//!
//! An [`Upstream`] knows how to reach one server. A [`Link`] is one conversation with it, in one era: a process, a
//! session, or just a way to post. An [`Exchange`] is one request on a link. A [`Slot`] keeps a link open for one
//! client, through crashes and restarts. A [`Turn`] keeps other requests off a process while a call's grant is in force.

mod asking;
mod blocked;
mod confinement;
mod connection;
mod duplex;
mod events;
mod exchange;
mod hello;
mod leased;
mod link;
mod listener;
mod pool;
mod process;
mod remote;
mod resumption;
mod slot;
mod streamable;
mod turn;
mod unfinished;
mod waiters;
mod witness;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

pub use connection::{Connection, Offers};
pub use exchange::{Exchange, Place, ProgressToken};
use futures_util::FutureExt;
pub use hello::{Hello, Unsolicited};
use http::StatusCode;
pub use link::Link;
use parking_lot::Mutex;
pub use process::Executors;
use process::Spawner;
use remote::Remote;
pub use slot::{Interest, MOST_SUBSCRIPTIONS, Seat, Slot, Slots};
use tokio::sync::Semaphore;
pub use turn::Turn;
use warden_config::Transport;
use warden_model::{Allowlist, Digest, Isolation};
use warden_registry::VerifiedManifest;
use warden_wire::Malformed;
pub use witness::record_stray_violations_in;

use crate::launch;

const MOST_ERRANDS: usize = 256;

pub struct Upstream {
    pub name: String,
    /// Of its `ca_file`, as it was read.
    pub ca_fingerprint: Digest,
    dialer: Dialer,
    /// None unless it is a confined process.
    allowlist: Option<Allowlist>,
    pool: usize,
    timeout: Duration,
    max_message_size: usize,
    slots: Mutex<Vec<Weak<Slot>>>,
    errands: Arc<Semaphore>,
}

enum Dialer {
    Process(Spawner),
    Streamable(Arc<Remote>),
    /// The HTTP+SSE transport of 2024.
    HttpSse(Arc<Remote>),
    /// The agent runs these tools itself, so there is nothing to reach.
    Agent,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// Nothing was sent.
    #[error("{0}")]
    Unreachable(String),
    /// Nothing was sent, though the server is well: this call may not run there.
    #[error("{0}")]
    Refused(String),
    #[error("it answered HTTP {0}{advice}", advice = advice(*.0))]
    Rejected(StatusCode),
    /// The server turned the request away unread, as its process, session or token had ended.
    #[error("it has exited, or no longer accepts Warden's session or token")]
    Stale,
    /// The request was sent, and may have run.
    #[error("{0}")]
    Lost(String),
    /// A JSON-RPC error, in answer to a request of Warden's own.
    #[error("it answered `{method}` with error {code}")]
    Declined { method: &'static str, code: i64 },
}

impl Upstream {
    pub fn new(
        name: &str,
        settings: &warden_config::Server,
        max_message_size: usize,
        manifest: Option<&VerifiedManifest>,
        http_sse: bool,
        executors: &Arc<Executors>,
    ) -> miette::Result<Self> {
        let ca_fingerprint = crate::tls::fingerprint(settings.transport.ca_file());
        let dialer = match &settings.transport {
            Transport::Process(process) => {
                Dialer::Process(Spawner::new(executors.clone(), launch::ticket(name, process, manifest), process))
            }
            Transport::Remote(remote) if http_sse => Dialer::HttpSse(Arc::new(Remote::new(name, remote)?)),
            Transport::Remote(remote) => Dialer::Streamable(Arc::new(Remote::new(name, remote)?)),
            Transport::Agent(_) => Dialer::Agent,
        };
        Ok(Self {
            name: name.to_owned(),
            ca_fingerprint,
            dialer,
            allowlist: settings.transport.allowlist().cloned(),
            pool: if let Transport::Process(process) = &settings.transport { process.pool } else { 1 },
            timeout: settings.timeout,
            max_message_size,
            slots: Mutex::default(),
            errands: Arc::new(Semaphore::new(MOST_ERRANDS)),
        })
    }

    pub fn url(&self) -> Option<&url::Url> {
        match &self.dialer {
            Dialer::Streamable(remote) | Dialer::HttpSse(remote) => Some(&remote.url),
            Dialer::Process(_) | Dialer::Agent => None,
        }
    }

    pub fn is_process(&self) -> bool {
        matches!(self.dialer, Dialer::Process(_))
    }

    /// Whether any call needs a process to itself.
    pub fn takes_turns(&self) -> bool {
        self.is_per_call() || self.allowlist.as_ref().is_some_and(|allowlist| !allowlist.ceiling.is_empty())
    }

    pub fn is_per_call(&self) -> bool {
        self.allowlist.as_ref().is_some_and(|allowlist| allowlist.isolation == Isolation::PerCall)
    }

    /// Has the executor read and check the settings that it will be asked to start this with.
    pub async fn check(&self) -> Result<(), Failure> {
        match &self.dialer {
            Dialer::Process(spawner) => spawner.check().await,
            Dialer::Streamable(_) | Dialer::HttpSse(_) | Dialer::Agent => Ok(()),
        }
    }

    /// The last lines that its processes wrote to standard error, safe to print.
    pub fn last_words(&self) -> String {
        match &self.dialer {
            Dialer::Process(spawner) => spawner.last_words(),
            Dialer::Streamable(_) | Dialer::HttpSse(_) | Dialer::Agent => String::new(),
        }
    }

    /// Starts work that goes on after its client has stopped waiting. A server that hangs would pile these up, so once
    /// it has its fill, `work` runs only while it is awaited.
    pub fn errand<F>(&self, work: F) -> impl Future<Output = Option<F::Output>> + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        match self.errands.clone().try_acquire_owned() {
            Ok(place) => tokio::spawn(work.inspect(|_| drop(place))).map(Result::ok).left_future(),
            Err(_) => Box::pin(work).map(Some).right_future(),
        }
    }

    /// Closes idle links, and reopens broken ones that a client is listening to.
    pub fn tend(&self, idle: Duration) {
        self.live_slots().into_iter().for_each(|slot| slot.tend(idle));
    }

    /// For when a reload has replaced this. Requests in flight keep their links until they end.
    pub fn retire(&self) {
        self.live_slots().iter().for_each(|slot| slot.retire());
    }

    /// Ends its processes and sessions. A later call may open others.
    pub fn disconnect(&self) {
        self.live_slots().iter().for_each(|slot| slot.disconnect());
    }

    fn live_slots(&self) -> Vec<Arc<Slot>> {
        let mut slots = self.slots.lock();
        slots.retain(|slot| slot.strong_count() > 0);
        slots.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Failure {
    /// A request of Warden's own has failed, so the call that waited for it was never sent.
    pub fn unsent(self) -> Self {
        if let Self::Lost(cause) = self { Self::Unreachable(cause) } else { self }
    }

    fn lost(cause: impl ToString) -> Self {
        Self::Lost(cause.to_string())
    }

    /// Only the code, as the message could quote the server's own words.
    fn malformed(answer: &Malformed) -> Self {
        Self::Lost(format!("its answer was malformed (JSON-RPC error {})", answer.error.code))
    }

    fn unreachable(cause: impl ToString) -> Self {
        Self::Unreachable(cause.to_string())
    }
}

/// An error's deepest cause, which is the one that says what happened.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 | 403 => "; check its `headers` or `oauth`",
        300..=399 => "; set its `url` to where it redirects",
        _ => "",
    }
}
