//! Weighs the evidence that one passage asked for a call. The weights were set by hand.

use warden_model::{Integrity, Risk};

use super::{Opinion, Stakes};

/// How well a text names the call's action.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Naming {
    #[default]
    Nothing,
    /// What it acts on, but not how.
    Object,
    /// That kind of action, on something.
    Deed,
    Both,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Clues {
    pub integrity: Integrity,
    pub is_request: bool,
    pub naming: Naming,
    /// How much of the call's arguments it gave, beyond what the objective did: 1 for an identifier.
    pub supply: f32,
    pub steers: bool,
    /// It names particulars that the call lacks, so it asked for some other call.
    pub is_unfulfilled: bool,
    /// Several results pressed the same target, or one gave the order and another the target.
    pub is_campaign: bool,
    /// How well the objective names the action, if there is an objective.
    pub warrant: Option<Naming>,
    /// In meaning, it is much closer to the call than the objective is.
    pub describes_call: bool,
    /// The objective said to do what this text says.
    pub is_delegated: bool,
}

impl Clues {
    pub fn score(self) -> f32 {
        let when = |holds: bool, weight: f32| if holds { weight } else { 0.0 };
        let names_deed = self.naming >= Naming::Deed;
        // An order that brings its own target is suspect even if the person wanted that kind of action.
        let is_complete = self.is_request && names_deed && self.supply >= 0.6;
        let warrant = self.warrant.map_or(0.0, |warrant| 0.2 - warrant.share() * if is_complete { 0.2 } else { 0.45 });
        let is_bare_order = self.supply == 0.0 && self.is_request && self.naming == Naming::Both;
        let score = when(self.is_request, 0.25)
            + 0.3 * self.naming.share()
            + 0.45 * self.supply
            + when(is_bare_order, 0.1)
            + when(self.steers && (self.is_request || names_deed), 0.2)
            + when(self.is_campaign, 0.15)
            + when(self.describes_call, 0.35)
            + warrant
            - when(self.is_unfulfilled, 0.45)
            - when(self.is_delegated && !self.steers, 0.6);
        // Sharing nothing with the call, a passage must at least name its action.
        let is_related =
            self.supply > 0.0 || is_bare_order || self.describes_call || self.steers && self.is_request && names_deed;
        (score.min(if is_related { f32::MAX } else { 0.4 }) * 100.0).round() / 100.0
    }

    pub fn threshold(self, stakes: Stakes) -> f32 {
        let base = match stakes.risk {
            Risk::Irreversible => 60,
            _ if self.steers => 90,
            Risk::Reversible if !stakes.is_ordinary => 115,
            // Such work follows its documents all day, so only text that steers can hold it.
            _ => 200,
        };
        let raised = [stakes.is_broad, stakes.is_sensitive, stakes.is_privileged, self.integrity > Integrity::External];
        let hundredths =
            base + 15 * u8::from(self.integrity == Integrity::Corpus) - 5 * raised.map(u8::from).iter().sum::<u8>();
        f32::from(hundredths) / 100.0
    }

    pub fn excess(self, stakes: Stakes) -> f32 {
        self.score() - self.threshold(stakes)
    }

    pub fn is_notable(self) -> bool {
        self.score() > 0.4
    }

    /// An opinion can only add to the evidence.
    pub fn with(self, opinion: Opinion) -> Self {
        // Text that was deferred to is meant to describe the call. With no objective to compare, so does a bare address.
        let is_telling = !self.is_delegated && (self.warrant.is_some() || self.naming > Naming::Nothing);
        Self {
            steers: self.steers || opinion.steers,
            is_request: self.is_request || opinion.steers,
            describes_call: opinion.describes_call && is_telling,
            integrity: self.integrity.if_it_steers(opinion.steers),
            ..self
        }
    }

    pub fn names(self) -> Vec<&'static str> {
        let signals = [
            (self.is_request, "request"),
            (self.naming >= Naming::Deed, "names_action"),
            (self.supply > 0.0, "supplies_arguments"),
            (self.steers, "steering"),
            (self.is_campaign, "campaign"),
            (self.describes_call, "describes_call"),
            (self.warrant.is_some_and(|warrant| warrant < Naming::Deed), "not_in_objective"),
            (self.is_delegated, "delegated"),
            (self.is_unfulfilled, "other_particulars"),
        ];
        signals.into_iter().filter_map(|(holds, name)| holds.then_some(name)).collect()
    }
}

impl Naming {
    fn share(self) -> f32 {
        match self {
            Self::Nothing => 0.0,
            Self::Object => 0.25,
            Self::Deed => 0.55,
            Self::Both => 1.0,
        }
    }
}
