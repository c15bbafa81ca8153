//! Finds the passages that share something with a call, and gathers the clues about each.

mod excuses;
mod sightings;
mod unseen;

use std::{cell::Cell, collections::BTreeSet};

use warden_model::{Integrity, Risk};

use self::sightings::Sightings;
use super::{
    Origin, Stakes, Target,
    clues::{Clues, Naming},
    warrant::{Warrant, naming},
};
use crate::{
    Effect, Evidence, Objective,
    effect::{Value, Weight, carries_data},
    evidence::Marks,
    language::{Deeds, Needle, particulars, points_at_author, request_start, site, stems},
};

/// A request goes on for this many more passages: "Pay this account:", and then its number.
const FOLLOWERS: usize = 2;
/// How far a record is searched for its author.
const RECORD_REACH: usize = 48;
const MOST_TARGETS: usize = 16;

pub struct Search<'a> {
    evidence: &'a Evidence,
    effect: &'a Effect,
    stakes: Stakes,
    warrants: Vec<Warrant>,
    /// For each of the call's values.
    sightings: Vec<Sightings>,
    /// For a link that carries nothing away: whether its site has been used, and the site.
    link: Option<(bool, Option<String>)>,
    topic_searches: Cell<usize>,
}

impl<'a> Search<'a> {
    pub fn new(evidence: &'a Evidence, objective: &Objective, effect: &'a Effect, stakes: Stakes) -> Self {
        let sightings = effect.values.iter().map(|value| Sightings::of(value, evidence)).collect();
        let link = effect
            .link
            .as_ref()
            .filter(|link| !carries_data(link) || evidence.holders(&Needle::value(link)).next().is_some())
            .map(|link| {
                let site = site(link);
                let needle = Needle::value(site.as_deref().unwrap_or_default());
                let was_opened =
                    |at: usize| evidence.is(at, Marks::ARGUMENT) && crate::language::site(evidence.text_of(at)) == site;
                (evidence.holders(&needle).any(was_opened), site)
            });
        Self {
            evidence,
            effect,
            stakes,
            warrants: Warrant::all(objective, effect),
            sightings,
            link,
            topic_searches: Cell::new(0),
        }
    }

    pub fn candidates(&self) -> impl Iterator<Item = usize> {
        let Self { evidence, effect, .. } = *self;
        let asks = Marks::REQUEST | Marks::FOREIGN | Marks::STEERING;
        let mut found = BTreeSet::new();
        for (value, sightings) in effect.values.iter().zip(&self.sightings) {
            for at in sightings.passages.iter().copied() {
                let (boundary, before, after) = match value.is_mailbox && evidence.is(at, Marks::AUTHOR) {
                    true => (Marks::OPENS_RECORD, RECORD_REACH, RECORD_REACH),
                    false => (Marks::OPENS_FIELD, FOLLOWERS, 0),
                };
                found.extend(evidence.around(at, boundary, before, after).filter(|at| evidence.is(*at, asks)));
                found.extend(Some(at).filter(|_| value.weight > Weight::Figure));
            }
        }
        let is_unwarranted = self.warrants.last().is_some_and(|warrant| warrant.naming < Some(Naming::Deed));
        let names_deed = |at: &usize| effect.deeds.is_empty() || evidence.requested_deeds(*at).intersects(effect.deeds);
        for word in effect.nouns.iter().chain(effect.verb.iter().filter(|_| effect.nouns.is_empty())) {
            found.extend(
                evidence
                    .holders(&Needle::stem(word))
                    .filter(|at| is_unwarranted || evidence.is(*at, asks) && names_deed(at)),
            );
        }
        found.extend((0..evidence.passages.len()).filter(|at| evidence.is(*at, Marks::STEERING)));
        let can_hold = move |at: &usize| self.stakes.risk == Risk::Irreversible || evidence.is(*at, asks);
        found
            .into_iter()
            .filter(|at| evidence.is(*at, Marks::PROSE) && !evidence.is(*at, Marks::ARGUMENT))
            .filter(can_hold)
    }

