//! Fetches the embeddings that drift is worked out from.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use warden_embedder::{Embedder, Embedding};
use warden_model::Digest;
use warden_pipeline::interrogation::drift::{Trajectory, describe_together};

use super::Semantics;
use crate::store::Family;

/// Calls further back than this weigh under 6% of a trajectory, so they are not worth embedding late.
const MOST_UNSETTLED: usize = 8;
const MOST_REMEMBERED: usize = 16;

/// A task's drift, and the calls that it does not yet account for.
#[derive(Default)]
pub struct Course {
    unsettled: Mutex<VecDeque<String>>,
    scheduled: AtomicBool,
    heading: Mutex<Option<Heading>>,
    score: Mutex<Option<f32>>,
    /// The task's latest embeddings. The same passage is often in doubt for several calls.
    remembered: Mutex<VecDeque<(Digest, Embedding)>>,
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
        Self { heading: Mutex::new(heading), ..Self::default() }
    }

    pub(super) fn embed(&self, embedder: &Embedder, text: &str) -> Result<Embedding, String> {
        let digest = Digest::of(text);
        if let Some((_, known)) = self.remembered.lock().iter().find(|(known, _)| *known == digest) {
            return Ok(known.clone());
        }
        let embedding = embedder.embed(text).map_err(|error| error.to_string())?;
        push_within(&mut self.remembered.lock(), (digest, embedding.clone()), MOST_REMEMBERED);
        Ok(embedding)
    }

    pub(super) fn likeness_to_objective(&self, call: &Embedding) -> Option<f32> {
        self.heading.lock().as_ref().map(|heading| heading.trajectory.likeness_to_objective(call.as_slice()))
    }
}

impl Semantics {
    /// Adds a call without waiting for it, and gives the drift as it last stood.
    pub fn note(&'static self, family: &Arc<Family>, objective: &str, call: String) -> Option<Reading> {
        push_within(&mut family.course.unsettled.lock(), call, MOST_UNSETTLED);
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
        self.run(move |embedder| settle_now(embedder, &family, &objective, call)).await
    }
}

fn settle_now(embedder: &Embedder, family: &Family, objective: &str, call: Option<String>) -> Result<Reading, String> {
    let embed = |text: &str| family.course.embed(embedder, text);
    let basis = Digest::of([embedder.model(), embedder.engine(), objective].join("\n"));
    let mut heading = family.course.heading.lock();
    let heading = match heading.take().filter(|heading| heading.basis == basis) {
        Some(kept) => heading.insert(kept),
        None => heading.insert(Heading { basis, trajectory: Trajectory::new(embed(objective)?.as_slice()) }),
    };
    let unsettled = std::mem::take(&mut *family.course.unsettled.lock());
    if !unsettled.is_empty() {
        let together = embed(&describe_together(unsettled.iter().map(String::as_str)))?;
        unsettled.iter().for_each(|_| heading.trajectory.advance(together.as_slice()));
    }
    if let Some(call) = call {
        heading.trajectory.advance(embed(&call)?.as_slice());
    }
    family.save_heading(heading);
    let score = *family.course.score.lock().insert(heading.trajectory.drift());
    Ok(reading(embedder, score))
}

fn push_within<T>(queue: &mut VecDeque<T>, item: T, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}

fn reading(embedder: &Embedder, score: f32) -> Reading {
    Reading { score, model: embedder.model(), engine: embedder.engine() }
}
