//! The state that a root task shares with all the tasks below it.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, LazyLock, atomic::AtomicI64},
    time::Instant,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use warden_model::{Digest, Label, Patience};
use warden_pipeline::{
    Finding, Strikes,
    owed::Debts,
    plan::Plan,
    watchtower::{Pulse, Watch},
};
use warden_provenance::{Arrival, Perceived, memory::Recall};
use warden_registry::delegation::{Caps, LARGEST_FAMILY};

use super::{
    Bell, OpenError, Task, TaskRecord,
    casefile::{Casefile, Casefiles},
    journal::{self, Journal, StoreError},
    shared::STRIKES,
};
use crate::{
    identity::Identity,
    idle::LastUse,
    permit::{HandedOver, Modification},
    random,
    semantics::{Course, Heading},
};

const MOST_SERVER_TASKS: usize = 1024;

pub struct Family {
    /// The root task's.
    pub id: String,
    pub identity: Identity,
    pub objective: Option<String>,
    pub plan: Option<Arc<Plan>>,
    pub last_use: LastUse,
    pub course: Course,
    pub casefile: Casefile,
    pub(super) strikes: Mutex<Strikes>,
    pub bell: Bell,
    pub pulse: Mutex<Pulse>,
    state: Mutex<State>,
    /// When any replica last used it, roughly, in milliseconds since 1970.
    pub(super) used: AtomicI64,
    pub(super) journal: Journal,
}

struct State {
    record: Record,
    /// The open tasks, parents first. Children are saved one by one, apart from the record.
    tasks: Vec<TaskRecord>,
    /// The label that a restart would find. None until the family is on disk.
    saved_label: Option<Label>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    identity: Identity,
    objective: Option<String>,
    pub plan: Option<Arc<Plan>>,
    pub root: TaskRecord,
    /// The worst of everything that has reached the agent.
    pub seen: Label,
    /// For the fingerprints of its secrets.
    pub key: [u8; 16],
    server_tasks: VecDeque<ServerTask>,
    /// A policy has taken something out of a result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_had_redaction: bool,
    pub owed: Debts<HandedOver>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch: Option<Box<Watch>>,
}

/// One of MCP's own tasks: work that a server is doing for a call. Only the Warden task that made the call may see it.
#[derive(Clone, Serialize, Deserialize)]
pub struct ServerTask {
    pub id: String,
    pub server: String,
    pub owner: String,
    pub label: Label,
    pub modification: Option<Arc<Modification>>,
}

