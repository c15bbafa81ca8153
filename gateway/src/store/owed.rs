//! The results that a family's agent has yet to report, kept with the family.

use warden_model::{Integrity, Label};
use warden_pipeline::owed::Owed;

use super::{Family, Store, StoreError, Task, family::Record};
use crate::permit::HandedOver;

impl Store {
    /// Records the label of a result before the agent has it, and that the result is owed.
    /// `filed` runs at the moment from which the store answers for the call's outcome.
    pub async fn expect_result(
        &self,
        task: &Task,
        label: Label,
        owed: Owed<HandedOver>,
        filed: impl FnOnce(),
    ) -> Result<(), StoreError> {
        let add = |record: &mut Record| {
            filed();
            record.seen = record.seen.join(label);
            let mut abandoned = self.abandoned.lock();
            abandoned.extend(record.owed.add(owed));
            if task.closed.is_cancelled() && task.record.parent.is_none() {
                abandoned.extend(record.owed.take_all());
            }
        };
        task.family.save(add).await
    }

    /// The calls whose results can no longer be reported, each once.
    pub fn take_abandoned(&self) -> Vec<Owed<HandedOver>> {
        std::mem::take(&mut self.abandoned.lock())
    }

    pub(super) fn abandon_results(&self, family: &Family) {
        let owed = family.with_record(|record| record.owed.take_all());
        self.abandoned.lock().extend(owed);
    }
}

impl Family {
    /// The weakest source of a result that is overdue.
    pub fn unreported(&self) -> Option<Integrity> {
        self.with_record(|record| record.owed.unexamined(|| jiff::Timestamp::now().as_millisecond()))
    }
}

impl Task {
    pub fn owed(&self) -> Vec<Owed<HandedOver>> {
        self.family.with_record(|record| record.owed.of_task(&self.record.id).cloned().collect())
    }

    /// False if it was no longer owed.
    pub async fn settle(&self, receipt: &str) -> Result<bool, StoreError> {
        self.family.save(|record| record.owed.remove(receipt)).await
    }
}
