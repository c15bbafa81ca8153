//! A family's dossier, and how each part of it is kept across restarts.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use warden_model::{Digest, Integrity};
use warden_provenance::{Arrival, Delta, Dossier, Evidence, Ledger, Perceived, memory::Recall};

use super::{
    journal::{self, Contents, Journal, Saved, StoreError},
    shared::Lessons,
    spill::Recovered,
};
use crate::long_work;

const BRIEFLY: Duration = Duration::from_millis(1);

pub struct Casefile {
    family: String,
    dossier: Mutex<Dossier>,
    /// The dossier holds more than the store does.
    is_ahead: AtomicBool,
    /// The keys of its fingerprints in the store.
    prints: Mutex<Vec<String>>,
    /// Fingerprints are fresh only once, so these go with each write until one has succeeded.
    unconfirmed: Mutex<BTreeMap<String, Delta>>,
    pub(super) lessons: Mutex<Lessons>,
}

/// Fingerprints on their way to the store.
pub struct Writing {
    keys: Vec<String>,
    saved: Saved,
}

/// Every family's casefile, as it was found at the start.
#[derive(Default)]
pub struct Casefiles {
    ledgers: BTreeMap<String, Ledger>,
    excerpts: BTreeMap<String, Vec<Evidence>>,
    prints: BTreeMap<String, Delta>,
    may_be_incomplete: bool,
}

impl Casefiles {
    pub fn take(saved: &mut Contents, recovered: Recovered) -> Result<Self, StoreError> {
        let mut excerpts: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (family, evidence) in saved.take(journal::EXCERPTS)?.into_iter().chain(recovered.excerpts) {
            excerpts.entry(family).or_default().push(evidence);
        }
        let (ledgers, prints) = (saved.take(journal::LEDGERS)?, saved.take(journal::PRINTS)?);
        Ok(Self { ledgers, excerpts, prints, may_be_incomplete: recovered.may_be_incomplete })
    }

    /// `seen` is the weakest source that the family has read.
    pub fn restore(&mut self, family: &str, key: [u8; 16], seen: Integrity) -> Casefile {
        let excerpts = self.excerpts.remove(family).unwrap_or_default();
        let its_own = format!("{family} ")..format!("{family}!");
        let (keys, deltas): (Vec<_>, Vec<_>) = self.prints.extract_if(its_own, |_, _| true).unzip();
        let mut dossier = Dossier::restore(key, self.ledgers.remove(family).unwrap_or_default(), &excerpts, &deltas);
        if self.may_be_incomplete {
            dossier.add_unexamined(seen);
        }
        let is_ahead = AtomicBool::new(self.may_be_incomplete || !excerpts.is_empty());
        Casefile {
            family: family.to_owned(),
            dossier: Mutex::new(dossier),
            is_ahead,
            prints: Mutex::new(keys),
            unconfirmed: Mutex::default(),
            lessons: Mutex::default(),
        }
    }
}

impl Casefile {
    pub fn dossier(&self) -> MutexGuard<'_, Dossier> {
        // A large result keeps it for long, and other tasks' calls must not wait for this thread meanwhile.
        self.dossier.try_lock_for(BRIEFLY).unwrap_or_else(|| long_work::run(usize::MAX, || self.dossier.lock()))
    }

    /// The content may go to the agent once the spill is written, and the writing that this gives is confirmed.
    pub fn perceive(
        &self,
        arrival: Arrival<'_>,
        recall: Option<&Recall>,
        journal: &Journal,
    ) -> Result<(Perceived, Option<Writing>), StoreError> {
        let mut dossier = self.dossier();
        let perceived = dossier.perceive_recalled(arrival, recall);
        let (mut unconfirmed, mut writing) = (self.unconfirmed.lock(), None);
        for delta in &perceived.fresh {
            let key = format!("{} {}", self.family, Digest::of(serde_json::to_vec(delta).unwrap_or_default()));
            self.prints.lock().push(key.clone());
            unconfirmed.insert(key, delta.clone());
        }
        if !unconfirmed.is_empty() {
            let records = unconfirmed.iter().map(|(key, delta)| (key.clone(), Some(delta)));
            let saved = Saved::all([self.save_ledger(&dossier, journal), journal.put(journal::PRINTS, records)]);
            writing = Some(Writing { keys: unconfirmed.keys().cloned().collect(), saved });
        } else if perceived.is_first_output {
            // If this is lost, the second schema check is only stricter, so the result need not wait.
            drop(self.save_ledger(&dossier, journal));
        }
        if let Some(excerpts) = dossier.latest_excerpts() {
            self.is_ahead.store(true, Relaxed);
            journal.spill().queue(&self.family, &excerpts).map_err(journal::failed)?;
        }
        Ok((perceived, writing))
    }

    pub async fn confirm(&self, Writing { keys, saved }: Writing) -> Result<(), StoreError> {
        saved.await?;
        let mut unconfirmed = self.unconfirmed.lock();
        keys.iter().for_each(|key| drop(unconfirmed.remove(key)));
        Ok(())
    }

    pub fn report_prompt(&self, prompt: &str, journal: &Journal) -> Saved {
        let mut dossier = self.dossier();
        dossier.report_prompt(prompt);
        self.save_ledger(&dossier, journal)
    }

    /// Stores the excerpts whole, if they have changed since that last succeeded.
    pub async fn fold(&self, journal: &Journal) -> Result<(), StoreError> {
        let saved = {
            let dossier = self.dossier();
            if !self.is_ahead.swap(false, Relaxed) {
                return Ok(());
            }
            drop(self.save_ledger(&dossier, journal));
            journal.put(journal::EXCERPTS, [(self.family.clone(), Some(&dossier.excerpts()))])
        };
        saved.await.inspect_err(|_| self.is_ahead.store(true, Relaxed))
    }

    pub fn erase(&self, journal: &Journal) {
        self.is_ahead.store(false, Relaxed);
        self.unconfirmed.lock().clear();
        drop(journal.put::<()>(journal::PRINTS, self.prints.lock().drain(..).map(|key| (key, None))));
        [journal::LEDGERS, journal::EXCERPTS].into_iter().for_each(|kind| journal.remove(kind, self.family.clone()));
    }

    fn save_ledger(&self, dossier: &Dossier, journal: &Journal) -> Saved {
        journal.put(journal::LEDGERS, [(self.family.clone(), Some(dossier.ledger()))])
    }
}

impl Casefiles {
    /// Removes what belongs to no family, as a close can race with a write.
    pub fn erase_rest(self, journal: &Journal) {
        drop(journal.put::<()>(journal::LEDGERS, self.ledgers.into_keys().map(|key| (key, None))));
        drop(journal.put::<()>(journal::EXCERPTS, self.excerpts.into_keys().map(|key| (key, None))));
        drop(journal.put::<()>(journal::PRINTS, self.prints.into_keys().map(|key| (key, None))));
    }
}
