//! The store: tasks, what they have seen, and what they have spent. It is read from memory, and each change that a
//! decision rests on is on disk, or in the Redis that replicas share, before the decision takes effect.

mod ahead;
mod casefile;
mod closing;
mod database;
mod family;
mod holds;
mod journal;
mod leases;
mod memory;
mod opening;
mod owed;
mod shared;
mod spill;
mod standings;
mod suspensions;
mod switching;
mod task;
mod terms;
mod watches;

use std::{
    collections::BTreeSet,
    path::Path,
    sync::{Arc, OnceLock, atomic::AtomicUsize},
    time::{Duration, SystemTime},
};

use casefile::Casefiles;
pub use closing::{Ending, Witness};
use dashmap::DashMap;
pub use family::{Family, ServerTask};
pub use holds::{Bell, Docket, News};
use jiff::{SignedDuration, Timestamp};
use journal::{Entry, Journal};
pub use journal::{Saved, StoreError};
pub use leases::LeaseRecord;
pub use memory::{Memory, Snapshot};
pub use opening::{Delegation, OpenError, Opening};
use parking_lot::{Mutex, MutexGuard};
use shared::{Shared, SharedMemory};
pub use suspensions::Suspension;
pub use switching::accept_loss;
pub use task::{Task, TaskRecord};
pub use terms::TermError;
use warden_pipeline::{Charge, Counters, Counts, Finding, judge::HoldRecord, owed::Owed, watchtower::Watch};
use warden_registry::delegation::TokenSecret;
pub use watches::Subject;

use crate::{clock, identity::Identity, permit::HandedOver};

pub struct Store {
    /// Whoever takes both locks takes this one before `counters`.
    pub docket: Mutex<Docket>,
    pub leases: leases::LeaseBook,
    pub standings: standings::Standings,
    pub memory: Memory,
    journal: Journal,
    /// With it, the file keeps only this replica's leases, and the ids of the tasks that it opened.
    shared: Option<Shared>,
    by_id: DashMap<String, Arc<Task>>,
    /// How many of them have a token.
    open_slots: AtomicUsize,
    token_secret: TokenSecret,
    /// When each task with a term of its own expires. No other lock is taken under this one.
    deadlines: Mutex<BTreeSet<(Timestamp, String)>>,
    witness: OnceLock<Box<dyn Witness>>,
    implicit: DashMap<Identity, Arc<Task>>,
    /// Only calls that have a limit take this lock.
    counters: Mutex<Counters>,
    /// Locked after `counters`.
    jumps: Mutex<clock::Jumps>,
    suspensions: DashMap<Identity, Suspension>,
    /// By agent.
    watches: DashMap<String, Watch>,
    /// Calls whose results will never be reported, until their outcomes are written.
    abandoned: Mutex<Vec<Owed<HandedOver>>>,
}

impl Store {
    pub fn open(
        file: &Path,
        token_secret: TokenSecret,
        redis: Option<&warden_config::Store>,
    ) -> Result<Self, StoreError> {
        let (journal, mut saved, recovered) = Journal::open(file)?;
        let leases = leases::LeaseBook::restore(&mut saved, journal.clone())?;
        match redis {
            Some(_) => switching::check_nothing_is_embedded(file, &mut saved)?,
            None => switching::check_nothing_is_on_redis(file)?,
        }
        let shared = redis.map(|redis| Shared::open(redis, file, &token_secret)).transpose()?;
        if let Some(shared) = &shared {
            shared.opened.lock().extend(saved.take::<()>(shared::OPENED)?.into_keys());
            saved = Default::default();
        }
        let (desk, standings) = shared.as_ref().map(|shared| (&shared.desk, &shared.standings)).unzip();
        let mut casefiles = Casefiles::take(&mut saved, recovered)?;
        let store = Self {
            docket: Mutex::new(Docket::restore(&mut saved, journal.of(desk))?),
            leases,
            standings: standings::Standings::restore(&mut saved, journal.of(standings))?,
            journal,
            memory: Memory::new(switching::memory_file(file), shared.as_ref().map(SharedMemory::new)),
            shared,
            by_id: DashMap::new(),
            open_slots: AtomicUsize::new(0),
            token_secret,
            deadlines: Mutex::default(),
            witness: OnceLock::new(),
            implicit: DashMap::new(),
            counters: Mutex::default(),
            jumps: Mutex::default(),
            abandoned: Mutex::default(),
            watches: saved.take(watches::WATCHES)?.into_iter().collect(),
            suspensions: saved
                .take::<Suspension>(journal::SUSPENSIONS)?
                .into_values()
                .map(|it| (it.identity.clone(), it))
                .collect(),
        };
        *store.counters.lock() = saved.take(journal::COUNTERS)?;
        store.restore_tasks(&mut saved, &mut casefiles)?;
        casefiles.erase_rest(&store.journal);
        for root in store.docket.lock().tasks().filter_map(|id| store.task(id)) {
            root.family.bell.listen();
        }
        // The last run's clock may have been ahead.
        store.standings.shift(SignedDuration::ZERO);
        store.follow_clock();
        Ok(store)
    }

    pub fn task(&self, id: &str) -> Option<Arc<Task>> {
        self.by_id.get(id).map(|task| task.clone())
    }

    pub fn open_tasks(&self) -> usize {
        self.by_id.len()
    }

