//! Writes what the programs refused in the journal of the tree that tried it.

use std::{collections::HashMap, io, sync::Arc};

use aya::maps::{MapData, RingBuf};
use parking_lot::Mutex;
use warden_model::{Attempt, Culprit};

use super::shared::{Denial, EXECUTE, WRITE};
use crate::linux::{
    journal::{Journal, Witness},
    ring::Ring,
};

pub struct Denials {
    ring: Ring,
    journals: Arc<Mutex<HashMap<u64, Arc<Journal>>>>,
}

impl Denials {
    pub fn new(ring: RingBuf<MapData>) -> io::Result<Self> {
        let journals = Arc::<Mutex<HashMap<u64, Arc<Journal>>>>::default();
        let subscribers = journals.clone();
        let hear = move |denial: Denial| {
            let Some(journal) = subscribers.lock().get(&denial.cgroup).cloned() else { return };
            let attempt = match denial.need {
                WRITE => Attempt::Write,
                EXECUTE => Attempt::Execute,
                _ => Attempt::Read,
            };
            journal.note(attempt, &path(&denial), Some(Culprit { pid: denial.pid, name: text(&denial.process) }));
        };
        // SAFETY: any bytes are a valid denial.
        Ok(Self { ring: unsafe { Ring::new(ring, hear) }?, journals })
    }

    pub fn subscribe(&self, cgroup: u64, journal: &Arc<Journal>) {
        self.journals.lock().insert(cgroup, journal.clone());
    }

    pub fn unsubscribe(&self, cgroup: u64) {
        self.journals.lock().remove(&cgroup);
    }

    pub fn deliver(&self) {
        self.ring.deliver();
    }
}

fn path(denial: &Denial) -> String {
    let start = if denial.is_whole == 0 { "…" } else { "" };
    let names = denial.names.iter().rev().map(|name| text(name)).filter(|name| !name.is_empty());
    format!("{start}/{}", names.collect::<Vec<_>>().join("/"))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}
