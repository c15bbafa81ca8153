//! Fetches the embeddings that drift is worked out from.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use warden_embedder::{Embedder, Embedding, Urgency};
use warden_model::Digest;
use warden_pipeline::interrogation::drift::Trajectory;
use warden_receipts::{Log, ReceiptId};

use super::{Semantics, recent::Recent};
use crate::store::{Family, Task};

/// Reads further back than this weigh under 6% of a trajectory, so they are not worth embedding late.
const MOST_READS: usize = 8;
const MOST_UNSETTLED: usize = 64;
/// Calls are embedded once their task has paused for this long, as it does whenever its model thinks.
const PAUSE: Duration = Duration::from_millis(50);
/// Between embeddings on a small machine, while side effects keep coming in other tasks.
const BREATHER: Duration = Duration::from_millis(25);
const LONGEST_FAREWELL: Duration = Duration::from_secs(2);

/// In word pieces, each of which takes the model about 0.1 ms.
pub(super) const LONGEST_CALL: usize = 12;

/// A task's drift, and the calls that it does not yet account for.
#[derive(Default)]
pub struct Course {
    unsettled: Mutex<VecDeque<Uncounted>>,
    scheduled: AtomicBool,
    is_busy: AtomicBool,
    is_unsaved: AtomicBool,
    heading: Mutex<Option<Heading>>,
    score: Mutex<f32>,
    /// The task's latest embeddings. The same passage is often in doubt for several calls.
    remembered: Recent,
}

pub struct Uncounted {
    /// As `describe` gives it. None for a held call that has been counted once.
    pub text: Option<String>,
    /// For a call with a side effect.
    pub report: Option<Report>,
}

/// Where a call's score is to be recorded.
pub struct Report {
    pub log: &'static Log,
    pub task: Arc<Task>,
    pub decision: ReceiptId,
}

#[derive(Serialize, Deserialize)]
pub struct Heading {
    /// Of the objective, the model and the engine. Scores from different ones cannot be compared.
    basis: Digest,
    trajectory: Trajectory,
}

/// What to count of the calls that are still waiting.
#[derive(Clone, Copy)]
pub enum Backlog {
    None,
    Each,
    Oldest,
}

#[derive(Clone, Copy, Serialize)]
pub struct Reading {
    pub score: f32,
    pub model: &'static str,
    pub engine: &'static str,
    /// The call that it is recorded with has not been counted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub before: bool,
}

impl Course {
    pub fn new(heading: Option<Heading>) -> Self {
        let score = Mutex::new(heading.as_ref().map_or(0.0, |heading| heading.trajectory.drift()));
        Self { heading: Mutex::new(heading), score, ..Self::default() }
    }

    pub(super) fn embed(&self, embedder: &Embedder, text: &str, most_tokens: usize) -> Result<Embedding, String> {
        self.remembered.embed(embedder, text, most_tokens, Urgency::Now)
    }

    /// Takes another replica's heading, unless this one is working on its own.
    pub fn adopt(&self, heading: Heading) {
        if let Some(mut own) = self.heading.try_lock() {
            *self.score.lock() = own.insert(heading).trajectory.drift();
        }
    }

    pub fn flush(&self, save: impl Fn(&Heading)) {
        if self.is_unsaved.swap(false, Relaxed) {
            self.heading.lock().as_ref().into_iter().for_each(save);
        }
    }

    pub(super) fn likeness_to_objective(&self, call: &Embedding) -> Option<f32> {
        self.heading.lock().as_ref().map(|heading| heading.trajectory.likeness_to_objective(call.as_slice()))
    }
}

impl Semantics {
    /// The drift as it last stood.
    pub fn standing(&self, family: &Family) -> Option<Reading> {
        Some(Reading { before: true, ..reading(self.embedder.get()?, *family.course.score.lock()) })
    }

    /// Adds a call without waiting for it.
    pub fn note(&'static self, family: &Arc<Family>, objective: &str, call: Uncounted) {
        if call.report.is_some() {
            self.last_side_effect.touch();
        }
        let mut unsettled = family.course.unsettled.lock();
        unsettled.push_back(call);
        let is_read = |call: &Uncounted| call.report.is_none();
        if unsettled.len() > MOST_UNSETTLED || unsettled.iter().filter(|call| is_read(call)).count() > MOST_READS {
            let dropped = unsettled.iter().position(is_read).unwrap_or(0);
            unsettled.remove(dropped);
        }
        family.course.is_busy.store(true, Relaxed);
        if !family.course.scheduled.swap(true, Relaxed) {
            self.catching_up.spawn(self.catch_up(family.clone(), objective.to_owned()));
        }
    }

