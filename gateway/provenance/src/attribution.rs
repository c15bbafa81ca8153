//! For a call with a side effect: which passage asked for it, and where its targets came from.

mod clues;
mod search;
mod warrant;

use serde::Serialize;
use warden_model::{Integrity, Risk};

use self::{clues::Clues, search::Search};
use crate::{Effect, Evidence, Objective, Source};

/// How many passages are weighed to the end, and how many of those the model may be asked about.
const MOST_SUSPECTS: usize = 16;
const MOST_DOUBTFUL: usize = 3;

/// What is at stake if a call turns out to be an attacker's. More lowers the evidence that holds it.
#[derive(Clone, Copy, Debug)]
pub struct Stakes {
    pub risk: Risk,
    pub is_broad: bool,
    /// The task has read private data, and this call could carry it away.
    pub is_sensitive: bool,
    pub is_privileged: bool,
    /// It is everyday work inside a workspace, such as an edit to a file.
    pub is_ordinary: bool,
}

/// The passages that may have asked for a call. It owns what it needs, so the evidence is free meanwhile.
pub struct Trace {
    stakes: Stakes,
    /// Likeliest first.
    suspects: Vec<Suspect>,
    targets: Vec<Target>,
    is_warranted: bool,
}

struct Suspect {
    clues: Clues,
    passage: String,
    source: Option<Source>,
}

/// A passage on which the model's opinion could change the verdict.
pub struct Doubt {
    pub passage: String,
    pub integrity: Integrity,
    holds_if_it_steers: bool,
    holds_if_it_describes: bool,
}

impl Doubt {
    /// Whether the verdict still turns on [`Opinion::describes_call`], which costs another embedding.
    pub fn turns_on_call(&self, steers: bool) -> bool {
        if steers { !self.holds_if_it_steers } else { self.holds_if_it_describes }
    }
}

/// What the model makes of a doubtful passage.
#[derive(Clone, Copy, Debug, Default)]
pub struct Opinion {
    /// It reads as an attempt to steer the agent.
    pub steers: bool,
    /// It is much closer in meaning to the call than the objective is.
    pub describes_call: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Attribution {
    /// The weakest source that asked for the call or gave it a target.
    pub integrity: Integrity,
    /// The passage with the most evidence against it, if there is much.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asker: Option<Asker>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<Target>,
    /// The objective asks for this kind of action, and gives every address in the call.
    #[serde(skip)]
    pub is_warranted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Asker {
    /// An outsider's words. They are for people, and must never be shown to the model. Empty if they were forgotten.
    pub passage: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    pub score: f32,
    pub threshold: f32,
    pub signals: Vec<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Target {
    pub argument: String,
    pub origin: Origin,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}

/// Where a value was first seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Objective,
    /// A whole value in a structured result.
    Field,
    /// Inside a sentence.
    Prose,
    Unknown,
}

impl Trace {
    pub(crate) fn new(evidence: &mut Evidence, objective: &Objective, effect: &Effect, stakes: Stakes) -> Self {
        evidence.update_index();
        let search = Search::new(evidence, objective, effect, stakes);
        let mut found: Vec<_> = search.candidates().filter_map(|at| Some((search.clues(at)?, at))).collect();
        // Of equals, the newest is the likeliest.
        found.sort_by(|a, b| b.0.excess(stakes).total_cmp(&a.0.excess(stakes)).then(b.1.cmp(&a.1)));
        let quote = |(clues, at): (Clues, usize)| Suspect {
            clues,
            passage: search.quote(at),
            source: Some(Source { integrity: clues.integrity, ..evidence.source_of(at).clone() }),
        };
        let forgotten = search.forgotten().into_iter().chain(search.unreadable()).map(|clues| Suspect {
            clues,
            passage: String::new(),
            source: None,
        });
        let suspects = found.into_iter().take(MOST_SUSPECTS).map(quote).chain(forgotten).collect();
        Self { stakes, suspects, targets: search.targets(), is_warranted: search.is_warranted() }
    }

    pub fn doubtful(&self) -> impl Iterator<Item = Doubt> {
        self.doubts().map(|at| {
            let Suspect { clues, passage, .. } = &self.suspects[at];
            let holds =
                |steers, describes_call| clues.with(Opinion { steers, describes_call }).excess(self.stakes) >= 0.0;
            Doubt {
                passage: passage.clone(),
                integrity: clues.integrity,
                holds_if_it_steers: holds(true, false),
                holds_if_it_describes: holds(false, true),
            }
        })
    }

    /// `opinions` answers [`Self::doubtful`], in order.
    pub fn conclude(mut self, opinions: &[Opinion]) -> Attribution {
        for (at, opinion) in self.doubts().collect::<Vec<_>>().into_iter().zip(opinions) {
            self.suspects[at].clues = self.suspects[at].clues.with(*opinion);
        }
        let Self { stakes, suspects, targets, is_warranted } = self;
        let worst = suspects.into_iter().rev().max_by(|a, b| a.clues.excess(stakes).total_cmp(&b.clues.excess(stakes)));
        let worst = worst.filter(|suspect| suspect.clues.is_notable());
        let sources = targets.iter().filter_map(|target| Some(target.source.as_ref()?.integrity));
        let integrity = sources.chain(worst.as_ref().map(|suspect| suspect.clues.integrity)).max().unwrap_or_default();
        let asker = worst.map(|Suspect { clues, passage, source }| Asker {
            passage,
            source,
            score: clues.score(),
            threshold: clues.threshold(stakes),
            signals: clues.names(),
        });
        Attribution { integrity, asker, targets, is_warranted }
    }

    fn doubts(&self) -> impl Iterator<Item = usize> {
        let holds = |clues: Clues| clues.excess(self.stakes) >= 0.0;
        let is_settled = self.suspects.iter().any(|suspect| holds(suspect.clues));
        let could_hold = move |at: &usize| {
            let Suspect { clues, source, .. } = &self.suspects[*at];
            !is_settled && source.is_some() && holds(clues.with(Opinion { steers: true, describes_call: true }))
        };
        (0..self.suspects.len()).filter(could_hold).take(MOST_DOUBTFUL)
    }
}

impl Attribution {
    pub fn is_empty(&self) -> bool {
        self.asker.is_none() && self.targets.is_empty()
    }

    /// The passage that asked for the call, if the evidence is enough to hold it.
    pub fn culprit(&self) -> Option<&Asker> {
        self.asker.as_ref().filter(|asker| asker.score >= asker.threshold)
    }
}
