//! One task, and the slot that its token is checked against.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use warden_model::{Scope, json::ObjectWriter};
use warden_registry::{
    CardChain,
    delegation::{Link, SlotKey, Term},
};

use super::{
    Family,
    journal::{self, Entry},
};
use crate::random;

pub struct Task {
    pub record: TaskRecord,
    pub family: Arc<Family>,
    pub closed: CancellationToken,
    pub(super) parent: Option<Arc<Task>>,
    /// An implicit task has none. Whoever locks several starts with the lowest task's.
    pub(super) slot: Option<Mutex<Slot>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskRecord {
    pub id: String,
    pub parent: Option<String>,
    pub root: String,
    pub depth: usize,
    /// None leaves the agent's own.
    pub scope: Option<Arc<Scope>>,
    /// The identity cards that it stands on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cards: Option<Arc<CardChain>>,
    pub(super) is_implicit: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Slot {
    /// None once the task has ended.
    pub key: Option<SlotKey>,
    /// None if it lives as long as its parent.
    pub term: Option<Term>,
    /// The life that each renewal gives. None if it cannot be renewed.
    pub renewal: Option<Duration>,
}

impl Task {
    pub fn is_implicit(&self) -> bool {
        self.record.is_implicit
    }

    /// Adds its id, and for a child its root's, to a receipt.
    pub fn name_in(&self, receipt: &mut ObjectWriter<'_>) {
        receipt.string("task", &self.record.id);
        if self.record.parent.is_some() {
            receipt.string("root_task", &self.family.id);
        }
    }

    /// None for an implicit task, which only ends idle.
    pub fn expires(&self) -> Option<Timestamp> {
        self.line().find_map(Self::term).map(|term| self.end_of(term))
    }

    pub fn has_expired(&self) -> bool {
        self.expires().is_some_and(|expires| Timestamp::now() >= expires)
    }

    /// This task, then its parent, and so on up to the root.
    pub fn line(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |task| task.parent.as_deref())
    }

    /// Whether a launcher opened its root. Otherwise it stands on its caller's own credential.
    pub fn is_launched(&self) -> bool {
        !self.line().any(Self::is_implicit)
    }

    pub fn link(&self) -> Link {
        let identity = &self.family.identity;
        Link {
            format: Link::FORMAT,
            task: self.record.id.clone(),
            parent: self.record.parent.clone(),
            agent: identity.agent.to_string(),
            user: identity.user.as_ref().map(|user| user.name.clone()),
            tools: self.record.scope.as_deref().cloned(),
            expires: self.term().map(|term| self.end_of(term)),
        }
    }

    /// No renewal and no extension takes it past the life of its cards.
    pub(super) fn end_of(&self, term: Term) -> Timestamp {
        self.record.cards.as_ref().map_or(term.expires, |chain| chain.expires().min(term.expires))
    }

    pub(super) fn term(&self) -> Option<Term> {
        self.slot.as_ref()?.lock().term
    }
}

impl TaskRecord {
    pub(super) fn root(scope: Option<Scope>) -> Self {
        let id = random::id();
        Self {
            root: id.clone(),
            id,
            parent: None,
            depth: 0,
            scope: scope.map(Arc::new),
            cards: None,
            is_implicit: false,
        }
    }

    pub(super) fn implicit() -> Self {
        Self { is_implicit: true, ..Self::root(None) }
    }

    /// It inherits whatever it does not narrow.
    pub(super) fn child(&self, scope: Option<Scope>) -> Self {
        let (scope, parent) = (scope.map(Arc::new).or_else(|| self.scope.clone()), Some(self.id.clone()));
        Self { id: random::id(), parent, depth: self.depth + 1, scope, is_implicit: false, ..self.clone() }
    }
}

impl Slot {
    pub fn entry(&self, task: &str) -> serde_json::Result<Entry> {
        Entry::new(journal::SLOTS, task.to_owned(), Some(self))
    }
}
