//! The store that replicas share. Memory holds the same records as with the embedded store, as a copy of [`Book`]s in
//! Redis, and the same code changes them.

mod absorb;
mod book;
mod finding;
mod keeper;
mod lessons;
mod memory;
mod protocol;
mod redis;
mod seals;
mod tending;

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use warden_model::Digest;
use warden_pipeline::Charge;
use warden_registry::delegation::{SlotKey, TokenSecret};

use self::{
    book::Subject,
    keeper::{Keeper, failed},
    protocol::Place,
};
pub use self::{
    book::{Book, Changes, Turn},
    finding::kin_id,
    lessons::Lessons,
    memory::SharedMemory,
};
use super::{Family, Saved, Store, StoreError, Task, journal::Entry, switching::seal_file};
use crate::random;

/// In a family's book: when it was last used, its latest denials, and a mark that the desk has something for it.
const USED: &str = "used";
pub(super) const STRIKES: &str = "strikes";
const TOLD: &str = "told";

/// In this replica's own file.
pub(super) const OPENED: &str = "opened";

pub struct Shared {
    common: &'static Common,
    /// Made from a key that all replicas have.
    secret: Digest,
    pub(super) desk: Arc<Book>,
    pub(super) standings: Arc<Book>,
    /// Families' by their roots' ids, and counters' by their keys.
    books: DashMap<String, Arc<Book>>,
    /// How often a family's book has pointed to the desk, and up to which of those times the desk has been read.
    told: AtomicU64,
    heard: AtomicU64,
    /// The tasks of holds and grants that were last found to have ended.
    ended: Mutex<HashSet<String>>,
    /// The roots that this replica opened. It follows them after a restart, so that some replica sees each one end.
    pub(super) opened: Mutex<HashSet<String>>,
}

/// What every book needs.
pub struct Common {
    /// Its own, so that Redis is heard while calls keep every other thread busy, and after they have stopped.
    runtime: Handle,
    keeper: Keeper,
    store: OnceLock<&'static Store>,
    /// `task_idle` and `hold_ttl`, in milliseconds.
    idle: AtomicU64,
    hold_ttl: AtomicU64,
}

impl Shared {
    pub fn open(settings: &warden_config::Store, file: &Path, token_secret: &TokenSecret) -> Result<Self, StoreError> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).thread_name("redis").enable_all().build().map_err(failed)?;
        let common: &'static Common = Box::leak(Box::new(Common {
            runtime: Box::leak(Box::new(runtime)).handle().clone(),
            keeper: Keeper::new(settings)?,
            store: OnceLock::new(),
            idle: AtomicU64::new(0),
            hold_ttl: AtomicU64::new(0),
        }));
        let (keys, memo) = (name_of(token_secret), seal_file(file));
        common.block_on(async move { common.keeper.join(&keys, &memo).await })?;
        Ok(Self {
            common,
            secret: derive(token_secret, "secret"),
            desk: Book::new(common, Subject::Desk, Place::named("desk")),
            standings: Book::new(common, Subject::Standings, Place::named("standings")),
            books: DashMap::new(),
            told: AtomicU64::new(0),
            heard: AtomicU64::new(0),
            ended: Mutex::default(),
            opened: Mutex::default(),
        })
    }

    /// Commits each entry to its own book. The caller has their turn.
    pub fn commit_spending(
        &self,
        family: &Family,
        counters: impl Iterator<Item = serde_json::Result<Entry>>,
        hold: Option<serde_json::Result<Entry>>,
    ) -> Saved {
        let Ok(entries) = counters.chain(hold).collect::<serde_json::Result<Vec<_>>>() else {
            return Saved::pending().1;
        };
        Saved::all(entries.into_iter().map(|entry| match &*entry.kind {
            super::journal::HOLDS => self.desk.commit(vec![entry]),
            _ if entry.key.starts_with(&family.id) => family.journal.commit([Ok(entry)]),
            _ => self.counter(&entry.key, None).commit(vec![entry]),
        }))
    }

    async fn turn_to_spend(&self, family: &Family, charges: &[Charge<'_>], at_desk: bool) -> Result<Turn, StoreError> {
        let (mut needs_family, mut others) = (false, BTreeMap::new());
        for charge in charges {
            match counter_of(charge).filter(|(key, _)| !key.starts_with(&family.id)) {
                Some((key, window)) => drop(others.insert(key.to_owned(), window)),
                None => needs_family = true,
            }
        }
        let mut turn = if needs_family { family.journal.turn().await? } else { Turn::default() };
        if at_desk {
            turn.add(self.desk.turn().await?);
        }
        for (key, window) in others {
            turn.add(self.counter(&key, window).turn().await?);
        }
        Ok(turn)
    }

    fn counter(&self, key: &str, window: Option<Duration>) -> Arc<Book> {
        let place = || Place::named(&format!("counter-{}", &Digest::of(key).to_string()[..32]));
        let create = || Book::new(self.common, Subject::Counter { window }, place());
        self.books.entry(key.to_owned()).or_insert_with(create).clone()
    }
}

