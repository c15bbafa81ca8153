//! Callers' trust scores. Nothing waits for one to be written: changes are gathered, and saved together.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use dashmap::DashMap;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use warden_model::Digest;
use warden_pipeline::{
    Authority,
    trust::{Conduct, Deed, Reputation, Trust},
};

use super::{
    Saved, StoreError,
    journal::{Contents, Journal},
    shared::Changes,
};
use crate::identity::Identity;

pub(super) const KIND: &str = "standings";
/// Past this, a tenth of the end users' records are forgotten, the best first.
const MOST_RECORDS: usize = 10_000;

pub struct Standings {
    /// By a keyed hash, so that a call can look without building an [`Identity`].
    records: DashMap<u64, Record>,
    hasher: RandomState,
    is_in_use: AtomicBool,
    /// Held for each change, so that the disk sees them in order.
    unsaved: Mutex<HashSet<Identity>>,
    journal: Journal,
    /// Those that other replicas have not been given, to count again if one of them changes a record. Locked first.
    deeds: Mutex<Vec<(Identity, Unshared)>>,
    pub(super) has_deeds: Notify,
}

enum Unshared {
    /// `texts` are its action, task and evidence.
    Deed {
        time: Timestamp,
        conduct: Conduct,
        call: Digest,
        is_shared: bool,
        texts: [String; 3],
    },
    Ending {
        task: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Record {
    identity: Identity,
    standing: Reputation,
}

impl Standings {
    pub(super) fn restore(saved: &mut Contents, journal: Journal) -> Result<Self, StoreError> {
        let records = saved.take::<Record>(KIND)?;
        let is_in_use = AtomicBool::new(!records.is_empty());
        let all = Self {
            records: DashMap::new(),
            hasher: RandomState::new(),
            is_in_use,
            unsaved: Mutex::default(),
            journal,
            deeds: Mutex::default(),
            has_deeds: Notify::new(),
        };
        for record in records.into_values() {
            all.records.insert(all.hash(&record.identity), record);
        }
        Ok(all)
    }

    pub fn trust(&self, authority: &Authority<'_>) -> Trust {
        let hash = || self.hash_parts(authority.agent, authority.user.map(|user| (user.issuer, user.name)));
        let record = self.is_in_use.load(Relaxed).then(|| self.records.get(&hash())).flatten();
        record.map_or(Trust::NEW, |record| record.standing.score_in(authority.root_task, Timestamp::now()))
    }

    /// `read` must not change any standing.
    pub fn read<T>(&self, identity: &Identity, read: impl FnOnce(&Reputation) -> T) -> T {
        match self.records.get(&self.hash(identity)) {
            Some(record) => read(&record.standing),
            None => read(&Reputation::default()),
        }
    }

    /// The end users that have a record. Those that are flagged come first, and then the lowest.
    pub fn users(&self, now: Timestamp) -> Vec<Identity> {
        let users = self.records.iter().filter(|record| record.identity.user.is_some());
        let mut users: Vec<_> =
            users.map(|it| ((!it.standing.flagged, it.standing.score(now)), it.identity.clone())).collect();
        users.sort_by_key(|(rank, _)| *rank);
        users.into_iter().map(|(_, identity)| identity).collect()
    }

    pub fn add(&self, identity: &Identity, deed: Deed<'_>, now: Timestamp) {
        let mut deeds = self.deeds.lock();
        if self.count(identity, deed, now) && self.journal.is_shared() {
            let Deed { conduct, call, action, task, is_shared, evidence } = deed;
            let texts = [action, task, evidence].map(str::to_owned);
            deeds.push((identity.clone(), Unshared::Deed { time: now, conduct, call, is_shared, texts }));
            self.has_deeds.notify_one();
        }
    }

    pub(super) fn absorb(&self, mut changes: Changes) -> Result<(), StoreError> {
        let deeds = self.deeds.lock();
        for (key, record) in changes.take::<Record>(KIND)? {
            let identity: Identity =
                serde_json::from_str(&key).map_err(|error| StoreError::Shared(error.to_string()))?;
            match record {
                Some(record) => drop(self.records.insert(self.hash(&identity), record)),
                None => drop(self.records.remove(&self.hash(&identity))),
            }
            self.is_in_use.store(true, Relaxed);
            for (_, unshared) in deeds.iter().filter(|(caller, _)| *caller == identity) {
                match *unshared {
                    Unshared::Deed { time, conduct, call, is_shared, texts: [ref action, ref task, ref evidence] } => {
                        self.count(&identity, Deed { conduct, call, action, task, is_shared, evidence }, time)
                    }
                    Unshared::Ending { ref task } => self.forget(&identity, task),
                };
            }
        }
        Ok(())
    }

    pub(super) async fn share(&self) -> Result<(), StoreError> {
        if self.deeds.lock().is_empty() {
            return Ok(());
        }
        let (sent, saved) = {
            let _turn = self.journal.turn().await?;
            let mut deeds = self.deeds.lock();
            (std::mem::take(&mut *deeds), self.write())
        };
        saved.await.inspect_err(|_| drop(self.deeds.lock().splice(..0, sent)))
    }

    fn count(&self, identity: &Identity, deed: Deed<'_>, now: Timestamp) -> bool {
        let (mut unsaved, hash) = (self.unsaved.lock(), self.hash(identity));
        if let Some(mut record) = self.records.get_mut(&hash) {
            let counts = record.standing.add(deed, now);
            unsaved.extend(counts.then(|| identity.clone()));
            return counts;
        }
        let mut standing = Reputation::default();
        if !standing.add(deed, now) {
            return false;
        }
        if self.records.len() >= MOST_RECORDS {
            for user in self.users(now).into_iter().rev().take(MOST_RECORDS / 10) {
                self.records.remove(&self.hash(&user));
                unsaved.insert(user);
            }
        }
        self.records.insert(hash, Record { identity: identity.clone(), standing });
        self.is_in_use.store(true, Relaxed);
        unsaved.insert(identity.clone());
        true
    }

    pub(super) fn shift(&self, jump: SignedDuration) {
        let (mut unsaved, now) = (self.unsaved.lock(), Timestamp::now());
        for mut record in self.records.iter_mut() {
            unsaved.extend(record.standing.shift(jump, now).then(|| record.identity.clone()));
        }
    }

    pub fn forget_task(&self, identity: &Identity, task: &str) {
        let mut deeds = self.deeds.lock();
        if self.forget(identity, task) && self.journal.is_shared() {
            deeds.push((identity.clone(), Unshared::Ending { task: task.to_owned() }));
        }
    }

    fn forget(&self, identity: &Identity, task: &str) -> bool {
        let mut unsaved = self.unsaved.lock();
        let had =
            self.records.get_mut(&self.hash(identity)).is_some_and(|mut record| record.standing.forget_task(task));
        unsaved.extend(had.then(|| identity.clone()));
        had
    }

    pub async fn reset(&self, identity: &Identity) -> Result<(), StoreError> {
        let saved = {
            let _turn = self.journal.turn().await?;
            let (mut deeds, _in_order) = (self.deeds.lock(), self.unsaved.lock());
            deeds.retain(|(caller, _)| caller != identity);
            self.records.remove(&self.hash(identity));
            self.journal.put::<()>(KIND, [(identity.key(), None)])
        };
        saved.await
    }

    /// Replicas write theirs by [`Self::share`].
    pub fn save(&self) {
        if !self.journal.is_shared() {
            drop(self.write());
        }
    }

    fn write(&self) -> Saved {
        let mut unsaved = self.unsaved.lock();
        Saved::all(unsaved.drain().map(|identity| {
            let record = self.records.get(&self.hash(&identity));
            self.journal.put(KIND, [(identity.key(), record.as_deref())])
        }))
    }

    fn hash(&self, identity: &Identity) -> u64 {
        self.hash_parts(&identity.agent, identity.user.as_ref().map(|user| (&*user.issuer, &*user.name)))
    }

    fn hash_parts(&self, agent: &str, user: Option<(&str, &str)>) -> u64 {
        self.hasher.hash_one((agent, user))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::identity::User;

    #[test]
    fn invented_users_fill_no_memory_and_wash_out_no_worse_record() {
        let folder = tempfile::tempdir().unwrap();
        let (journal, mut saved, _) = Journal::open(&folder.path().join("store.redb")).unwrap();
        let (standings, now) = (Standings::restore(&mut saved, journal).unwrap(), Timestamp::now());
        let caller = |name: Option<String>| Identity {
            agent: "coder".into(),
            user: name.map(|name| Arc::new(User { issuer: "i".into(), name })),
        };
        let add = |identity: &Identity, conduct| {
            let call = Default::default();
            standings.add(identity, Deed { conduct, call, action: "", task: "", is_shared: false, evidence: "" }, now)
        };
        let (agent, hostile) = (caller(None), caller(Some("hostile".into())));
        add(&agent, Conduct::Slip);
        add(&hostile, Conduct::Denial);
        (0..MOST_RECORDS * 3 / 2).for_each(|n| add(&caller(Some(n.to_string())), Conduct::Refusal));
        assert!(standings.records.len() <= MOST_RECORDS);
        assert_eq!([agent, hostile].map(|it| standings.read(&it, |it| it.score(now).points())), [698, 660]);
    }
}
