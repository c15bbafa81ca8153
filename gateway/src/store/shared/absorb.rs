//! Puts other replicas' changes into this one's memory. They have their receipts where they were made.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use warden_pipeline::judge::{GrantRecord, HoldRecord};
use warden_registry::delegation::Caps;

use super::{Book, Changes, OPENED, STRIKES, Subject, TOLD, USED, lessons::LESSONS};
use crate::{
    identity::Identity,
    store::{
        Ending, Family, Store, StoreError, Suspension, Task, TaskRecord, casefile::Casefiles, family::Record, journal,
        task::Slot,
    },
};

type Slots = BTreeMap<String, Option<Slot>>;

impl Store {
    pub(super) fn absorb(&self, book: &Arc<Book>, mut changes: Changes) -> Result<(), StoreError> {
        match &book.subject {
            Subject::Family(root) => self.absorb_family(book, root, changes),
            Subject::Counter { .. } => self.absorb_counters(&mut changes),
            Subject::Desk => self.absorb_desk(changes),
            Subject::Standings => self.standings.absorb(changes),
            Subject::Memory => Ok(()),
        }
    }

    pub(super) fn absorb_ending(&self, book: &Arc<Book>) {
        if let (Subject::Family(root), Some(shared)) = (&book.subject, &self.shared) {
            // A forged token can name a child as its root, and no book is that child's.
            if self.task(root).is_some_and(|task| task.record.parent.is_none()) {
                self.absorb_closing(root);
            }
            shared.books.remove_if(root, |_, current| Arc::ptr_eq(current, book));
            if shared.opened.lock().remove(root) {
                self.journal.remove(OPENED, root.clone());
            }
        }
    }

    fn absorb_closing(&self, id: &str) {
        if let Some(task) = self.task(id) {
            drop(self.close(&task, Ending::Elsewhere));
        }
    }

    fn absorb_family(&self, book: &Arc<Book>, root: &str, mut changes: Changes) -> Result<(), StoreError> {
        let mut slots: Slots = changes.take(journal::SLOTS)?;
        let (family, new_root) = match (self.task(root), changes.take_one::<Record>(journal::FAMILIES)?) {
            (Some(known), record) => {
                record.into_iter().for_each(|record| known.family.absorb(record));
                (known.family.clone(), None)
            }
            (None, Some(record)) => {
                let (task, journal) = (record.root.clone(), self.journal.of(Some(book)));
                (Family::new(root, record, None, &mut Casefiles::default(), journal), Some(task))
            }
            (None, None) => return Ok(()),
        };
        let is_context = [journal::COUNTERS, LESSONS].into_iter().any(|kind| changes.has(kind));
        self.absorb_counters(&mut changes)?;
        family.casefile.absorb(&mut changes, family.with_record(|record| record.key))?;
        changes.take_one(journal::COURSES)?.into_iter().for_each(|heading| family.course.adopt(heading));
        changes.take_one(STRIKES)?.into_iter().for_each(|strikes| family.strikes.lock().join(strikes));
        family.used.fetch_max(changes.take_one(USED)?.unwrap_or_default(), SeqCst);
        if let Some(shared) = self.shared.as_ref().filter(|_| changes.has(TOLD)) {
            shared.told.fetch_add(1, SeqCst);
            family.bell.listen();
        }
        let children = changes.take(journal::CHILDREN)?;
        if let Some(record) = new_root {
            let task = self.index(record, &family, None, slots.remove(root).flatten());
            if task.is_implicit() {
                self.implicit.insert(family.identity.clone(), task);
            }
        }
        self.absorb_children(children, &mut slots);
        for (task, slot) in slots.into_iter().filter_map(|(id, slot)| self.task(&id).zip(slot)) {
            self.absorb_term(&task, &slot);
        }
        family.bell.ring(|news| news.context += u64::from(is_context));
        Ok(())
    }

    fn absorb_children(&self, children: BTreeMap<String, Option<TaskRecord>>, slots: &mut Slots) {
        children.iter().filter(|(_, child)| child.is_none()).for_each(|(id, _)| self.absorb_closing(id));
        let mut new: Vec<_> = children.into_values().flatten().filter(|child| self.task(&child.id).is_none()).collect();
        new.sort_by_key(|child| child.depth);
        for child in new {
            let parent = child.parent.as_deref().and_then(|id| self.task(id));
            if let Some((parent, slot)) = parent.zip(slots.remove(&child.id).flatten()) {
                let index = || self.index(child.clone(), &parent.family, Some(&parent), Some(slot));
                let _ends_with_its_parent = parent.family.adopt(&child, Caps::WIDEST, index);
            }
        }
    }

    fn absorb_term(&self, task: &Task, stored: &Slot) {
        if let Some(mut slot) = task.slot.as_ref().map(|slot| slot.lock()).filter(|slot| slot.key.is_some()) {
            self.reschedule(task, slot.term, stored.term);
            slot.term = stored.term;
        }
    }

    fn absorb_counters(&self, changes: &mut Changes) -> Result<(), StoreError> {
        for (key, counter) in changes.take(journal::COUNTERS)? {
            match counter {
                Some(counter) => self.counters.lock().insert(key, counter),
                None => self.counters.lock().remove(&key),
            };
        }
        Ok(())
    }

    fn absorb_desk(&self, mut changes: Changes) -> Result<(), StoreError> {
        self.absorb_watches(changes.take(crate::store::watches::WATCHES)?);
        for (key, suspension) in changes.take::<Suspension>(journal::SUSPENSIONS)? {
            let identity: Identity = serde_json::from_str(&key).map_err(super::failed)?;
            match suspension {
                Some(suspension) => drop(self.suspensions.insert(identity, suspension)),
                None => drop(self.suspensions.remove(&identity)),
            }
        }
        let (holds, grants) =
            (changes.take::<HoldRecord>(journal::HOLDS)?, changes.take::<GrantRecord>(journal::GRANTS)?);
        let holders = holds.values().flatten().map(|record| (record.root_task.clone(), 0));
        let grantees = grants.values().flatten().map(|record| (record.grant.unverified().task.clone(), 1));
        let concerned: Vec<(String, u64)> = holders.chain(grantees).collect();
        self.docket.lock().absorb(holds, grants);
        for (task, grants) in concerned.into_iter().filter_map(|(id, grants)| Some((self.task(&id)?, grants))) {
            task.family.bell.listen();
            task.family.bell.ring(|news| news.grants += grants);
        }
        Ok(())
    }
}
