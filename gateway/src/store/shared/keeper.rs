//! Keeps a link to Redis, and uses it only while Redis has all that it was given.

use std::{
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use dashmap::DashMap;
use futures_util::{TryStreamExt, stream::FuturesUnordered};
use parking_lot::RwLock;
use rustls::ClientConfig;

use super::{
    protocol::{Answer, Ask, Op, Outcome, Place},
    redis::{Link, Node},
    seals::Seals,
};
use crate::store::StoreError;

const RETRY_AFTER: Duration = Duration::from_millis(200);
const INSPECT_EVERY: Duration = Duration::from_secs(30);

pub struct Keeper {
    settings: warden_config::Store,
    tls: Option<Arc<ClientConfig>>,
    link: RwLock<Result<Arc<Link>, StoreError>>,
    seals: OnceLock<Seals>,
    /// By primary.
    waits: DashMap<String, Arc<Waits>>,
}

/// One WAIT covers every write that was done before it began.
#[derive(Default)]
struct Waits {
    begun: AtomicU64,
    latest: tokio::sync::Mutex<Option<(u64, Result<(), StoreError>)>>,
}

impl Keeper {
    pub fn new(settings: &warden_config::Store) -> Result<Self, StoreError> {
        let tls = settings.is_tls.then(|| crate::tls::client(true, settings.ca_file.as_deref()));
        Ok(Self {
            settings: settings.clone(),
            tls: tls.transpose().map_err(failed)?,
            link: RwLock::new(Err(failed("not connected yet"))),
            seals: OnceLock::new(),
            waits: DashMap::new(),
        })
    }

    /// `keys` names the keys in `state_dir`. `memo` is the file in which this replica remembers the seals.
    pub async fn join(&self, keys: &str, memo: &Path) -> Result<(), StoreError> {
        let link = self.connect(&[]).await?;
        let seals = Seals::find(&link, keys, memo).await?.ok_or(StoreError::Lost)?;
        inspect(&link, &seals).await?;
        self.seals.get_or_init(|| seals).save()?;
        *self.link.write() = Ok(link);
        Ok(())
    }

    /// Says whether there was a loss to accept.
    pub async fn accept_loss(&self, keys: &str, memo: &Path) -> Result<bool, StoreError> {
        let link = self.connect(&[]).await?;
        if let Some(seals) = Seals::find(&link, keys, memo).await? {
            match inspect(&link, &seals).await {
                Err(StoreError::Lost) => {}
                outcome => return outcome.map(|()| false),
            }
        }
        Seals::replace(&*self.connect(&[]).await?, keys).await.map(|()| true)
    }

    /// So that this replica's next run also misses what this one wrote. It blocks.
    pub fn remember(&self) -> Result<(), StoreError> {
        self.seals()?.save()
    }

    /// Passes on the news, and replaces the link whenever it breaks.
    pub async fn keep(&self, hear: impl Fn(&str) + Sync) {
        let mut nodes = Vec::new();
        loop {
            let current = self.link.read().clone();
            if let Ok(link) = current {
                nodes = Some(link.nodes()).filter(|found| found.len() > 1).unwrap_or(nodes);
                let unfit = async {
                    loop {
                        tokio::time::sleep(INSPECT_EVERY).await;
                        if let Err(error) = self.inspect(&link).await {
                            return error;
                        }
                    }
                };
                let error = tokio::select! {
                    () = link.listen(&hear) => failed("the connection was lost"),
                    error = unfit => error,
                };
                self.note(error);
            }
            match self.reconnect(&nodes).await {
                Ok(link) => {
                    tracing::info!("`store` is back");
                    *self.link.write() = Ok(link);
                }
                Err(error) => {
                    self.note(error);
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    pub fn link(&self) -> Result<Arc<Link>, StoreError> {
        self.link.read().clone()
    }

    /// The outcome is `Done` or `Gone`. A write does not count until [`Self::confirm`] has succeeded.
    pub async fn ask(&self, place: &Place, ask: Ask<'_>, arguments: Vec<String>) -> Result<Answer, StoreError> {
        let link = self.link()?;
        checked(&link, link.run(&place.script(&self.seals()?.show(place, ask), arguments)).await)
    }

    /// Waits until a write would outlast a failover.
    pub async fn confirm(&self, place: &Place, written: &Answer) -> Result<(), StoreError> {
        if !written.history.is_empty() {
            let waits = self.waits.entry(written.history.clone()).or_default().clone();
            let earlier = waits.begun.load(SeqCst);
            let mut latest = waits.latest.lock().await;
            match latest.clone().filter(|(number, _)| *number > earlier) {
                Some((_, outcome)) => outcome?,
                None => {
                    let number = waits.begun.fetch_add(1, SeqCst) + 1;
                    let outcome = self.wait(place, &written.history).await;
                    *latest = Some((number, outcome.clone()));
                    outcome?;
                }
            }
        }
        self.seals()?.acknowledge(place, written.writes);
        Ok(())
    }

    async fn wait(&self, place: &Place, history: &str) -> Result<(), StoreError> {
        let (link, ask) = (self.link()?, self.seals()?.show(place, Ask { op: Op::Confirm, ..Ask::default() }));
        let (reply, is_acknowledged) = link.run_and_wait(&place.script(&ask, Vec::new())).await.map_err(failed)?;
        let is_same_primary = checked(&link, Ok(reply))?.history == history;
        (is_acknowledged && is_same_primary).then_some(()).ok_or_else(|| failed("no replica acknowledged a write"))
    }

    async fn connect(&self, learned: &[Node]) -> Result<Arc<Link>, StoreError> {
        let mut first_failure = None;
        for node in &[&self.settings.nodes[..], learned].concat() {
            match Link::open(&self.settings, self.tls.as_deref(), node).await {
                Ok(link) => return Ok(Arc::new(link)),
                Err(cause) => first_failure = first_failure.or(Some(cause)),
            }
        }
        Err(failed(format!("cannot connect: {}", first_failure.unwrap_or_default())))
    }

    async fn reconnect(&self, learned: &[Node]) -> Result<Arc<Link>, StoreError> {
        let link = self.connect(learned).await?;
        self.inspect(&link).await?;
        // If it has come back as an older copy, only the replica whose write is missing can tell. That gets time to.
        tokio::time::sleep(RETRY_AFTER * 2).await;
        self.inspect(&link).await.map(|()| link)
    }

    async fn inspect(&self, link: &Link) -> Result<(), StoreError> {
        inspect(link, self.seals()?).await
    }

    fn seals(&self) -> Result<&Seals, StoreError> {
        self.seals.get().ok_or_else(|| failed("not connected yet"))
    }

    /// Calls are refused with this from now on.
    fn note(&self, error: StoreError) {
        let before = std::mem::replace(&mut *self.link.write(), Err(error.clone()));
        if before.err().is_none_or(|before| before.to_string() != error.to_string()) {
            tracing::error!("calls are refused, as {error}");
        }
    }
}

async fn inspect(link: &Link, seals: &Seals) -> Result<(), StoreError> {
    let inspect = |place: Place| async move {
        let ask = seals.show(&place, Ask { op: Op::Inspect, ..Ask::default() });
        checked(link, link.run_aside(&place.script(&ask, Vec::new())).await)
    };
    // The first failure in time is the cause. It breaks the link, and so fails the rest.
    Place::parts().map(inspect).collect::<FuturesUnordered<_>>().try_for_each(|_| async { Ok(()) }).await
}

fn checked(link: &Link, reply: Result<Vec<String>, String>) -> Result<Answer, StoreError> {
    let answer = reply.and_then(Answer::parse).map_err(failed)?;
    let unfit = match answer.outcome {
        Outcome::Done | Outcome::Gone => return Ok(answer),
        Outcome::Late => return Err(failed("this replica took too long over a change")),
        Outcome::Lost => StoreError::Lost,
        Outcome::Follower => failed("it is a replica; give the primary's address"),
        Outcome::Evicting => failed("it may evict keys, which would reset limits; set `maxmemory-policy noeviction`"),
    };
    link.broken.cancel();
    Err(unfit)
}

pub fn failed(cause: impl ToString) -> StoreError {
    StoreError::Shared(cause.to_string())
}