    /// Spends all of a call's charges, or gives the limit that it has reached.
    pub async fn spend(&self, task: &Task, charges: &[Charge<'_>]) -> Result<Result<(), Finding>, StoreError> {
        task.family.ensure_saved().await?;
        let turn = self.turn_to_spend(task, charges, false).await?;
        let charged = self.charge(task, charges, None);
        drop(turn);
        match charged {
            Ok(saved) => saved.await.map(Ok),
            Err(finding) => Ok(Err(finding)),
        }
    }

    /// As [`Self::spend`], for a task that is saved, and in its turn. A hold's ending shares the commit, or does not happen.
    pub fn spend_with_hold(
        &self,
        task: &Task,
        charges: &[Charge<'_>],
        docket: &mut Docket,
        ended: Option<HoldRecord>,
    ) -> Result<Option<Saved>, Finding> {
        if charges.is_empty() {
            return Ok(ended.map(|ended| docket.put(ended)));
        }
        let saved = self.charge(task, charges, ended.as_ref())?;
        ended.into_iter().for_each(|ended| docket.note(ended));
        Ok(Some(saved))
    }

    pub fn with_counters<T>(&self, read: impl FnOnce(&Counters) -> T) -> T {
        read(&self.counters.lock())
    }

    pub fn could_spend(&self, charges: &[Charge<'_>]) -> Result<(), Finding> {
        warden_pipeline::afford(&mut self.timely_counters(), charges, since_1970())
    }

    fn charge(&self, task: &Task, charges: &[Charge<'_>], hold: Option<&HoldRecord>) -> Result<Saved, Finding> {
        let mut counters = self.timely_counters();
        // A closed task's counters have gone, and its call will be refused.
        let charges = if task.closed.is_cancelled() { &[] } else { charges };
        warden_pipeline::spend(&mut counters, charges, since_1970())?;
        let changed = charges.iter().filter_map(Charge::changed_key);
        let entries = changed.map(|key| Entry::new(journal::COUNTERS, key.to_owned(), counters.get(key)));
        Ok(match &self.shared {
            Some(shared) => shared.commit_spending(&task.family, entries, hold.map(Docket::entry)),
            None => self.journal.commit(entries.chain(hold.map(Docket::entry))),
        })
    }

    /// Moves limits' windows and the recovery of trust along with a clock that was set, so that neither gains or loses time.
    pub fn follow_clock(&self) {
        drop(self.timely_counters());
    }

    fn timely_counters(&self) -> MutexGuard<'_, Counters> {
        let mut counters = self.counters.lock();
        let jump =
            self.jumps.lock().take().inspect(|jump| tracing::warn!("the clock has jumped by {} s", jump.as_secs()));
        // What replicas share is in the time of them all, which one's jump does not change.
        if let Some(jump) = jump.filter(|_| !self.is_shared()) {
            let moved =
                counters.iter_mut().filter_map(|(key, counter)| counter.shift(jump).then_some((key, &*counter)));
            drop(self.journal.put(journal::COUNTERS, moved.map(|(key, counter)| (key.clone(), Some(counter)))));
            self.standings.shift(jump);
        }
        counters
    }

    /// Ends tasks that have been idle for `idle`, and forgets windows that have passed.
    pub fn sweep(&self, idle: Duration) {
        self.close_idle(idle);
        let now = since_1970();
        self.timely_counters()
            .extract_if(.., |_, counter| counter.has_lapsed(now))
            .filter(|_| !self.is_shared())
            .for_each(|(key, _)| self.journal.remove(journal::COUNTERS, key));
    }

    /// Moves the latest excerpts into the store, if there are more bytes of them than this.
    pub async fn fold_beyond(&self, bytes: usize) {
        if self.journal.spill().len() > bytes
            && let Err(error) = self.fold().await
        {
            tracing::error!("{error}");
        }
    }

    /// Writes what is waiting, and closes the file so that it opens without repair.
    pub fn shut(&self) {
        self.leave_replicas();
        self.standings.save();
        // Twice, as the first may only finish a fold that was cut short.
        let folded = futures_executor::block_on(async { self.fold().await.and(self.fold().await) });
        if let Err(error) = folded {
            tracing::error!("{error}");
        }
        self.memory.shut();
        self.journal.shut();
    }

    async fn fold(&self) -> Result<(), StoreError> {
        self.journal.spill().begin_folding().map_err(journal::failed)?;
        let roots = self.by_id.iter().filter(|task| task.record.parent.is_none());
        let families: Vec<_> = roots.map(|task| task.family.clone()).collect();
        // In batches, which share a commit and bound what is waiting in memory.
        for batch in families.chunks(64) {
            batch.iter().for_each(|family| family.course.flush(|heading| family.save_heading(heading)));
            let folded = futures_util::future::join_all(batch.iter().map(|family| family.casefile.fold(&self.journal)));
            folded.await.into_iter().collect::<Result<(), _>>()?;
        }
        self.journal.spill().finish_folding().map_err(journal::failed)
    }
}

impl Counts for Store {
    fn count(&self, key: &str) -> u64 {
        self.counters.lock().count(key)
    }

    fn trust(&self, authority: &warden_pipeline::Authority<'_>) -> warden_pipeline::trust::Trust {
        self.standings.trust(authority)
    }
}

fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
