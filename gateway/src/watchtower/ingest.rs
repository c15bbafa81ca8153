//! Producers' events. A batch is judged and stored before it is answered, so a producer that retries loses none.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use warden_pipeline::watchtower::{Anomaly, Fate, GRACE, Severity, Signal, Watch};
use warden_registry::{Event, SignedEvent};

use super::{highest_read, now, report};
use crate::{
    catalog::Catalog,
    gateway::Gateway,
    store::{StoreError, Subject},
};

pub const LARGEST_BATCH: usize = 512 << 10;
pub const MOST_EVENTS: usize = 256;

/// The most that is kept of an event's own words, in bytes.
pub const LONGEST_TEXT: usize = 256;

/// An event can overtake the call that caused it, which some replica's next round has yet to store.
const SECOND_LOOK: Duration = Duration::from_millis(400);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    pub events: Vec<SignedEvent>,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// One for each event, in the order sent.
    pub results: Vec<Fate>,
}

pub enum Rejection {
    Malformed(String),
    Forged(String),
}

/// An event that its producer signed, and may send.
pub struct Verified {
    event: Event,
    /// None if it needs no explaining.
    slack: Option<Duration>,
}

/// The events about one subject, each with its place in the batch.
struct Group {
    subject: Subject,
    /// They name a task that is not open, so there are no numbers to check, and nothing to tighten.
    is_stray: bool,
    events: Vec<(usize, Verified)>,
}

impl Gateway {
    /// One bad event refuses the batch, so a forger pays for one check of a signature.
    pub fn verify_events(&self, catalog: &Catalog, body: &[u8]) -> Result<Vec<Verified>, Rejection> {
        let batch: Batch = serde_json::from_slice(body).map_err(|error| Rejection::Malformed(error.to_string()))?;
        if batch.events.len() > MOST_EVENTS {
            return Err(Rejection::Malformed(format!("a batch holds {MOST_EVENTS} events at most")));
        }
        batch.events.iter().map(|signed| self.verify_event(catalog, signed)).collect()
    }

    pub async fn ingest(&'static self, events: Vec<Verified>) -> Result<Answer, StoreError> {
        let mut results = vec![Fate::NoTask; events.len()];
        let mut named = BTreeMap::<_, Vec<_>>::new();
        for (at, verified) in events.into_iter().enumerate() {
            named.entry((verified.event.agent.clone(), verified.event.task.clone())).or_default().push((at, verified));
        }
        self.watch_round();
        let judged = named.into_iter().map(|((agent, task), events)| self.take_events(agent.into(), task, events));
        for fates in join_all(judged.collect::<Vec<_>>()).await {
            fates?.into_iter().for_each(|(at, fate)| results[at] = fate);
        }
        Ok(Answer { results })
    }

    fn verify_event(&self, catalog: &Catalog, signed: &SignedEvent) -> Result<Verified, Rejection> {
        let mut event = signed.unverified().map_err(Rejection::Malformed)?;
        if event.task.as_ref().is_some_and(|id| id.len() != 32 || !id.bytes().all(|byte| byte.is_ascii_hexdigit())) {
            return Err(Rejection::Malformed("`task` is a task's id; leave it out if you know only the agent".into()));
        }
        let known = catalog.config.watchtower.producers.get(&event.producer);
        let reason = match known {
            None => "an event names a producer that is not in `watchtower.producers`",
            Some(producer) if !signed.is_by(&producer.key) => "an event is not signed by its producer's `key`",
            Some(producer) if !producer.planes.contains(&event.plane) => {
                "an event is on a plane that is not in its producer's `planes`"
            }
            Some(producer) if !producer.agents.contains(&event.agent) => {
                "an event is about an agent that is not in its producer's `agents`"
            }
            Some(producer) => {
                for text in [&mut event.actor, &mut event.action] {
                    let masked = catalog.secrets.mask_text(text);
                    *text = masked[..masked.floor_char_boundary(LONGEST_TEXT)].to_owned();
                }
                return Ok(Verified { event, slack: producer.explained_by.is_some().then_some(producer.slack) });
            }
        };
        let anomaly = Anomaly::new(Signal::ForgedEvent, Severity::Medium, event.plane, reason.into());
        self.report(None, Anomaly { producer: known.map(|_| event.producer), ..anomaly });
        Err(Rejection::Forged(reason.into()))
    }