impl Family {
    pub(super) fn new(
        id: &str,
        record: Record,
        heading: Option<Heading>,
        casefiles: &mut Casefiles,
        journal: Journal,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: id.to_owned(),
            identity: record.identity.clone(),
            objective: record.objective.clone(),
            plan: record.plan.clone(),
            last_use: LastUse::default(),
            bell: Bell::default(),
            pulse: Mutex::default(),
            course: Course::new(heading),
            casefile: casefiles.restore(id, record.key, record.seen.integrity),
            strikes: Mutex::default(),
            used: AtomicI64::new(0),
            state: Mutex::new(State { saved_label: Some(record.seen), tasks: vec![record.root.clone()], record }),
            journal,
        })
    }

    pub(super) fn unsaved(id: &str, record: Record, journal: Journal) -> Arc<Self> {
        let family = Self::new(id, record, None, &mut Casefiles::default(), journal);
        family.state.lock().saved_label = None;
        family
    }

    pub fn seen(&self) -> Label {
        self.state.lock().record.seen
    }

    /// Records content and its label. The content must not reach the agent unless this succeeds.
    pub async fn perceive(&self, arrival: Arrival<'_>, recall: Option<&Recall>) -> Result<Perceived, StoreError> {
        if self.journal.is_shared() {
            let perceived = Box::pin(self.casefile.perceive_for_all(arrival, recall, &self.journal)).await?;
            return self.observe(perceived.label).await.map(|()| perceived);
        }
        let read = || self.casefile.perceive(arrival, recall, &self.journal);
        let (perceived, writing) = crate::long_work::run(arrival.content.raw().len(), read)?;
        crate::company::wait(0).await;
        self.journal.spill().write().map_err(journal::failed)?;
        self.observe(perceived.label).await?;
        if let Some(writing) = writing {
            self.casefile.confirm(writing).await?;
        }
        Ok(perceived)
    }

    /// Adds what the person has just asked for to the objective. It cannot excuse anything that was read before it.
    pub async fn report_prompt(&self, prompt: &str) -> Result<(), StoreError> {
        self.ensure_saved().await?;
        let saved = match self.journal.is_shared() {
            true => self.casefile.report_prompt_to_all(prompt, &self.journal).await,
            false => self.casefile.report_prompt(prompt, &self.journal).await,
        };
        self.bell.ring(|news| news.context += 1);
        saved
    }

    /// Counts a denied call, and says if it is one too many. Nothing waits for other replicas to hear of it.
    pub fn strike(&self, call: Digest, patience: Patience) -> Result<(), Finding> {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let mut strikes = self.strikes.lock();
        if !self.journal.is_shared() {
            return strikes.add(call, START.elapsed(), patience);
        }
        strikes.add(call, super::since_1970(), patience)?;
        drop(self.journal.put(STRIKES, [(String::new(), Some(&*strikes))]));
        Ok(())
    }

    /// Takes another replica's version of the record.
    pub(super) fn absorb(&self, stored: Record) {
        let State { record, saved_label, .. } = &mut *self.state.lock();
        *saved_label = Some(saved_label.unwrap_or_default().join(stored.seen));
        *record = Record { seen: record.seen.join(stored.seen), ..stored };
    }

    async fn observe(&self, label: Label) -> Result<(), StoreError> {
        {
            let mut state = self.state.lock();
            if state.saved_label.is_some_and(|saved| saved.join(label) == saved) {
                return Ok(());
            }
            state.record.seen = state.record.seen.join(label);
        }
        Box::pin(self.save(|_| ())).await
    }

    pub fn has_had_redaction(&self) -> bool {
        self.state.lock().record.has_had_redaction
    }

    pub async fn note_redaction(&self) -> Result<(), StoreError> {
        if self.has_had_redaction() { Ok(()) } else { self.save(|record| record.has_had_redaction = true).await }
    }

    pub async fn remember(&self, task: ServerTask) -> Result<(), StoreError> {
        let add = |record: &mut Record| {
            if record.server_tasks.len() == MOST_SERVER_TASKS {
                record.server_tasks.pop_front();
            }
            record.server_tasks.push_back(task);
        };
        self.save(add).await
    }

    /// Drift only advises, so nothing waits for this to be written.
    pub fn save_heading(&self, heading: &Heading) {
        let state = self.state.lock();
        if !state.tasks.is_empty() {
            drop(self.journal.put(journal::COURSES, [(self.id.clone(), Some(heading))]));
        }
    }

    /// Whether `descendant` is `ancestor` or one of the tasks below it.
    pub fn descends(&self, descendant: &str, ancestor: &str) -> bool {
        let state = self.state.lock();
        let parent = |id: &&str| state.tasks.iter().find(|task| task.id == *id)?.parent.as_deref();
        std::iter::successors(Some(descendant), parent).any(|id| id == ancestor)
    }

    pub async fn ensure_saved(&self) -> Result<(), StoreError> {
        self.journal.check_writable().await?;
        self.observe(Label::default()).await
    }

    pub(super) async fn save<T>(&self, change: impl FnOnce(&mut Record) -> T) -> Result<T, StoreError> {
        let turn = self.journal.turn().await?;
        let ((output, label), saved) = self.change(|record| (change(record), record.seen));
        drop(turn);
        saved.await?;
        let saved_label = &mut self.state.lock().saved_label;
        *saved_label = Some(saved_label.unwrap_or_default().join(label));
        Ok(output)
    }

    /// Adds a child, unless its parent has closed. `index` runs under the lock, so that no close can miss it.
    pub(super) fn adopt<T>(&self, child: &TaskRecord, caps: Caps, index: impl FnOnce() -> T) -> Result<T, OpenError> {
        let tasks = &mut self.state.lock().tasks;
        if !tasks.iter().any(|task| Some(&task.id) == child.parent.as_ref()) {
            return Err(OpenError::Orphan);
        }
        caps.admit(child.depth - 1, tasks.iter().filter(|task| task.parent == child.parent).count())?;
        if tasks.len() == LARGEST_FAMILY {
            return Err(OpenError::Full);
        }
        tasks.push(child.clone());
        Ok(index())
    }

    /// Takes out a task and all below it.
    pub(super) fn remove_subtree(&self, id: &str) -> Vec<TaskRecord> {
        let mut gone = HashSet::from([id.to_owned()]);
        let falls = |task: &mut TaskRecord| {
            task.id == id
                || (task.parent.as_ref().is_some_and(|parent| gone.contains(parent)) && gone.insert(task.id.clone()))
        };
        self.state.lock().tasks.extract_if(.., falls).collect()
    }

    /// For a look at the record, or a change that need not be saved.
    pub(super) fn with_record<T>(&self, visit: impl FnOnce(&mut Record) -> T) -> T {
        visit(&mut self.state.lock().record)
    }

    /// Queues the write under the same lock as the change, so that the disk sees changes in order.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Record) -> T) -> (T, journal::Saved) {
        let State { record, tasks, .. } = &mut *self.state.lock();
        let output = change(record);
        (output, self.journal.put(journal::FAMILIES, [(self.id.clone(), Some(&*record).filter(|_| !tasks.is_empty()))]))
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
        Self {
            identity,
            objective,
            plan: None,
            root,
            seen: Label::default(),
            key: random::bytes(),
            server_tasks: VecDeque::new(),
            has_had_redaction: false,
            owed: Debts::default(),
            watch: None,
        }
    }
}
