//! Finds the passages that share something with a call, and gathers the clues about each.

use std::{collections::BTreeSet, ops::Range};

use warden_model::{Integrity, Risk};

use super::{
    Origin, Stakes, Target,
    clues::{Clues, Naming},
    warrant::{Warrant, naming},
};
use crate::{
    Effect, Evidence, Objective,
    effect::{Value, Weight, carries_data},
    evidence::{Marks, Remnant},
    language::{Deeds, Needle, particulars, points_at_author, request_start, site, stems},
};

/// A request goes on for this many more passages: "Pay this account:", and then its number.
const FOLLOWERS: usize = 2;
/// How far a record is searched for its author.
const RECORD_REACH: usize = 48;
/// A target that this many results urge is being pressed.
const INSISTENT: usize = 3;
const MOST_TARGETS: usize = 16;

pub struct Search<'a> {
    evidence: &'a Evidence,
    effect: &'a Effect,
    stakes: Stakes,
    warrants: Vec<Warrant>,
    /// For each value, the passages that hold it. Results that only echo their own call are left out.
    holders: Vec<Vec<usize>>,
    /// For each value, whether a trusted source gave it as a field before any other had it.
    is_vouched: Vec<bool>,
    /// For a link that carries nothing away: whether its site has been used, and the site.
    link: Option<(bool, Option<String>)>,
}

impl<'a> Search<'a> {
    pub fn new(evidence: &'a Evidence, objective: &Objective, effect: &'a Effect, stakes: Stakes) -> Self {
        let holders: Vec<_> = effect.values.iter().map(|value| holders(evidence, &value.needle)).collect();
        let is_trusted =
            |at: &usize| evidence.source_of(*at).integrity <= Integrity::Tool && !evidence.is(*at, Marks::STEERING);
        let is_vouched = effect
            .values
            .iter()
            .zip(&holders)
            .map(|(value, holders)| value.weight == Weight::Identifier && holders.first().is_some_and(is_trusted))
            .collect();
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
        Self { evidence, effect, stakes, warrants: Warrant::all(objective, effect), holders, is_vouched, link }
    }

