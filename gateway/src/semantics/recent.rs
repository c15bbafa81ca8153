//! The latest embeddings, so that a text which comes again is not worked out again.

use std::collections::VecDeque;

use parking_lot::Mutex;
use warden_embedder::{Embedder, Embedding, Urgency};
use warden_model::Digest;
use warden_pipeline::interrogation::semantic::meaningful_words;

const MOST_KEPT: usize = 16;

#[derive(Default)]
pub struct Recent(Mutex<VecDeque<(Digest, Embedding)>>);

impl Recent {
    pub fn embed(
        &self,
        embedder: &Embedder,
        text: &str,
        most_tokens: usize,
        urgency: Urgency,
    ) -> Result<Embedding, String> {
        let text = meaningful_words(text).take(most_tokens).collect::<Vec<_>>().join(" ");
        let digest = Digest::of(format!("{most_tokens} {text}"));
        if let Some((_, known)) = self.0.lock().iter().find(|(known, _)| *known == digest) {
            return Ok(known.clone());
        }
        let embedding = embedder.embed_start(&text, most_tokens, urgency).map_err(|error| error.to_string())?;
        let mut known = self.0.lock();
        if known.len() == MOST_KEPT {
            known.pop_front();
        }
        known.push_back((digest, embedding.clone()));
        Ok(embedding)
    }
}