    async fn take_events(
        &'static self,
        agent: Arc<str>,
        task: Option<String>,
        mut events: Vec<(usize, Verified)>,
    ) -> Result<Vec<(usize, Fate)>, StoreError> {
        events.sort_by_key(|(_, verified)| verified.event.number);
        let open = match &task {
            Some(id) => self.store.find(id).await?.filter(|open| open.family.identity.agent == agent),
            None => self.store.refresh_desk().await.map(|()| None)?,
        };
        let is_stray = task.is_some() && open.is_none();
        let subject = open.map_or(Subject::Agent(agent), |open| Subject::Family(open.family.clone()));
        let group = Group { subject, is_stray, events };
        let is_doubtful = |watch: &Watch| {
            let mut events = group.events.iter().map(|(_, verified)| verified);
            events.any(|Verified { event, slack }| watch.has_had(event).is_none() && !watch.explains(event, *slack))
        };
        if self.store.with_watch(&group.subject, is_doubtful) {
            tokio::time::sleep(SECOND_LOOK).await;
            self.store.refresh_watch(&group.subject).await?;
        }
        let (fates, found, stored) = match self.store.with_watch(&group.subject, |watch| group.dismiss(watch)) {
            Some((fates, found)) => (fates, found, Ok(())),
            None => self.admit(&group).await,
        };
        found.into_iter().for_each(|anomaly| self.report(Some(&group.subject), anomaly));
        stored?;
        let taken = group.events.iter().zip(&fates).filter(|(_, fate)| !matches!(fate, Fate::Replayed { .. }));
        taken.for_each(|((_, verified), _)| report::count_events(verified.event.plane, 1));
        Ok(group.events.iter().map(|(at, _)| *at).zip(fates).collect())
    }

    async fn admit(&'static self, group: &Group) -> (Vec<Fate>, Vec<Anomaly>, Result<(), StoreError>) {
        let mut fates = Vec::new();
        let admit = |watch: &mut Watch| {
            let found: Vec<_>;
            (fates, found) = group.events.iter().map(|(_, it)| watch.admit(&it.event, it.slack, now())).unzip();
            found.into_iter().flatten().collect()
        };
        let (found, stored) = self.settle_after(&group.subject, admit).await;
        if self.store.with_watch(&group.subject, Watch::is_waiting) {
            tokio::spawn(self.report_missing(group.subject.clone()));
        }
        (fates, found, stored)
    }

    /// If this fails, the subject's next batch does it.
    async fn report_missing(&'static self, subject: Subject) {
        tokio::time::sleep(GRACE + Duration::from_millis(10)).await;
        if self.store.with_watch(&subject, Watch::is_waiting) {
            let (found, _stored) = self.settle_after(&subject, |_| Vec::new()).await;
            found.into_iter().for_each(|anomaly| self.report(Some(&subject), anomaly));
        }
    }

    async fn settle_after(
        &self,
        subject: &Subject,
        change: impl FnOnce(&mut Watch) -> Vec<Anomaly>,
    ) -> (Vec<Anomaly>, Result<(), StoreError>) {
        let (crossings, mut found) = (self.catalog.load().config.watchtower.crossings, Vec::new());
        let seen = if let Subject::Family(family) = subject { highest_read(family.seen()) } else { None };
        let settle = |watch: &mut Watch| {
            found = change(watch);
            found.extend(watch.settle(now(), seen, crossings));
            watch.forget_tasks(|task| self.store.task(task).is_none());
        };
        let stored = self.store.change_watch(subject, settle).await;
        (found, stored)
    }
}

impl Group {
    /// Judges the events if they change no record. Whoever has seen a batch can send it again, which must write nothing.
    fn dismiss(&self, watch: &Watch) -> Option<(Vec<Fate>, Vec<Anomaly>)> {
        let events = self.events.iter().map(|(_, verified)| verified);
        if self.is_stray {
            let unexplained = events.filter(|it| !watch.explains(&it.event, it.slack));
            let found = unexplained.map(|it| Anomaly::unexplained(&it.event, Severity::Medium)).collect();
            return Some((vec![Fate::NoTask; self.events.len()], found));
        }
        events
            .map(|it| Some((Fate::Replayed { next: watch.has_had(&it.event)? }, Anomaly::replayed(&it.event))))
            .collect()
    }
}
