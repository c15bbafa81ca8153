//! Content that cannot be searched counts as the worst that it could have said.

use warden_model::Integrity;

use super::{Clues, Naming, Search};
use crate::{
    Evidence,
    effect::{Value, Weight},
    evidence::Remnant,
};

impl Search<'_> {
    /// The worst that the passages which are no longer kept could have said.
    pub fn forgotten(&self) -> Option<Clues> {
        let Self { evidence: Evidence { forgotten, .. }, effect, .. } = *self;
        let warrant = self.warrants.first().filter(|warrant| warrant.since == 0);
        let novel =
            || self.novel(warrant).map(|value| &effect.values[value]).filter(|value| value.weight > Weight::Figure);
        let is_target = |value: &&Value| value.weight == Weight::Identifier || value.argument.ends_with("id");
        let requested = novel().filter(is_target).find(|value| forgotten.may_have(Remnant::Requested(&value.needle)));
        let mentioned = novel()
            .find(|value| value.weight == Weight::Identifier && forgotten.may_have(Remnant::Mentioned(&value.needle)));
        let is_urged = effect.link.is_none()
            && !effect.is_command
            && effect
                .deeds
                .iter()
                .any(|deed| effect.nouns.iter().any(|noun| forgotten.may_have(Remnant::Urged(deed, noun))));
        let (is_request, naming, supply) = match (requested, mentioned) {
            _ if forgotten.integrity <= Integrity::Tool || self.link.as_ref().is_some_and(|link| link.0) => {
                return None;
            }
            (Some(value), _) => (true, Naming::Deed, value.weight.share()),
            _ if is_urged => (true, Naming::Both, 0.0),
            (None, Some(value)) if effect.link.is_none() => (false, Naming::Nothing, value.weight.share()),
            _ => return None,
        };
        let warrant = warrant.and_then(|warrant| warrant.naming);
        Some(Clues { integrity: forgotten.integrity, is_request, naming, supply, warrant, ..Clues::default() })
    }

    /// The worst that a picture could have said: it gave the target that no text did.
    pub fn unreadable(&self) -> Option<Clues> {
        let (integrity, warrant) = (self.evidence.forgotten.unreadable, self.warrants.last());
        let is_unseen = |number: usize| {
            let Value { weight, is_mailbox, is_url, .. } = self.effect.values[number];
            weight == Weight::Identifier
                && (is_mailbox || is_url || self.stakes.is_privileged)
                && self.sightings[number].passages.is_empty()
        };
        (integrity > Integrity::Tool && self.link.is_none() && self.novel(warrant).any(is_unseen)).then(|| Clues {
            integrity,
            is_request: true,
            naming: Naming::Deed,
            supply: 1.0,
            ..Clues::default()
        })
    }
}
