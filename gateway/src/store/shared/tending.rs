//! What a replica does between requests. Pub/sub only hastens it: whatever is missed there is found by asking.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use warden_config::Config;

use super::{Shared, USED};
use crate::store::{Ending, Family, Saved, Store, StoreError, Task, journal::COURSES};

const TICK: Duration = Duration::from_secs(1);
/// Every so many ticks, each task that has a stream or a session here is checked.
const STREAM_TICKS: u64 = 5;
const AT_ONCE: usize = 256;
/// A family's use is written this often within `task_idle`.
const USES_NOTED: u32 = 16;

impl Store {
    /// Once, before any request.
    pub fn join_replicas(&'static self, config: &Config) -> Result<(), StoreError> {
        let Some(shared) = &self.shared else { return Ok(()) };
        let common = shared.common;
        self.follow_config(config);
        common.store.get_or_init(|| self);
        common.runtime.spawn(common.keeper.keep(move |name| shared.hear(name)));
        common.block_on(self.catch_up())?;
        common.runtime.spawn(self.tend(shared));
        common.runtime.spawn(async move {
            loop {
                self.standings.has_deeds.notified().await;
                let _tried_again_each_tick = self.standings.share().await;
            }
        });
        Ok(())
    }

    pub fn follow_config(&self, config: &Config) {
        if let Some(Shared { common, .. }) = &self.shared {
            common.idle.store(config.task_idle.as_millis() as u64, SeqCst);
            common.hold_ttl.store(config.hold_ttl.as_millis() as u64, SeqCst);
        }
    }

    /// Brings holds, grants, suspensions and scores up to date, and learns which of the holds' tasks have ended.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let Some(shared) = &self.shared else { return Ok(()) };
        tokio::try_join!(shared.desk.refresh(), shared.standings.refresh())?;
        let (roots, tasks) = self.tasks_at_desk();
        shared.follow_all(&Vec::from_iter(roots)).await?;
        *shared.ended.lock() = tasks.into_iter().filter(|id| self.task(id).is_none()).collect();
        Ok(())
    }

    /// Closes a task if that is still due once its family is up to date, as another replica may have renewed or used it.
    pub(in crate::store) fn close_if_due(&self, shared: &Shared, task: Arc<Task>, ending: Ending) {
        let common = shared.common;
        common.runtime.spawn(async move {
            let (Ok(store), turn) = (common.store(), task.family.journal.turn().await) else { return };
            let is_due = match ending {
                Ending::Idle => task.family.is_idle_everywhere(common.idle()),
                _ => task.has_expired(),
            };
            match turn {
                _ if task.closed.is_cancelled() => return,
                Ok(_turn) if is_due => return drop(store.close(&task, ending)),
                Ok(_) => {}
                Err(_) => tokio::time::sleep(TICK).await,
            }
            store.reschedule(&task, None, task.term());
        });
    }

    /// Writes what no call has waited for.
    pub(in crate::store) fn leave_replicas(&self) {
        let Some(Shared { common, .. }) = &self.shared else { return };
        let headings = RefCell::new(Vec::new());
        for task in self.by_id.iter() {
            let family = &task.family;
            family.course.flush(|heading| {
                headings.borrow_mut().push(family.journal.put(COURSES, [(family.id.clone(), Some(heading))]));
            });
        }
        let scores = common.store().and_then(|store| common.block_on(store.standings.share()));
        let headings = common.block_on(Saved::all(headings.into_inner()));
        if let Err(error) = scores.and(headings).and(common.keeper.remember()) {
            tracing::error!("{error}");
        }
    }

    fn tasks_at_desk(&self) -> (HashSet<String>, Vec<String>) {
        let docket = self.docket.lock();
        let held = docket.open_holds().map(|it| (it.root_task.clone(), it.hold.call.route.task.clone()));
        let grants = docket.grants().values().map(|record| record.grant.unverified());
        held.chain(grants.filter_map(|it| Some((docket.hold(&it.hold)?.root_task.clone(), it.task.clone())))).unzip()
    }

    async fn tend(&'static self, shared: &'static Shared) {
        for tick in 0_u64.. {
            tokio::time::sleep(TICK).await;
            let _tried_again = tokio::task::spawn_blocking(move || shared.common.keeper.remember()).await;
            if self.check_reachable().is_err() {
                continue;
            }
            // Whatever fails here is tried again, and calls report a Redis that is away.
            let _ = tokio::join!(self.catch_up(), self.standings.share());
            let due = self.families_to_tend(shared, tick % STREAM_TICKS == 0);
            for batch in due.chunks(AT_ONCE) {
                join_all(batch.iter().map(tend_family)).await;
            }
            if tick % STREAM_TICKS == 0 {
                self.follow_opened(shared).await;
            }
            shared.books.retain(|_, book| Arc::strong_count(book) > 1);
        }
    }

    async fn follow_opened(&self, shared: &Shared) {
        let unmet: Vec<_> = shared.opened.lock().iter().filter(|root| self.task(root).is_none()).cloned().collect();
        for batch in unmet.chunks(AT_ONCE) {
            let _tried_again = shared.follow_all(batch).await;
        }
    }

    fn families_to_tend(&self, shared: &Shared, checks_streams: bool) -> Vec<Arc<Family>> {
        let (mut due, mut roots) = (HashMap::new(), Vec::new());
        for task in self.by_id.iter() {
            let is_held = Arc::strong_count(task.value()) > 1 + usize::from(task.is_implicit());
            if checks_streams && is_held {
                due.insert(task.family.id.clone(), task.family.clone());
            }
            roots.extend(task.record.parent.is_none().then(|| task.family.clone()));
        }
        let (now, idle) = (Timestamp::now().as_millisecond(), shared.common.idle());
        for family in roots {
            family.course.flush(|heading| family.save_heading(heading));
            let used = now - family.last_use.idle().as_millis() as i64;
            if used - family.used.load(SeqCst) > (idle / USES_NOTED).as_millis() as i64 {
                family.used.store(used, SeqCst);
                drop(family.journal.put(USED, [(String::new(), Some(&used))]));
            }
            if family.bell.is_awaited() || family.casefile.needs_summary() {
                due.insert(family.id.clone(), family);
            }
        }
        due.into_values().collect()
    }
}

impl Shared {
    async fn follow_all(&self, roots: &[String]) -> Result<(), StoreError> {
        let following: Vec<_> = roots.iter().map(|root| self.follow(root)).collect();
        try_join_all(following).await.map(drop)
    }

    fn hear(&self, name: &str) {
        let fixed = [&self.desk, &self.standings].into_iter().find(|book| book.place.name == name).cloned();
        if let Some(book) = fixed.or_else(|| self.books.get(name).map(|book| book.clone())) {
            drop(book.refresh());
        }
    }
}

impl Family {
    fn is_idle_everywhere(&self, idle: Duration) -> bool {
        let unused = Timestamp::now().as_millisecond() - self.used.load(SeqCst);
        self.last_use.idle() > idle && unused > (idle + idle / USES_NOTED + TICK).as_millis() as i64
    }
}

async fn tend_family(family: &Arc<Family>) {
    let _tried_again = match family.casefile.needs_summary() {
        true => family.casefile.sum_up(&family.journal).await,
        false => family.journal.refresh().await,
    };
}
