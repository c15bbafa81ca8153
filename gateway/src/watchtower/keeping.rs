//! Stores what the consumer has observed, in order for each subject, however long the store takes.

use std::{collections::hash_map::Entry, sync::atomic::Ordering::Relaxed, time::Duration};

use warden_pipeline::watchtower::{Anomaly, Observation, Watch};

use crate::{
    gateway::Gateway,
    store::{Subject, Task},
};

/// For each subject.
const MOST_UNSTORED: usize = 256;
const RETRY_AFTER: Duration = Duration::from_millis(250);

pub(super) struct Noted {
    observation: Observation,
    task: Option<String>,
}

impl Gateway {
    pub(super) fn note(&'static self, subject: Subject, observation: Observation, task: &Task) {
        let noted = Noted { observation, task: Some(task.record.id.clone()) };
        match self.watchtower.unstored.lock().entry(subject.key()) {
            Entry::Occupied(waiting) if waiting.get().iter().any(|it| it.observation == noted.observation) => {}
            Entry::Occupied(waiting) if waiting.get().len() >= MOST_UNSTORED => {
                self.watchtower.dropped.fetch_add(1, Relaxed);
            }
            Entry::Occupied(mut waiting) => waiting.get_mut().push(noted),
            Entry::Vacant(none) => {
                none.insert(vec![noted]);
                tokio::spawn(self.keep(subject));
            }
        }
    }

    async fn keep(&'static self, subject: Subject) {
        let key = subject.key();
        while let Some(mut batch) = self.take_unstored(&key) {
            let mut found = Vec::new();
            loop {
                let crossings = self.catalog.load().config.watchtower.crossings;
                let change = |watch: &mut Watch| found = observe_all(watch, &mut batch, crossings);
                if self.store.change_watch(&subject, change).await.is_ok() {
                    break;
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
            found.into_iter().for_each(|anomaly| self.report(Some(&subject), anomaly));
        }
    }

    fn take_unstored(&self, key: &str) -> Option<Vec<Noted>> {
        let mut unstored = self.watchtower.unstored.lock();
        let batch = unstored.get_mut(key).map(std::mem::take).filter(|batch| !batch.is_empty());
        if batch.is_none() {
            unstored.remove(key);
        }
        batch
    }
}

/// After a failed write the record may or may not have the change, so the batch keeps what it found for another try.
fn observe_all(watch: &mut Watch, batch: &mut [Noted], crossings: usize) -> Vec<Anomaly> {
    let observe = |noted: &mut Noted| {
        let anomaly = Anomaly { task: noted.task.clone(), ..watch.observe(&noted.observation, crossings)? };
        noted.observation = Observation::Found(anomaly.clone());
        Some(anomaly)
    };
    batch.iter_mut().filter_map(observe).collect()
}
