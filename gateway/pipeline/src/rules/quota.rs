//! From the config's `limits` to what one call is charged.

use std::collections::BTreeSet;

use warden_model::{Bound, Digest, Limit, Per, json::Json, number::exact};

use super::limits::{Charge, milliseconds};
use crate::{Action, Authority, Call};

/// A limit, and the name that its counters keep across reloads and restarts.
#[derive(Debug)]
pub struct Quota {
    limit: Limit,
    name: String,
}

impl Quota {
    pub fn new(limit: Limit) -> Self {
        // `max` is left out, so that changing it does not forget what was spent.
        let kind = match &limit.bound {
            Bound::Calls(_) => String::new(),
            Bound::Sum { argument, .. } => format!(" sum {}", argument.join(".")),
            Bound::After(_) => " succeeded".into(),
            Bound::NeverAfter(_) => " called".into(),
        };
        let counted: BTreeSet<_> = limit.earlier().unwrap_or(&limit.tools).0.iter().map(|it| it.as_str()).collect();
        let start = format!("{}{kind}", limit.window.map_or(0, milliseconds));
        let name = Digest::of(counted.into_iter().fold(start, |text, pattern| text + "\n" + pattern)).to_string();
        Self { limit, name: name[..16].to_owned() }
    }

    pub fn concerns(&self, action: &Action) -> bool {
        action.is_within(&self.limit.tools) || self.limit.earlier().is_some_and(|earlier| action.is_within(earlier))
    }

    pub(super) fn charges(&self, call: &Call<'_>) -> impl Iterator<Item = Charge<'_>> + use<'_> {
        let (limit, key) = (&self.limit, || self.key(&call.authority));
        let own = call.action.is_within(&limit.tools).then(|| match &limit.bound {
            Bound::Calls(_) => Charge::Spend { key: key(), limit, amount: Some(1) },
            Bound::Sum { argument, .. } => {
                Charge::Spend { key: key(), limit, amount: amount(call.arguments, argument) }
            }
            Bound::After(_) | Bound::NeverAfter(_) => Charge::Follow { key: key(), limit },
        });
        let bars_others = matches!(&limit.bound, Bound::NeverAfter(earlier) if call.action.is_within(earlier));
        own.into_iter().chain(bars_others.then(|| self.mark(&call.authority)))
    }

    pub(super) fn success(&self, authority: &Authority<'_>, action: &Action) -> Option<Charge<'static>> {
        matches!(&self.limit.bound, Bound::After(earlier) if action.is_within(earlier)).then(|| self.mark(authority))
    }

    fn mark(&self, authority: &Authority<'_>) -> Charge<'static> {
        Charge::Mark { key: self.key(authority), window: self.limit.window }
    }

    fn key(&self, authority: &Authority<'_>) -> String {
        let Authority { agent, root_task, .. } = authority;
        match (self.limit.per, authority.user) {
            (Per::Task, _) => format!("{root_task} {}", self.name),
            (Per::Agent, _) => format!("agent {} {agent}", self.name),
            (Per::User, Some(user)) => format!("user {} {} {}", self.name, user.issuer, user.name),
            // Callers with no end user count as one user for each agent.
            (Per::User, None) => format!("anyone {} {agent}", self.name),
        }
    }
}

fn amount(arguments: Json<'_>, keys: &[String]) -> Option<u64> {
    exact(arguments.follow(keys)?)?.try_into().ok()
}
