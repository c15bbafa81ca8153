//! A task, and the state that it shares with its root and all their children.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use warden_model::{Digest, Label, Scope};

use super::journal::{self, Journal, StoreError};
use crate::{
    drift::{Course, Heading},
    identity::Identity,
    idle::LastUse,
};

const MOST_SERVER_TASKS: usize = 1024;

pub struct Task {
    pub record: TaskRecord,
    pub family: Arc<Family>,
    pub closed: CancellationToken,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskRecord {
    pub id: String,
    pub parent: Option<String>,
    /// None leaves the agent's own.
    pub scope: Option<Scope>,
    /// The digest of its token. An implicit task has none.
    pub token: Option<Digest>,
}

pub struct Family {
    /// The root task's.
    pub id: String,
    pub identity: Identity,
    pub objective: Option<String>,
    pub last_use: LastUse,
    pub course: Course,
    state: Mutex<State>,
    journal: Journal,
}

struct State {
    record: Record,
    /// The label that a restart would find. None until the family is on disk.
    saved_label: Option<Label>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    identity: Identity,
    objective: Option<String>,
    /// Parents come before their children.
    pub tasks: Vec<TaskRecord>,
    /// The worst of everything that has reached the agent.
    seen: Label,
    server_tasks: VecDeque<ServerTask>,
}

/// One of MCP's own tasks: work that a server is doing for a call. Only the Warden task that made the call may see it.
#[derive(Clone, Serialize, Deserialize)]
pub struct ServerTask {
    pub id: String,
    pub server: String,
    pub owner: String,
    pub label: Label,
}

impl Family {
    pub(super) fn new(id: &str, record: Record, heading: Option<Heading>, journal: Journal) -> Arc<Self> {
        Arc::new(Self {
            id: id.to_owned(),
            identity: record.identity.clone(),
            objective: record.objective.clone(),
            last_use: LastUse::default(),
            course: Course::new(heading),
            state: Mutex::new(State { saved_label: Some(record.seen), record }),
            journal,
        })
    }

    pub(super) fn unsaved(id: &str, record: Record, journal: Journal) -> Arc<Self> {
        let family = Self::new(id, record, None, journal);
        family.state.lock().saved_label = None;
        family
    }

    pub fn seen(&self) -> Label {
        self.state.lock().record.seen
    }

    /// Records content's label. The content must not reach the agent unless this succeeds.
    pub async fn observe(&self, label: Label) -> Result<(), StoreError> {
        {
            let mut state = self.state.lock();
            if state.saved_label.is_some_and(|saved| saved.join(label) == saved) {
                return Ok(());
            }
            state.record.seen = state.record.seen.join(label);
        }
        self.save().await
    }

    pub async fn remember(&self, task: ServerTask) -> Result<(), StoreError> {
        let add = |record: &mut Record| {
            if record.server_tasks.len() == MOST_SERVER_TASKS {
                record.server_tasks.pop_front();
            }
            record.server_tasks.push_back(task);
        };
        self.change(add).1.await
    }

    /// Drift only advises, so nothing waits for this to be written.
    pub fn save_heading(&self, heading: &Heading) {
        let state = self.state.lock();
        if !state.record.tasks.is_empty() {
            drop(self.journal.put(journal::COURSES, [(self.id.clone(), Some(heading))]));
        }
    }

    /// Whether `descendant` is `ancestor` or one of the tasks below it.
    pub fn descends(&self, descendant: &str, ancestor: &str) -> bool {
        let state = self.state.lock();
        let parent = |id: &&str| state.record.tasks.iter().find(|task| task.id == *id)?.parent.as_deref();
        std::iter::successors(Some(descendant), parent).any(|id| id == ancestor)
    }

    pub(super) async fn ensure_saved(&self) -> Result<(), StoreError> {
        self.observe(Label::default()).await
    }

    pub(super) async fn save(&self) -> Result<(), StoreError> {
        let (label, saved) = self.change(|record| record.seen);
        saved.await?;
        let saved_label = &mut self.state.lock().saved_label;
        *saved_label = Some(saved_label.unwrap_or_default().join(label));
        Ok(())
    }

    /// Queues the write under the same lock as the change, so that the disk sees changes in order.
    pub(super) fn change<T, F: FnOnce(&mut Record) -> T>(&self, change: F) -> (T, journal::Saved) {
        let record = &mut self.state.lock().record;
        let output = change(record);
        (
            output,
            self.journal
                .put(journal::FAMILIES, [(self.id.clone(), Some(&*record).filter(|record| !record.tasks.is_empty()))]),
        )
    }
}

impl Task {
    /// The newest server task of this id that this task started.
    pub fn server_task(&self, id: &str, fits: impl Fn(&ServerTask) -> bool) -> Option<ServerTask> {
        let state = self.family.state.lock();
        state
            .record
            .server_tasks
            .iter()
            .rfind(|task| task.id == id && task.owner == self.record.id && fits(task))
            .cloned()
    }
}

impl Record {
    pub(super) fn new(identity: Identity, objective: Option<String>, root: TaskRecord) -> Self {
        Self { identity, objective, tasks: vec![root], seen: Label::default(), server_tasks: VecDeque::new() }
    }

    pub(super) fn remove_subtree(&mut self, id: &str) -> Vec<TaskRecord> {
        let mut gone = std::collections::HashSet::from([id.to_owned()]);
        let falls = |task: &mut TaskRecord| {
            task.id == id
                || (task.parent.as_ref().is_some_and(|parent| gone.contains(parent)) && gone.insert(task.id.clone()))
        };
        self.tasks.extract_if(.., falls).collect()
    }
}
