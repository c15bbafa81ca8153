//! Counting calls. The rule is here; a store only makes [`spend`] atomic and lasting.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use warden_model::{Digest, Limit, Per, Stage};

use crate::{Authority, Cause, Finding};

/// A window is kept as this many slices at most, however large `max` is.
const SLICES: u64 = 64;

/// A limit, and the name that its counters keep across reloads and restarts.
#[derive(Debug)]
pub struct Quota {
    pub limit: Limit,
    name: String,
}

/// One call, counted against one counter.
#[derive(Debug)]
pub struct Charge<'a> {
    /// For a task's counter, it starts with the root task's id.
    pub key: String,
    limit: &'a Limit,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counter {
    /// When calls stop counting, in milliseconds since 1970, and how many. Earliest first.
    slices: VecDeque<(u64, u64)>,
}

impl Quota {
    pub fn new(limit: Limit) -> Self {
        // `max` is left out, so that changing it does not forget what was spent.
        let tools: BTreeSet<_> = limit.tools.0.iter().map(|pattern| pattern.as_str()).collect();
        let window = limit.window.map_or(0, milliseconds);
        let name =
            Digest::of(tools.into_iter().fold(window.to_string(), |text, pattern| text + "\n" + pattern)).to_string();
        Self { limit, name: name[..16].to_owned() }
    }

    pub(crate) fn charge(&self, authority: &Authority<'_>) -> Charge<'_> {
        let Authority { agent, root_task, .. } = authority;
        let key = match (self.limit.per, authority.user) {
            (Per::Task, _) => format!("{root_task} {}", self.name),
            (Per::Agent, _) => format!("agent {} {agent}", self.name),
            (Per::User, Some(user)) => format!("user {} {} {}", self.name, user.issuer, user.name),
            // Callers with no end user count as one user for each agent.
            (Per::User, None) => format!("anyone {} {agent}", self.name),
        };
        Charge { key, limit: &self.limit }
    }
}

/// Spends all the charges or none. `now` is the time since 1970.
pub fn spend(counters: &mut BTreeMap<String, Counter>, charges: &[Charge<'_>], now: Duration) -> Result<(), Finding> {
    let now = milliseconds(now);
    for charge in charges {
        let mut live =
            counters.get(&charge.key).into_iter().flat_map(|counter| &counter.slices).filter(|slice| slice.0 > now);
        if live.clone().map(|slice| slice.1).sum::<u64>() >= charge.limit.max {
            return Err(spent(charge.limit, live.next().map(|slice| slice.0 - now)));
        }
    }
    // Two limits that differ only in `max` share a counter.
    let distinct: BTreeMap<_, _> = charges.iter().map(|charge| (&charge.key, charge.limit.window)).collect();
    for (key, window) in distinct {
        counters.entry(key.clone()).or_default().add(now, window);
    }
    Ok(())
}

impl Counter {
    pub fn has_lapsed(&self, now: Duration) -> bool {
        self.slices.back().is_none_or(|slice| slice.0 <= milliseconds(now))
    }

    fn add(&mut self, now: u64, window: Option<Duration>) {
        self.slices.retain(|slice| slice.0 > now);
        // Rounding up can only make a call count for longer.
        let until = window
            .map(milliseconds)
            .and_then(|window| now.checked_add(window)?.checked_next_multiple_of(window.div_ceil(SLICES)));
        let until = until.unwrap_or(u64::MAX);
        match self.slices.back_mut() {
            Some(last) if last.0 >= until => last.1 += 1,
            _ => self.slices.push_back((until, 1)),
        }
    }
}

fn spent(limit: &Limit, wait: Option<u64>) -> Finding {
    let holder = match limit.per {
        Per::Task => "task",
        Per::User => "user",
        Per::Agent => "agent",
    };
    let advice = match limit.window.and(wait) {
        Some(wait) => format!("try again in {} s", wait.div_ceil(1000)),
        None => "do not retry".into(),
    };
    let reason = format!(
        "this {holder} has used the {} calls that `limits` allows (line {} of the config); {advice}",
        limit.max, limit.line
    );
    Finding::new(Stage::Rules, Cause::Limit, reason)
}

fn milliseconds(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use warden_model::Scope;

    use super::*;

    fn limit(max: u64, window: Option<Duration>) -> Limit {
        Limit { tools: Scope::default(), max, per: Per::Agent, window, line: 1 }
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
                if spend(&mut counters, &[Charge { key: "k".into(), limit: &limit }], Duration::from_millis(now)).is_ok() {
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
        let both = [Charge { key: "wide".into(), limit: &wide }, Charge { key: "narrow".into(), limit: &narrow }];
        let outcomes = [&both[..], &both, &both[..1], &both[..1]]
            .map(|charges| spend(&mut counters, charges, Duration::ZERO).is_ok());
        assert_eq!(outcomes, [true, false, true, false]);
    }
}
