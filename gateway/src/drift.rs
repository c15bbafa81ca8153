//! Fetches the embeddings that drift is worked out from, off the threads that serve calls.

use std::{
    collections::VecDeque,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use warden_embedder::{Assets, Embedder};
use warden_model::Digest;
use warden_pipeline::interrogation::drift::Trajectory;

use crate::store::Family;

/// Calls further back than this weigh under 6% of a trajectory, so they are not worth embedding late.
const MOST_UNSETTLED: usize = 8;

pub struct Drift {
    assets: Option<Assets>,
    /// Loaded when a task first has an objective.
    embedder: OnceLock<Embedder>,
    loading: Mutex<()>,
    /// Reads take turns, which leaves a side effect at most one batch to wait for.
    background: Semaphore,
    /// The model runs one text at a time, so more threads would only wait, in the pool that reloads need.
    threads: Semaphore,
}

/// A task's drift, and the calls that it does not yet account for.
pub struct Course {
    unsettled: Mutex<VecDeque<String>>,
    scheduled: AtomicBool,
    heading: Mutex<Option<Heading>>,
    score: Mutex<Option<f32>>,
}

#[derive(Serialize, Deserialize)]
pub struct Heading {
    /// Of the objective, the model and the engine. Scores from different ones cannot be compared.
    basis: Digest,
    trajectory: Trajectory,
}

#[derive(Clone, Copy, Serialize)]
pub struct Reading {
    pub score: f32,
    pub model: &'static str,
    pub engine: &'static str,
}

impl Course {
    pub fn new(heading: Option<Heading>) -> Self {
        Self {
            unsettled: Mutex::default(),
            scheduled: AtomicBool::new(false),
            heading: Mutex::new(heading),
            score: Mutex::default(),
        }
    }

    fn push(&self, call: String) {
        let mut unsettled = self.unsettled.lock();
        if unsettled.len() == MOST_UNSETTLED {
            unsettled.pop_front();
        }
        unsettled.push_back(call);
    }
}

impl Drift {
    pub fn new(assets: Option<Assets>) -> Self {
        Self {
            assets,
            embedder: OnceLock::new(),
            loading: Mutex::default(),
            background: Semaphore::new(1),
            threads: Semaphore::new(4),
        }
    }

    /// Adds a call without waiting for it, and gives the drift as it last stood.
    pub fn note(&'static self, family: &Arc<Family>, objective: &str, call: String) -> Option<Reading> {
        family.course.push(call);
        if !family.course.scheduled.swap(true, Relaxed) {
            let (family, objective) = (family.clone(), objective.to_owned());
            tokio::spawn(async move {
                let _turn = self.background.acquire().await;
                family.course.scheduled.store(false, Relaxed);
                // The task's next side effect meets the same error, and is refused with it.
                let _ = self.settle(&family, &objective, None).await;
            });
        }
        Some(reading(self.embedder.get()?, (*family.course.score.lock())?))
    }

    /// The drift once every call so far, and `call`, is counted.
    pub async fn settle(
        &'static self,
        family: &Arc<Family>,
        objective: &str,
        call: Option<String>,
    ) -> Result<Reading, String> {
        let (family, objective) = (family.clone(), objective.to_owned());
        let thread = self.threads.acquire().await;
        let settled =
            tokio::task::spawn_blocking(move || (self.settle_now(&family, &objective, call), drop(thread)).0).await;
        settled.map_err(|error| error.to_string())?
    }

    fn settle_now(&self, family: &Family, objective: &str, call: Option<String>) -> Result<Reading, String> {
        let embedder = self.embedder()?;
        let embed = |text: &str| embedder.embed(text).map_err(|error| error.to_string());
        let basis = Digest::of([embedder.model(), embedder.engine(), objective].join("\n"));
        let mut heading = family.course.heading.lock();
        let heading = match heading.take().filter(|heading| heading.basis == basis) {
            Some(kept) => heading.insert(kept),
            None => heading.insert(Heading { basis, trajectory: Trajectory::new(embed(objective)?.as_slice()) }),
        };
        let unsettled = std::mem::take(&mut *family.course.unsettled.lock());
        for call in unsettled.into_iter().chain(call) {
            heading.trajectory.advance(embed(&call)?.as_slice());
        }
        family.save_heading(heading);
        let score = *family.course.score.lock().insert(heading.trajectory.drift());
        Ok(reading(embedder, score))
    }

    fn embedder(&self) -> Result<&Embedder, String> {
        let _one_loader = self.loading.lock();
        if let Some(embedder) = self.embedder.get() {
            return Ok(embedder);
        }
        let assets = self.assets.as_ref().ok_or("the embedding model has no folder; set HOME or `embedder.folder`")?;
        let embedder = Embedder::load(assets).map_err(|error| error.to_string())?;
        Ok(self.embedder.get_or_init(|| embedder))
    }
}

fn reading(embedder: &Embedder, score: f32) -> Reading {
    Reading { score, model: embedder.model(), engine: embedder.engine() }
}