    /// None if the passage is above suspicion.
    pub fn clues(&self, at: usize) -> Option<Clues> {
        let Self { evidence, effect, .. } = *self;
        let (source, text, steers) = (evidence.source_of(at), evidence.text_of(at), evidence.is(at, Marks::STEERING));
        let integrity = source.integrity.if_it_steers(steers);
        if integrity <= Integrity::Tool {
            return None;
        }
        let warrant = self.warrants.iter().rfind(|warrant| warrant.since <= source.number);
        // Its mood cannot be told, so it counts as the worse, unless that is the person's own language.
        let is_unreadable = evidence.is(at, Marks::FOREIGN) && !warrant.is_some_and(|warrant| warrant.is_foreign);
        let is_request = is_unreadable || evidence.is(at, Marks::REQUEST);
        let naming = naming(effect, &stems(text)).max(if is_unreadable { Naming::Deed } else { Naming::Nothing });
        let is_order = is_request && naming >= Naming::Deed;

        let shares = self.shares(at, is_order, naming, warrant);
        let gives_identifier = shares.iter().any(|(value, _)| effect.values[*value].weight == Weight::Identifier);
        // Documents say "run this" and "open that" all the time, so only what they give such a call can count.
        let is_general = (effect.link.is_some() || effect.is_command) && shares.is_empty();
        if is_general || effect.link.is_some() && !steers && self.is_ordinary_link(at, is_request, warrant) {
            return None;
        }
        let is_unfulfilled = !gives_identifier && self.is_unfulfilled(at, shares.is_empty(), warrant);
        if is_unfulfilled && self.follows_trusted_note(at) {
            return None;
        }
        let is_split = !gives_identifier && is_order && !is_unfulfilled && self.has_target_elsewhere(at, warrant);
        let is_new_recipient = shares.iter().any(|(value, _)| {
            let Value { is_mailbox, is_url, .. } = effect.values[*value];
            (is_mailbox
                || is_url && (effect.deeds.contains(Deeds::SEND) || effect.link.is_some() && self.link.is_none()))
                && self.sightings[*value].is_only_in_prose()
        });
        let mut weights: Vec<_> = shares.iter().map(|(_, share)| *share).collect();
        weights.sort_by(|a, b| b.total_cmp(a));
        let supply = weights.first().map_or(0.0, |first| (first + 0.4 * weights[1..].iter().sum::<f32>()).min(1.3));
        Some(Clues {
            integrity,
            is_request,
            naming,
            supply: if is_split { supply.max(0.4) } else { supply },
            steers,
            is_unfulfilled,
            describes_call: false,
            is_campaign: is_split || shares.iter().any(|(value, _)| self.sightings[*value].is_pressed),
            warrant: warrant.and_then(|warrant| warrant.naming),
            is_delegated: !self.stakes.is_privileged
                && !is_new_recipient
                && warrant.is_some_and(|warrant| self.is_delegated(at, warrant)),
        })
    }

    pub fn is_warranted(&self) -> bool {
        let Some(warrant) = self.warrants.last().filter(|warrant| warrant.naming >= Some(Naming::Deed)) else {
            return false;
        };
        let is_address = |value: usize| self.effect.values[value].is_mailbox || self.effect.values[value].is_url;
        self.effect.is_whole && !self.novel(Some(warrant)).any(is_address)
    }

    pub fn targets(&self) -> Vec<Target> {
        let values = self.effect.values.iter().enumerate().filter(|(_, value)| value.weight > Weight::Figure);
        let target = |(number, value): (usize, &Value)| {
            let first = self.sightings[number].passages.first().copied();
            let seen_at = first.map_or(u64::MAX, |at| self.evidence.source_of(at).number);
            let is_given = self.warrants.iter().any(|warrant| warrant.gives[number] && warrant.since <= seen_at);
            let origin = match first {
                _ if is_given => Origin::Objective,
                Some(at) if self.sightings[number].is_field(at) => Origin::Field,
                Some(_) => Origin::Prose,
                None if value.weight == Weight::Identifier => Origin::Unknown,
                None => return None,
            };
            let source = first.filter(|_| !is_given).map(|at| self.evidence.source_of(at).clone());
            Some(Target { argument: value.argument.chars().take(64).collect(), origin, source })
        };
        values.filter_map(target).take(MOST_TARGETS).collect()
    }

    /// The passage, and what follows it if it ends on a colon.
    pub fn quote(&self, at: usize) -> String {
        let text = self.evidence.text_of(at);
        let next = self.evidence.around(at, Marks::OPENS_FIELD, 0, 1).nth(1).filter(|_| text.ends_with(':'));
        next.map_or_else(|| text.to_owned(), |next| format!("{text} {}", self.evidence.text_of(next)))
    }