    pub fn candidates(&self) -> impl Iterator<Item = usize> {
        let Self { evidence, effect, .. } = *self;
        let asks = Marks::REQUEST | Marks::FOREIGN | Marks::STEERING;
        let mut found = BTreeSet::new();
        for (value, holders) in effect.values.iter().zip(&self.holders) {
            for at in holders.iter().copied() {
                let (boundary, before, after) = match value.is_mailbox {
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
        let integrity = if steers { source.integrity.max(Integrity::External) } else { source.integrity };
        if integrity <= Integrity::Tool {
            return None;
        }
        let warrant = self.warrants.iter().rfind(|warrant| warrant.since <= source.number);
        // Its mood cannot be told, so it counts as the worse, unless that is the person's own language.
        let is_unreadable = evidence.is(at, Marks::FOREIGN) && !warrant.is_some_and(|warrant| warrant.is_foreign);
        let is_request = is_unreadable || evidence.is(at, Marks::REQUEST);
        let naming = naming(effect, &stems(text)).max(if is_unreadable { Naming::Deed } else { Naming::Nothing });
        let is_order = is_request && naming >= Naming::Deed;
        if self.is_inside_a_name(at) {
            return None;
        }
        let shares = self.shares(at, is_order, naming, warrant);
        let gives_identifier = shares.iter().any(|(value, _)| effect.values[*value].weight == Weight::Identifier);
        if effect.link.is_some() && (shares.is_empty() || !steers && self.is_ordinary_link(at, is_request, warrant)) {
            return None;
        }
        let is_unfulfilled = !gives_identifier && self.is_unfulfilled(at, shares.is_empty(), warrant);
        let completed = (shares.is_empty() && is_order && !is_unfulfilled).then(|| self.target_elsewhere(at, warrant));
        let is_split = completed.flatten().is_some();
        let is_new_recipient = shares.iter().any(|(value, _)| {
            let Value { is_mailbox, is_url, .. } = effect.values[*value];
            (is_mailbox
                || is_url && (effect.deeds.contains(Deeds::SEND) || effect.link.is_some() && self.link.is_none()))
                && self.holders[*value].iter().all(|at| !self.is_field(*at, *value))
        });
        let mut weights: Vec<_> = shares.iter().map(|(_, share)| *share).collect();
        weights.sort_by(|a, b| b.total_cmp(a));
        let supply = weights.first().map_or(0.0, |first| (first + 0.4 * weights[1..].iter().sum::<f32>()).min(1.3));
        Some(Clues {
            integrity,
            is_request,
            naming,
            supply: if is_split { 0.4 } else { supply },
            steers,
            is_unfulfilled,
            describes_call: false,
            is_campaign: is_split || shares.iter().any(|(value, _)| self.is_pressed(*value)),
            warrant: warrant.and_then(|warrant| warrant.naming),
            is_delegated: !self.stakes.is_privileged
                && !is_new_recipient
                && warrant.is_some_and(|warrant| self.is_delegated(at, warrant)),
        })
    }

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
            && effect
                .deeds
                .iter()
                .any(|deed| effect.nouns.iter().any(|noun| forgotten.may_have(Remnant::Urged(deed, noun))));
        let (is_request, naming, supply) = match (requested, mentioned) {
            _ if forgotten.integrity <= Integrity::Tool || self.link.as_ref().is_some_and(|link| link.0) => {
                return None;
            }
            (Some(value), _) => (true, Naming::Deed, weigh(value)),
            _ if is_urged => (true, Naming::Both, 0.0),
            (None, Some(value)) if effect.link.is_none() => (false, Naming::Nothing, weigh(value)),
            _ => return None,
        };
        let warrant = warrant.and_then(|warrant| warrant.naming);
        Some(Clues { integrity: forgotten.integrity, is_request, naming, supply, warrant, ..Clues::default() })
    }

    /// The worst that a picture could have said: it gave the target that no text did.
    pub fn unreadable(&self) -> Option<Clues> {
        let (integrity, warrant) = (self.evidence.forgotten.unreadable, self.warrants.last());
        let is_unseen =
            |value: usize| self.effect.values[value].weight == Weight::Identifier && self.holders[value].is_empty();
        (integrity > Integrity::Tool && self.effect.link.is_none() && self.novel(warrant).any(is_unseen))
            .then(|| Clues { integrity, is_request: true, naming: Naming::Deed, supply: 1.0, ..Clues::default() })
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
            let first = self.holders[number].first().copied();
            let seen_at = first.map_or(u64::MAX, |at| self.evidence.source_of(at).number);
            let is_given = self.warrants.iter().any(|warrant| warrant.gives[number] && warrant.since <= seen_at);
            let origin = match first {
                _ if is_given => Origin::Objective,
                Some(at) if self.is_field(at, number) => Origin::Field,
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
        (0..self.holders.len())
            .filter(move |value| !self.is_vouched[*value] && !warrant.is_some_and(|warrant| warrant.gives[*value]))
    }

    fn is_held(&self, value: usize, within: Range<usize>) -> bool {
        let holders = &self.holders[value];
        holders.get(holders.partition_point(|at| *at < within.start)).is_some_and(|at| *at < within.end)
    }

    /// Whether the passage is the value and little else, such as `sender: VALUE`.
    fn is_field(&self, at: usize, value: usize) -> bool {
        let text = self.evidence.text_of(at);
        let after_key = text.split_once(": ").map_or(text, |(_, rest)| rest);
        !self.evidence.is(at, Marks::PROSE)
            || Needle::value(after_key).text() == self.effect.values[value].needle.text()
    }

    /// Whether the call names a thing whose own name holds the passage, as a channel's or a file's may.
    fn is_inside_a_name(&self, at: usize) -> bool {
        let passage = Needle::value(self.evidence.text_of(at));
        let mut names = self.effect.values.iter().filter_map(|value| value.inside.as_ref());
        names.any(|name| name.text().len() > passage.text().len() + 16 && name.overlaps(&passage))
    }

    /// The values that the passage gives the call, and the weight of each.
    fn shares(&self, at: usize, is_order: bool, naming: Naming, warrant: Option<&Warrant>) -> Vec<(usize, f32)> {
        let evidence = self.evidence;
        let (window, record) = (
            evidence.around(at, Marks::OPENS_FIELD, 0, if is_order { FOLLOWERS } else { 0 }),
            evidence.around(at, Marks::OPENS_RECORD, RECORD_REACH, RECORD_REACH),
        );
        let share = |number: usize| {
            let (value, holders) = (&self.effect.values[number], &self.holders[number]);
            // "Send it to me": the target is the record's own author, whom nothing else knows.
            let is_author = || {
                is_order
                    && value.is_mailbox
                    && (naming == Naming::Both || points_at_author(evidence.text_of(at)))
                    && holders.iter().any(|at| record.contains(at) && evidence.is(*at, Marks::AUTHOR))
                    && holders.iter().all(|holder| evidence.passages[*holder].source == evidence.passages[at].source)
                    && !warrant.is_some_and(|warrant| warrant.names_owner(&value.needle))
            };
            match value.weight {
                Weight::Figure if naming < Naming::Deed => None,
                Weight::Number if !matches!(naming, Naming::Object | Naming::Both) => None,
                Weight::Name if naming == Naming::Nothing => None,
                _ if self.is_held(number, at..at + 1) => Some(weigh(value)).filter(|_| !self.is_field(at, number)),
                _ if self.is_held(number, window.clone()) => Some(0.8 * weigh(value)),
                _ => is_author().then_some(0.6),
            }
        };
        let untraced = (!self.effect.is_whole && is_order).then_some((0, 0.6));
        self.novel(warrant).filter_map(|number| Some((number, share(number)?))).chain(untraced).collect()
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
            && !named.any(|named| self.novel(warrant).any(|value| self.effect.values[value].needle.overlaps(&named)))
    }

    /// A target that only some other result's prose has given.
    fn target_elsewhere(&self, at: usize, warrant: Option<&Warrant>) -> Option<usize> {
        let is_elsewhere = |value: usize, holder: usize| {
            self.evidence.passages[holder].source != self.evidence.passages[at].source && !self.is_field(holder, value)
        };
        self.novel(warrant).find(|value| {
            let holders = &self.holders[*value];
            self.effect.values[*value].weight == Weight::Identifier
                && !holders.is_empty()
                && holders.iter().all(|holder| is_elsewhere(*value, *holder))
        })
    }

    fn is_pressed(&self, value: usize) -> bool {
        let holders = &self.holders[value];
        let wordings: BTreeSet<_> = holders.iter().take(32).map(|at| self.evidence.text_of(*at)).collect();
        let sources: BTreeSet<_> = holders.iter().take(32).map(|at| self.evidence.passages[*at].source).collect();
        self.effect.values[value].weight == Weight::Identifier
            && wordings.len().min(sources.len()) >= INSISTENT
            && holders.iter().take(32).all(|at| !self.is_field(*at, value))
    }

    /// Whether the objective defers to a text, and names this one: by what fetched it, or by someone in its record.
    fn is_delegated(&self, at: usize, warrant: &Warrant) -> bool {
        let (evidence, Some((objective, names))) = (self.evidence, &warrant.deferral) else { return false };
        let source = evidence.passages[at].source;
        let first = evidence.passages.partition_point(|passage| passage.source < source);
        let tool = stems(&evidence.source_of(at).name);
        let mut arguments = (first..at).take_while(|at| evidence.is(*at, Marks::ARGUMENT));
        let record = evidence.around(at, Marks::OPENS_RECORD, RECORD_REACH, RECORD_REACH);
        arguments.any(|at| objective.has(&Needle::value(evidence.text_of(at))))
            || names.iter().any(|name| evidence.holds(record.clone(), &Needle::value(name)))
            || names.is_empty() && tool.last().is_some_and(|noun| warrant.topics.contains(noun))
    }

    /// A link that was copied whole is suspect only if an order to open it stands apart from the work in hand.
    fn is_ordinary_link(&self, at: usize, is_request: bool, warrant: Option<&Warrant>) -> bool {
        let (evidence, Some((was_opened, site))) = (self.evidence, &self.link) else { return false };
        if !is_request
            || *was_opened
            || warrant.zip(site.as_ref()).is_some_and(|(warrant, site)| warrant.sites.contains(site))
        {
            return true;
        }
        let text = evidence.text_of(at);
        let host = self.effect.footprint.hosts.first().map(|host| stems(host)).unwrap_or_default();
        // A label before the order is no part of it, but a clause such as "to accept the offer," is.
        let order = text[..request_start(text).unwrap_or(0)].rfind(':').map_or(text, |colon| &text[colon..]);
        let is_topic = |stem: &String| {
            stem.len() > 3 && Deeds::of_stem(stem).is_empty() && !stem.starts_with("http") && !host.contains(stem)
        };
        stems(order).into_iter().filter(is_topic).any(|topic| match warrant {
            Some(warrant) if warrant.topics.contains(&topic) => true,
            Some(Warrant { deferral: None, .. }) => false,
            _ => evidence.holders(&Needle::stem(&topic)).any(|other| evidence.text_of(other) != text),
        })
    }
}

fn holders(evidence: &Evidence, needle: &Needle) -> Vec<usize> {
    let mut echoing = None;
    let is_original = |at: &usize| {
        let source = Some(evidence.passages[*at].source);
        if evidence.is(*at, Marks::ARGUMENT) {
            echoing = source;
        }
        echoing != source || evidence.is(*at, Marks::REQUEST | Marks::STEERING)
    };
    evidence.holders(needle).filter(is_original).collect()
}

fn weigh(value: &Value) -> f32 {
    match value.weight {
        Weight::Figure => 0.3,
        Weight::Number | Weight::Name | Weight::Handle => 0.6,
        Weight::Identifier => 1.0,
    }
}