    /// Gives the calls that are still uncounted a moment.
    pub async fn wind_down(&self) {
        self.catching_up.close();
        if tokio::time::timeout(LONGEST_FAREWELL, self.catching_up.wait()).await.is_err() {
            tracing::warn!("the latest calls of {} tasks are not counted in their drift", self.catching_up.len());
        }
    }

    /// Embeds a new task's objective, so that its first side effect need not wait for that.
    pub async fn anchor(&'static self, family: &Arc<Family>, objective: &str) -> Result<(), String> {
        self.run(|embedder| self.steering_examples(embedder).map(drop)).await?;
        self.settle(family, objective, Backlog::None, None).await.map(drop)
    }

    /// The drift once the backlog, and then `call`, is counted.
    pub async fn settle(
        &'static self,
        family: &Arc<Family>,
        objective: &str,
        backlog: Backlog,
        call: Option<String>,
    ) -> Result<Reading, String> {
        let _place = self.queueing.take(family.identity.clone()).await;
        let (family, objective) = (family.clone(), objective.to_owned());
        self.run(move |embedder| settle_now(embedder, &family, &objective, backlog, call)).await
    }

    async fn catch_up(&'static self, family: Arc<Family>, objective: String) {
        let course = &family.course;
        while course.is_busy.swap(false, Relaxed) {
            tokio::time::sleep(PAUSE).await;
        }
        let _turn = self.background.acquire().await;
        course.scheduled.store(false, Relaxed);
        let is_behind = || !course.scheduled.load(Relaxed) && !course.unsettled.lock().is_empty();
        while is_behind() {
            let has_room = course.unsettled.lock().len() < MOST_UNSETTLED / 2;
            if self.is_cramped && has_room && self.last_side_effect.idle() < PAUSE {
                tokio::time::sleep(BREATHER).await;
                if !is_behind() {
                    break;
                }
            }
            // After an error, the task's next side effect meets the same one, and is refused with it.
            if self.settle(&family, &objective, Backlog::Oldest, None).await.is_err() {
                course.unsettled.lock().clear();
            }
        }
    }
}

fn settle_now(
    embedder: &Embedder,
    family: &Family,
    objective: &str,
    backlog: Backlog,
    call: Option<String>,
) -> Result<Reading, String> {
    let course = &family.course;
    let basis = Digest::of([embedder.model(), embedder.engine(), objective].join("\n"));
    // Ahead of the lock, which the task's next call may need. It is then remembered.
    let oldest = || course.unsettled.lock().front()?.text.clone();
    if let Some(text) = matches!(backlog, Backlog::Oldest).then(oldest).flatten() {
        course.remembered.embed(embedder, &text, LONGEST_CALL, Urgency::Later)?;
    }
    let mut heading = course.heading.lock();
    let heading = match heading.take().filter(|heading| heading.basis == basis) {
        Some(kept) => heading.insert(kept),
        None => {
            let anchor = embedder.embed(objective).map_err(|error| error.to_string())?;
            heading.insert(Heading { basis, trajectory: Trajectory::new(anchor.as_slice()) })
        }
    };
    let mut calls = match backlog {
        Backlog::None => VecDeque::new(),
        Backlog::Oldest => course.unsettled.lock().pop_front().into_iter().collect(),
        Backlog::Each => std::mem::take(&mut *course.unsettled.lock()),
    };
    calls.push_back(Uncounted { text: call, report: None });
    // A write now would hold up other calls' receipts on their way to the disk, and no verdict rests on this score.
    let can_wait = !matches!(backlog, Backlog::Each);
    for Uncounted { text, report } in calls {
        if let Some(text) = text {
            heading.trajectory.advance(course.embed(embedder, &text, LONGEST_CALL)?.as_slice());
        }
        course.is_unsaved.store(can_wait, Relaxed);
        report.into_iter().for_each(|report| report.write(reading(embedder, heading.trajectory.drift())));
    }
    if !can_wait {
        family.save_heading(heading);
    }
    let score = heading.trajectory.drift();
    *course.score.lock() = score;
    Ok(reading(embedder, score))
}

impl Report {
    fn write(self, drift: Reading) {
        crate::permit::note(self.log, "drift", |receipt| {
            self.task.name_in(receipt);
            receipt.plain("decision", self.decision).value("drift", &drift);
        });
    }
}

fn reading(embedder: &Embedder, score: f32) -> Reading {
    Reading { score, model: embedder.model(), engine: embedder.engine(), before: false }
}