impl Common {
    fn store(&self) -> Result<&'static Store, StoreError> {
        self.store.get().copied().ok_or_else(|| failed("the gateway is still starting"))
    }

    fn idle(&self) -> Duration {
        Duration::from_millis(self.idle.load(SeqCst))
    }

    /// In seconds. Redis drops a family that no replica lived to close.
    fn family_life(&self) -> u64 {
        (self.idle.load(SeqCst) / 500).saturating_add(self.hold_ttl.load(SeqCst) / 1000).min(1 << 32) + 3600
    }

    fn block_on<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, StoreError>> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (done, outcome) = std::sync::mpsc::channel();
        self.runtime.spawn(async move { drop(done.send(work.await)) });
        outcome.recv().map_err(failed)?
    }
}

/// With the embedded store, each of these does nothing.
impl Store {
    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    pub fn check_reachable(&self) -> Result<(), StoreError> {
        self.shared.as_ref().map_or(Ok(()), |shared| shared.common.keeper.link().map(drop))
    }

    pub async fn refresh_desk(&self) -> Result<(), StoreError> {
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.desk.refresh().await
    }

    /// Needed to change a hold, a grant or a suspension.
    pub async fn turn_at_desk(&self) -> Result<Turn, StoreError> {
        let Some(shared) = &self.shared else { return Ok(Turn::default()) };
        Box::pin(shared.desk.turn()).await
    }

    /// Needed to spend these charges and, if `at_desk`, to change a hold.
    pub async fn turn_to_spend(&self, task: &Task, charges: &[Charge<'_>], at_desk: bool) -> Result<Turn, StoreError> {
        let Some(shared) = &self.shared else { return Ok(Turn::default()) };
        Box::pin(shared.turn_to_spend(&task.family, charges, at_desk)).await
    }

    /// Makes each replica read the desk before this family's next request.
    pub async fn point_to_desk(&self, family: &Family) -> Result<(), StoreError> {
        if !self.is_shared() {
            return Ok(());
        }
        let saved = family.journal.put(TOLD, [(String::new(), Some(&random::id()))]);
        saved.await
    }

    /// For the task of a hold or a grant. A replica may simply not have met it.
    pub fn has_ended(&self, task: &str) -> bool {
        self.task(task).is_none() && self.shared.as_ref().is_none_or(|shared| shared.ended.lock().contains(task))
    }
}

/// Says what it did, if Redis had lost data.
pub fn accept_loss(
    settings: &warden_config::Store,
    file: &Path,
    token_secret: &TokenSecret,
) -> Result<Option<&'static str>, StoreError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let was_lost = runtime.block_on(Keeper::new(settings)?.accept_loss(&name_of(token_secret), &seal_file(file)))?;
    Ok(was_lost.then_some("Redis is accepted as it stands. Restart every replica."))
}

fn derive(token_secret: &TokenSecret, purpose: &str) -> Digest {
    Digest::of(SlotKey::new([0; 32]).issue(token_secret, "store", purpose).expose())
}

fn name_of(token_secret: &TokenSecret) -> String {
    derive(token_secret, "name").to_string()[..16].to_owned()
}

fn counter_of<'a>(charge: &'a Charge<'_>) -> Option<(&'a str, Option<Duration>)> {
    match charge {
        Charge::Spend { key, limit, .. } | Charge::Follow { key, limit } => Some((key, limit.window)),
        Charge::Mark { key, window } => Some((key, *window)),
        Charge::Add { key, .. } => Some((key, None)),
        Charge::Recheck(_) => None,
    }
}
