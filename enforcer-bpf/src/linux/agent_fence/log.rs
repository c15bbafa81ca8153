//! The agent's refusals go to the executor's log, and kill nothing.

use std::collections::HashSet;

use parking_lot::Mutex;
use warden_model::{Attempt, Culprit};

use crate::linux::journal::Witness;

/// Between two renewals, so that an agent cannot flood the log.
const MAX_LINES: usize = 128;

/// The targets that have been logged. It is silent until it is first renewed.
#[derive(Default)]
pub struct Log(Mutex<Option<HashSet<String>>>);

impl Log {
    pub fn renew(&self) {
        *self.0.lock() = Some(HashSet::new());
    }
}

impl Witness for Log {
    fn report(&self, attempt: Attempt, target: &str, process: Option<Culprit>) {
        let is_news = |logged: &mut HashSet<String>| logged.len() < MAX_LINES && logged.insert(target.to_owned());
        if !self.0.lock().as_mut().is_some_and(is_news) {
            return;
        }
        let (what, key) = match attempt {
            Attempt::Resolve => ("the name", "network"),
            Attempt::PrivateAnswer => ("a private address:", "private_ranges"),
            _ => ("the peer", "network"),
        };
        let process = process.map(|process| format!(" to {:?}", process.name)).unwrap_or_default();
        tracing::warn!("the fence refused {what} {target:?}{process}; `fence.{key}` would allow it");
    }

    fn note(&self, attempt: Attempt, target: &str, process: Option<Culprit>) {
        self.report(attempt, target, process);
    }

    fn is_harmless(&self, _: Attempt, _: &str) -> bool {
        false
    }
}
