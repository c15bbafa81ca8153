//! Opening tasks, finding them by their tokens, and bringing them back after a restart.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use warden_model::{Scope, Secret};
use warden_pipeline::plan::Plan;
use warden_registry::{
    CardChain,
    delegation::{Bounds, Caps, Excess, SlotKey, Term, Token},
};

use super::{
    Ending, Family, Saved, Store, StoreError, Task, TaskRecord,
    casefile::Casefiles,
    family::Record,
    journal::{self, Contents, Entry},
    shared,
    task::Slot,
};
use crate::{identity::Identity, permit::Unreceipted, random};

/// With a token, and as many again without.
const MOST_TASKS: usize = 200_000;

pub struct Opening {
    pub identity: Identity,
    pub objective: Option<String>,
    pub plan: Option<Arc<Plan>>,
    /// None leaves the agent's own.
    pub scope: Option<Scope>,
    pub ttl: Duration,
    pub is_renewable: bool,
    pub cards: Option<Arc<CardChain>>,
}

/// None leaves the parent's.
pub struct Delegation {
    pub scope: Option<Scope>,
    pub ttl: Option<Duration>,
    pub is_renewable: bool,
    pub cards: Option<Arc<CardChain>>,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("too many tasks are open: a gateway holds 200,000, and a task and its children number 1024 at most")]
    Full,
    #[error("its parent task has closed")]
    Orphan,
    #[error(transparent)]
    Excess(#[from] Excess),
    #[error(transparent)]
    Unreceipted(#[from] Unreceipted),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Store {
    pub fn task_of_token(&self, token: &str) -> Option<Arc<Task>> {
        let token = Token::parse(token)?;
        let task = self.task(token.task)?;
        let is_genuine = task.slot.as_ref()?.lock().key.as_ref()?.issued(&self.token_secret, &token);
        (is_genuine && !task.has_expired()).then_some(task)
    }

    /// The task of a caller that has no task token. It is saved once it has seen or spent something.
    pub async fn implicit_task(&self, identity: &Identity) -> Result<Arc<Task>, StoreError> {
        if let Some(task) = self.implicit.get(identity) {
            return Ok(task.clone());
        }
        if let Some(shared) = &self.shared {
            return Box::pin(shared.implicit_task(self, identity)).await;
        }
        let create = || {
            let root = TaskRecord::implicit();
            let record = Record::new(identity.clone(), None, root.clone());
            let family = Family::unsaved(&root.id, record, self.journal.clone());
            self.index(root, &family, None, None)
        };
        Ok(self.implicit.entry(identity.clone()).or_insert_with(create).clone())
    }

    /// As [`Self::implicit_task`], with what other replicas have changed.
    pub async fn current_implicit_task(&self, identity: &Identity) -> Result<Arc<Task>, StoreError> {
        let known = self.implicit_task(identity).await?;
        Ok(self.current(known.clone()).await?.unwrap_or(known))
    }

    /// As [`Self::implicit_task`], for end users, whom no config counts. None if there are too many.
    pub async fn users_task(&self, identity: &Identity) -> Result<Option<Arc<Task>>, StoreError> {
        let known = self.implicit.get(identity).map(|task| task.clone());
        if known.is_some() || self.implicit.len() >= MOST_TASKS {
            return Ok(known);
        }
        self.implicit_task(identity).await.map(Some)
    }

    /// It does not wait for the disk. If the machine fails first, the token is dead and has spent nothing.
    pub async fn open_root(&self, opening: Opening) -> Result<(Arc<Task>, Secret), OpenError> {
        let root = TaskRecord { cards: opening.cards, ..TaskRecord::root(opening.scope) };
        let (slot, token) = self.new_slot(&root, Some(opening.ttl), opening.is_renewable)?;
        let mut record = Record::new(opening.identity, opening.objective, root.clone());
        record.plan = opening.plan;
        let entries = [Entry::new(journal::FAMILIES, root.id.clone(), Some(&record)), slot.entry(&root.id)];
        if let Some(shared) = &self.shared {
            let entries = entries.into_iter().collect::<Result<Vec<_>, _>>().map_err(journal::failed)?;
            shared.create_book(&root.id, entries).await?;
            shared.opened.lock().insert(root.id.clone());
            drop(self.journal.put(shared::OPENED, [(root.id.clone(), Some(&()))]));
            let task = self.task(&root.id).ok_or(OpenError::Orphan)?;
            return Ok((self.confirm(task, Saved::all([])).await?, token));
        }
        let saved = self.journal.commit_promptly(entries);
        let family = Family::new(&root.id, record, None, &mut Casefiles::default(), self.journal.clone());
        Ok((self.confirm(self.index(root, &family, None, Some(slot)), saved).await?, token))
    }

    /// A child shares its parent's objective, limits and taint.
    pub async fn open_child(
        &self,
        parent: &Arc<Task>,
        delegation: Delegation,
        caps: Caps,
    ) -> Result<(Arc<Task>, Secret), OpenError> {
        let (journal, mut child) = (&parent.family.journal, parent.record.child(delegation.scope));
        if self.is_shared() {
            child.id = shared::kin_id(&child.root);
        }
        let turn = journal.turn().await?;
        child.cards = child.cards.or(delegation.cards);
        let (slot, token) = self.new_slot(&child, delegation.ttl, delegation.is_renewable)?;
        let wanted = Bounds { tools: child.scope.as_deref(), expires: slot.term.map(|term| term.expires) };
        Bounds { tools: parent.record.scope.as_deref(), expires: parent.expires() }.narrow(wanted)?;
        if parent.is_implicit() {
            // So that the log holds the whole chain.
            self.attest(parent, "opened")?;
        }
        let (saved, task) = parent.family.adopt(&child, caps, || {
            let entries = [Entry::new(journal::CHILDREN, child.id.clone(), Some(&child)), slot.entry(&child.id)];
            (journal.commit_promptly(entries), self.index(child.clone(), &parent.family, Some(parent), Some(slot)))
        })?;
        drop(turn);
        Ok((self.confirm(task, saved).await?, token))
    }

    /// Tasks that expired meanwhile come back too, so that their ending is seen.
    pub(super) fn restore_tasks(&self, saved: &mut Contents, casefiles: &mut Casefiles) -> Result<(), StoreError> {
        let mut slots: BTreeMap<String, Slot> = saved.take(journal::SLOTS)?;
        let mut courses = saved.take(journal::COURSES)?;
        for (id, record) in saved.take::<Record>(journal::FAMILIES)? {
            let (root, slot) = (record.root.clone(), slots.remove(&id));
            if !root.is_implicit && slot.is_none() {
                self.journal.remove(journal::FAMILIES, id);
                continue;
            }
            let family = Family::new(&id, record, courses.remove(&id), casefiles, self.journal.clone());
            let task = self.index(root, &family, None, slot);
            if task.is_implicit() {
                self.implicit.insert(family.identity.clone(), task);
            }
        }
        let mut children: Vec<TaskRecord> = saved.take(journal::CHILDREN)?.into_values().collect();
        children.sort_by_key(|child| child.depth);
        for child in children {
            let (parent, slot) = (child.parent.as_deref().and_then(|id| self.task(id)), slots.remove(&child.id));
            let adopted = parent.zip(slot).and_then(|(parent, slot)| {
                let index = || self.index(child.clone(), &parent.family, Some(&parent), Some(slot));
                parent.family.adopt(&child, Caps::WIDEST, index).ok()
            });
            if adopted.is_none() {
                drop(self.erase([child.id.as_str()]));
            }
        }
        drop(self.erase(slots.keys().map(String::as_str)));
        Ok(())
    }

    fn new_slot(
        &self,
        task: &TaskRecord,
        ttl: Option<Duration>,
        is_renewable: bool,
    ) -> Result<(Slot, Secret), OpenError> {
        if self.open_slots.load(Relaxed) >= MOST_TASKS {
            return Err(OpenError::Full);
        }
        let key = SlotKey::new(random::bytes());
        let token = key.issue(&self.token_secret, &task.root, &task.id);
        let term = ttl.map(|ttl| Term::new(Timestamp::now(), ttl));
        Ok((Slot { key: Some(key), term, renewal: ttl.filter(|_| is_renewable) }, token))
    }

    async fn confirm(&self, task: Arc<Task>, saved: Saved) -> Result<Arc<Task>, OpenError> {
        let confirmed = match self.attest(&task, "opened") {
            Ok(()) => saved.await.map_err(OpenError::from),
            Err(error) => Err(error.into()),
        };
        confirmed.inspect_err(|_| drop(self.close(&task, Ending::Closed)))?;
        Ok(task)
    }

    pub(super) fn index(
        &self,
        record: TaskRecord,
        family: &Arc<Family>,
        parent: Option<&Arc<Task>>,
        slot: Option<Slot>,
    ) -> Arc<Task> {
        self.open_slots.fetch_add(usize::from(slot.is_some()), Relaxed);
        let (family, parent, slot) = (family.clone(), parent.cloned(), slot.map(Mutex::new));
        let task = Arc::new(Task { record, family, closed: Default::default(), parent, slot });
        self.by_id.insert(task.record.id.clone(), task.clone());
        self.reschedule(&task, None, task.term());
        task
    }
}
