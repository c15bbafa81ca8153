//! WatchTower's records. A family's is kept with it, and an agent's on the desk.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use warden_pipeline::watchtower::{Severity, Watch};

use super::{Family, Store, StoreError, family::Record};

pub(super) const WATCHES: &str = "watches";

/// What an anomaly can stand against.
#[derive(Clone)]
pub enum Subject {
    Family(Arc<Family>),
    /// With all its tasks.
    Agent(Arc<str>),
}

impl Subject {
    pub fn agent(&self) -> &str {
        match self {
            Self::Family(family) => &family.identity.agent,
            Self::Agent(agent) => agent,
        }
    }

    pub fn root_task(&self) -> Option<&str> {
        if let Self::Family(family) = self { Some(&family.id) } else { None }
    }

    pub fn key(&self) -> String {
        self.root_task().map_or_else(|| format!("agent {}", self.agent()), Into::into)
    }
}

impl Family {
    /// As this replica last heard of it.
    pub fn with_watch<T>(&self, read: impl FnOnce(&Watch) -> T) -> T {
        self.with_record(|record| read(or_blank(record.watch.as_deref())))
    }
}

impl Store {
    /// As this replica last heard of it.
    pub fn with_watch<T>(&self, subject: &Subject, read: impl FnOnce(&Watch) -> T) -> T {
        match subject {
            Subject::Family(family) => family.with_watch(read),
            Subject::Agent(agent) => read(or_blank(self.watches.get(&**agent).as_deref())),
        }
    }

    pub async fn refresh_watch(&self, subject: &Subject) -> Result<(), StoreError> {
        match subject {
            Subject::Family(family) => family.journal.refresh().await,
            Subject::Agent(_) => self.refresh_desk().await,
        }
    }

    /// `change` may have run even if this fails.
    pub async fn change_watch(&self, subject: &Subject, change: impl FnOnce(&mut Watch)) -> Result<(), StoreError> {
        match subject {
            Subject::Family(family) => {
                let change = |record: &mut Record| change(record.watch.get_or_insert_default());
                if self.task(&family.id).is_some() {
                    return family.save(change).await;
                }
                // What a task did just before it ended is still reported.
                family.with_record(change);
                Ok(())
            }
            Subject::Agent(agent) => {
                let saved = self.turn_at_desk().await.map(|_turn| {
                    let mut watch = self.watches.entry(agent.to_string()).or_default();
                    change(&mut watch);
                    self.desk().put(WATCHES, [(agent.to_string(), Some(&*watch))])
                });
                saved?.await
            }
        }
    }

    /// The agents, and the families that this replica has met, with an anomaly standing.
    pub fn flagged(&self) -> Vec<Subject> {
        let agents = self.watches.iter().map(|watch| Subject::Agent(watch.key().as_str().into()));
        let roots = self.by_id.iter().filter(|task| task.record.parent.is_none());
        let mut all: Vec<_> = agents.chain(roots.map(|task| Subject::Family(task.family.clone()))).collect();
        all.retain(|subject| self.with_watch(subject, |watch| watch.severity > Severity::None));
        all
    }

    pub(super) fn absorb_watches(&self, watches: BTreeMap<String, Option<Watch>>) {
        for (agent, watch) in watches {
            self.watches.insert(agent, watch.unwrap_or_default());
        }
    }
}

fn or_blank(watch: Option<&Watch>) -> &Watch {
    static BLANK: LazyLock<Watch> = LazyLock::new(Watch::default);
    watch.unwrap_or_else(|| &BLANK)
}
