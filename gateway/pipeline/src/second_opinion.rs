//! When a language model is asked about a call, and what its answer does. It can only hold a call that would pass.

use serde::Serialize;
use warden_model::{Risk, Stage};
use warden_registry::Grounds;

use crate::{Cause, Decision, Finding};

/// How far below its threshold the evidence against a call leaves the rules unsure, in hundredths.
const MARGIN: f32 = 20.0;

/// The same for every answer, so that a hold stays the same hold, and the agent learns nothing to try again with.
const REASON: &str = "untrusted text may have asked for it, and the `second_opinion` did not clear it";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SecondOpinion {
    pub answer: Answer,
    pub model: String,
    /// The model's words, or what went wrong. They are for people, and are never shown to the agent.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Allow,
    Hold,
    Slow,
    Down,
    Malformed,
    /// The call is too long to show whole, or holds a secret that cannot be masked.
    NotAsked,
    /// An earlier answer holds this call, and only a person can clear that.
    HeldEarlier,
}

impl Decision<'_> {
    /// Whether the call would pass, with nearly enough evidence that untrusted text asked for it.
    pub fn is_unsure(&self) -> bool {
        let asker = self.attribution.as_ref().and_then(|attribution| attribution.asker.as_ref());
        asker.is_some_and(|asker| ((asker.threshold - asker.score) * 100.0).round() <= MARGIN)
            && self.assessment.risk > Risk::Read
            && self.verdict().forwards()
    }

    pub fn add_second_opinion(&mut self, opinion: SecondOpinion) {
        if opinion.answer != Answer::Allow {
            self.add(Finding::new(Stage::Interrogation, Cause::SecondOpinion, REASON));
        }
        self.second_opinion = Some(Box::new(opinion));
    }
}

/// Whether a hold rests on a second opinion.
pub fn holds(grounds: &Grounds) -> bool {
    grounds.findings.iter().any(|concern| concern.cause == Cause::SecondOpinion.name())
}
