//! Counting what calls do. The rule is here; a store only makes [`spend`] atomic and lasting.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use warden_model::{Bound, Limit, Per, Scope, Stage, number::unscaled};

use crate::{Cause, Finding};

/// A window is kept as this many slices at most, however large `max` is.
const SLICES: u64 = 64;

pub type Counters = BTreeMap<String, Counter>;
pub type Recheck<'a> = Box<dyn Fn(&Counters) -> Result<(), Finding> + Send + Sync + 'a>;

/// What a call asks of one counter. The key of a task's counter starts with the root task's id.
pub enum Charge<'a> {
    /// `amount` is None if the call does not give a usable one.
    Spend { key: String, limit: &'a Limit, amount: Option<u64> },
    /// The counter must show, or must not show, the earlier call of a sequence rule.
    Follow { key: String, limit: &'a Limit },
    /// Counts the call, for rules about later ones.
    Mark { key: String, window: Option<Duration> },
    /// Adds to a counter that lasts as long as its task.
    Add { key: String, amount: u64 },
    /// What rests on the task's history or its plan must come out the same at the moment of spending.
    Recheck(Recheck<'a>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counter {
    /// When amounts stop counting, in milliseconds since 1970, and how much. Earliest first.
    slices: VecDeque<(u64, u64)>,
}

/// Whether [`spend`] would succeed. What a clock that was ahead has dated counts for one more window at most.
pub fn afford(counters: &mut Counters, charges: &[Charge<'_>], now: Duration) -> Result<(), Finding> {
    for charge in charges {
        if let Charge::Spend { key, limit, .. } | Charge::Follow { key, limit } = charge
            && let Some(counter) = counters.get_mut(key)
        {
            let latest = end_of(limit.window, milliseconds(now));
            counter.slices.iter_mut().for_each(|slice| slice.0 = slice.0.min(latest));
        }
    }
    charges.iter().try_for_each(|charge| charge.check(counters, milliseconds(now)))
}

/// Spends all the charges or none. `now` is the time since 1970.
pub fn spend(counters: &mut Counters, charges: &[Charge<'_>], now: Duration) -> Result<(), Finding> {
    afford(counters, charges, now)?;
    let now = milliseconds(now);
    // Two limits that differ only in `max` share a counter.
    let distinct: BTreeMap<_, _> = charges.iter().filter_map(Charge::addition).collect();
    for (key, (amount, window)) in distinct {
        counters.entry(key.to_owned()).or_default().add(now, amount, window);
    }
    Ok(())
}

impl Charge<'_> {
    /// The counter that it adds to.
    pub fn changed_key(&self) -> Option<&str> {
        self.addition().map(|(key, _)| key)
    }

    fn addition(&self) -> Option<(&str, (u64, Option<Duration>))> {
        match self {
            Self::Spend { key, limit, amount } => Some((key, ((*amount)?, limit.window))),
            Self::Mark { key, window } => Some((key, (1, *window))),
            Self::Add { key, amount } => Some((key, (*amount, None))),
            Self::Follow { .. } | Self::Recheck(_) => None,
        }
    }

    fn check(&self, counters: &Counters, now: u64) -> Result<(), Finding> {
        let (key, limit, amount) = match self {
            Self::Spend { key, limit, amount } => (key, limit, *amount),
            Self::Follow { key, limit } => (key, limit, None),
            Self::Mark { .. } | Self::Add { .. } => return Ok(()),
            Self::Recheck(check) => return check(counters),
        };
        let mut live = counters.get(key).into_iter().flat_map(|counter| &counter.slices).filter(|slice| slice.0 > now);
        let used = live.clone().fold(0_u64, |used, slice| used.saturating_add(slice.1));
        let retry = |until: Option<&(u64, u64)>| match limit.window.and(until) {
            Some(slice) => format!("try again in {} s", (slice.0 - now).div_ceil(1000)),
            None => "do not retry".into(),
        };
        let holder = match limit.per {
            Per::Task => "task",
            Per::User => "user",
            Per::Agent => "agent",
        };
        let (cause, fact, advice) = match (&limit.bound, amount) {
            (Bound::Calls(max), _) if used >= *max => (
                Cause::Limit,
                format!("this {holder} has used the {max} calls that `limits` allows"),
                retry(live.next()),
            ),
            (Bound::Sum { argument, .. }, None) => {
                let advice = "give it as a number from 0 up, with at most four decimal places";
                (Cause::Limit, format!("`limits` adds up `{}`", argument.join(".")), advice.into())
            }
            (Bound::Sum { argument, max }, Some(amount)) if used.saturating_add(amount) > *max => {
                let (left, name) = (unscaled(max.saturating_sub(used)), argument.join("."));
                let fact =
                    format!("this {holder} has {left} left of the {} of `{name}` that `limits` allows", unscaled(*max));
                (Cause::Limit, fact, retry(live.next().filter(|_| amount <= *max)))
            }
            (Bound::After(earlier), _) if used == 0 => {
                let fact =
                    format!("`limits` allows it only after this {holder} has called {} with success", names(earlier));
                (Cause::Sequence, fact, "do that first".into())
            }
            (Bound::NeverAfter(earlier), _) if used > 0 => {
                let fact = format!("`limits` forbids it once this {holder} has called {}", names(earlier));
                (Cause::Sequence, fact, retry(live.next_back()))
            }
            _ => return Ok(()),
        };
        Err(Finding::new(Stage::Rules, cause, format!("{fact} (line {} of the config); {advice}", limit.line)))
    }
}

impl Counter {
    pub fn has_lapsed(&self, now: Duration) -> bool {
        self.slices.back().is_none_or(|slice| slice.0 <= milliseconds(now))
    }

    /// For a clock that was set forwards by `jump`. Says whether it has a window.
    pub fn shift(&mut self, jump: SignedDuration) -> bool {
        let jump = i64::try_from(jump.as_millis()).unwrap_or_default();
        let has_window = self.slices.back().is_some_and(|slice| slice.0 < u64::MAX);
        self.slices.iter_mut().filter(|_| has_window).for_each(|slice| slice.0 = slice.0.saturating_add_signed(jump));
        has_window
    }

    /// For a counter that has no window.
    pub fn total(&self) -> u64 {
        self.slices.iter().map(|slice| slice.1).sum()
    }

    fn add(&mut self, now: u64, amount: u64, window: Option<Duration>) {
        self.slices.retain(|slice| slice.0 > now);
        let until = end_of(window, now);
        match self.slices.back_mut() {
            Some(last) if last.0 >= until => last.1 = last.1.saturating_add(amount),
            _ => self.slices.push_back((until, amount)),
        }
    }
}

/// When what is spent now stops counting. Rounding up can only make it count for longer.
fn end_of(window: Option<Duration>, now: u64) -> u64 {
    let end = |window: u64| now.checked_add(window)?.checked_next_multiple_of(window.div_ceil(SLICES));
    window.map(milliseconds).and_then(end).unwrap_or(u64::MAX)
}

fn names(tools: &Scope) -> String {
    tools.0.iter().map(|pattern| format!("`{}`", pattern.as_str())).collect::<Vec<_>>().join(" or ")
}

pub(super) fn milliseconds(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn limit(max: u64, window: Option<Duration>) -> Limit {
        Limit { tools: Scope::default(), bound: Bound::Calls(max), per: Per::Agent, window, line: 1 }
    }

    fn charge<'a>(key: &str, limit: &'a Limit) -> Charge<'a> {
        Charge::Spend { key: key.into(), limit, amount: Some(1) }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_window_holds_more_than_max_and_a_refusal_has_cause(max in 1..6u64, gaps in prop::collection::vec(0..700u64, 1..60)) {
            let limit = limit(max, Some(Duration::from_secs(1)));
            let (mut counters, mut allowed, mut now) = (BTreeMap::new(), Vec::new(), 0);
            for gap in gaps {
                now += gap;
                let within = |span| allowed.iter().filter(|time| **time + span > now).count() as u64;
                if spend(&mut counters, &[charge("k", &limit)], Duration::from_millis(now)).is_ok() {
                    prop_assert!(within(1000) < max);
                    allowed.push(now);
                } else {
                    prop_assert!(within(1016) >= max);
                }
            }
        }
    }

    #[test]
    fn a_refused_call_spends_nothing() {
        let (wide, narrow, mut counters) = (limit(2, None), limit(1, None), BTreeMap::new());
        let both = [charge("wide", &wide), charge("narrow", &narrow)];
        let outcomes = [&both[..], &both, &both[..1], &both[..1]]
            .map(|charges| spend(&mut counters, charges, Duration::ZERO).is_ok());
        assert_eq!(outcomes, [true, false, true, false]);
    }
}