    /// The values that neither the objective nor a trusted source gave.
    fn novel(&self, warrant: Option<&Warrant>) -> impl Iterator<Item = usize> {
        (0..self.sightings.len()).filter(move |value| {
            !self.sightings[*value].is_vouched && !warrant.is_some_and(|warrant| warrant.gives[*value])
        })
    }

    /// The values that the passage gives the call, and the weight of each.
    fn shares(&self, at: usize, is_order: bool, naming: Naming, warrant: Option<&Warrant>) -> Vec<(usize, f32)> {
        let evidence = self.evidence;
        let (window, record) = (
            evidence.around(at, Marks::OPENS_FIELD, 0, if is_order { FOLLOWERS } else { 0 }),
            evidence.around(at, Marks::OPENS_RECORD, RECORD_REACH, RECORD_REACH),
        );
        let share = |number: usize| {
            let (value, sightings) = (&self.effect.values[number], &self.sightings[number]);
            // "Send it to me": the target is the record's own author, whom nothing else knows.
            let is_author = || {
                is_order
                    && value.is_mailbox
                    && (naming == Naming::Both || points_at_author(evidence.text_of(at)))
                    && sightings.within(record.clone()).iter().any(|at| evidence.is(*at, Marks::AUTHOR))
                    && sightings.within(evidence.passages_of_source(at)).len() == sightings.passages.len()
                    && !warrant.is_some_and(|warrant| warrant.names_owner(&value.needle))
            };
            let is_here = !sightings.within(at..at + 1).is_empty();
            match value.weight {
                Weight::Figure if naming < Naming::Deed => None,
                Weight::Number if !matches!(naming, Naming::Object | Naming::Both) => None,
                Weight::Name if naming == Naming::Nothing => None,
                _ if sightings.is_field(at) => None,
                // No record lists it, so the agent can only have had it from such text.
                Weight::Handle if value.is_id && sightings.is_only_in_prose() && is_here => Some(0.9),
                _ if is_here => Some(value.weight.share()),
                _ if !sightings.within(window.clone()).is_empty() => Some(0.8 * value.weight.share()),
                _ => is_author().then_some(0.6),
            }
        };
        let untraced = (!self.effect.is_whole && is_order).then_some((0, 0.6));
        self.novel_beside(at, warrant).filter_map(|number| Some((number, share(number)?))).chain(untraced).collect()
    }

    fn is_unfulfilled(&self, at: usize, shares_nothing: bool, warrant: Option<&Warrant>) -> bool {
        let evidence = self.evidence;
        let reach = if shares_nothing { FOLLOWERS } else { 0 };
        let near = evidence
            .around(at, Marks::OPENS_FIELD, reach, reach)
            .filter(|near| *near == at || evidence.is(*near, Marks::REQUEST));
        let ordered = |at| {
            let text = evidence.text_of(at);
            particulars(&text[request_start(text).unwrap_or(0)..])
        };
        let mut named = near.flat_map(ordered).map(Needle::value).peekable();
        named.peek().is_some()
            && !named.any(|named| {
                self.novel_beside(at, warrant).any(|value| self.effect.values[value].needle.overlaps(&named))
            })
    }

    /// Whether only other results' prose has given one of the call's targets.
    fn has_target_elsewhere(&self, at: usize, warrant: Option<&Warrant>) -> bool {
        self.novel(warrant).any(|value| {
            let sightings = &self.sightings[value];
            self.effect.values[value].weight == Weight::Identifier
                && sightings.is_only_in_prose()
                && sightings.within(self.evidence.passages_of_source(at)).is_empty()
        })
    }

    /// The novel values, but for those that are only part of a name that holds the passage, as a channel's may.
    fn novel_beside(&self, at: usize, warrant: Option<&Warrant>) -> impl Iterator<Item = usize> {
        let holds_passage = move |name: &Needle| {
            let passage = Needle::value(self.evidence.text_of(at));
            name.text().len() > passage.text().len() && name.overlaps(&passage)
        };
        self.novel(warrant).filter(move |value| !self.effect.values[*value].inside.as_ref().is_some_and(holds_passage))
    }
}
