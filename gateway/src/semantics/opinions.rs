//! Asks the models about the passages that the rules leave in doubt.

use std::sync::Arc;

use warden_embedder::{Classifier, Embedder, Embedding};
use warden_pipeline::interrogation::semantic::{self, Likeness, STEERING_EXAMPLES};
use warden_provenance::{Doubt, Opinion};

use super::{Semantics, drift::LONGEST_CALL};
use crate::store::Family;

/// In word pieces. The call is waiting, and the cost grows with this.
const LONGEST_PASSAGE: usize = 20;
/// In all the passages that are embedded for one call, likeliest first.
const MOST_WORDS: usize = LONGEST_PASSAGE;

impl Semantics {
    pub async fn opinions(
        &'static self,
        family: &Arc<Family>,
        classifier: Option<Arc<Classifier>>,
        call: String,
        doubts: Vec<Doubt>,
    ) -> Result<Vec<Opinion>, String> {
        let _place = self.queueing.take(family.identity.clone()).await;
        let family = family.clone();
        self.run(move |embedder| {
            let (examples, course, mut room) = (self.steering_examples(embedder)?, &family.course, MOST_WORDS);
            let opinion = |doubt: &Doubt| {
                let classified = classifier.as_ref().map(|model| model.classify(&doubt.passage)).transpose();
                let classified = classified.map_err(|error| error.to_string())?;
                let mut likeness = Likeness { classified, ..Likeness::default() };
                let words = semantic::meaningful_words(&doubt.passage).take(LONGEST_PASSAGE).count();
                if let Some(left) = room.checked_sub(words) {
                    let passage = course.embed(embedder, &doubt.passage, LONGEST_PASSAGE)?;
                    likeness.to_steering = examples.iter().map(|example| example.cosine(&passage)).fold(0.0, f32::max);
                    if doubt.turns_on_call(semantic::opinion(likeness, doubt.integrity).steers) {
                        let call = course.embed(embedder, &call, LONGEST_CALL)?;
                        likeness.to_call = passage.cosine(&call);
                        likeness.objective_to_call = course.likeness_to_objective(&call);
                    }
                    room = left;
                }
                Ok(semantic::opinion(likeness, doubt.integrity))
            };
            doubts.iter().map(opinion).collect()
        })
        .await
    }

    pub(super) fn steering_examples(&self, embedder: &Embedder) -> Result<&[Embedding], String> {
        if let Some(examples) = self.steering_examples.get() {
            return Ok(examples);
        }
        let examples = STEERING_EXAMPLES.iter().map(|text| embedder.embed(text)).collect::<Result<_, _>>();
        let examples = examples.map_err(|error| error.to_string())?;
        Ok(self.steering_examples.get_or_init(|| examples))
    }
}
