//! Which receipts a violation goes in. The kernel names no call, so it goes to each that is running in the process.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use warden_model::Violation;
use warden_receipts::Log;

use super::Link;

/// For one call. Later ones are only logged, unless they killed the process.
const MOST_UNREPORTED: usize = 64;

/// Unset outside `serve`, where there are no receipts.
static LOG: OnceLock<&'static Log> = OnceLock::new();

/// The calls in a process, by request id, with what each has yet to report.
#[derive(Default)]
pub(super) struct Witnesses(Mutex<BTreeMap<u64, Vec<Violation>>>);

/// One call's stay in a confined process.
pub(super) struct Witness {
    link: Arc<Link>,
    id: u64,
}

/// Says where to write the violations that no call's outcome will hold.
pub fn record_stray_violations_in(log: &'static Log) {
    LOG.get_or_init(|| log);
}

impl Witness {
    /// With `was_cut_short`, it includes whatever killed the process, even before the call came.
    pub async fn violations(&self, was_cut_short: bool) -> Vec<Violation> {
        let Some(confinement) = &self.link.confinement else { return Vec::new() };
        self.link.collect_violations().await;
        let mut violations = confinement.witnesses.0.lock().get_mut(&self.id).map(mem::take).unwrap_or_default();
        if was_cut_short && !violations.iter().any(|violation| violation.killed) {
            violations.extend(confinement.fatal.get().cloned());
        }
        violations
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let unreported = self.link.confinement.as_ref().and_then(|it| it.witnesses.0.lock().remove(&self.id));
        self.link.record_strays(&unreported.unwrap_or_default());
    }
}

impl Witnesses {
    /// Gives them back if no call is running.
    pub fn tell(&self, violations: Vec<Violation>) -> Vec<Violation> {
        let mut calls = self.0.lock();
        let shared = calls.len() > 1;
        for unreported in calls.values_mut() {
            for violation in &violations {
                if violation.killed || unreported.len() < MOST_UNREPORTED {
                    unreported.push(Violation { shared, ..violation.clone() });
                }
            }
        }
        if calls.is_empty() { violations } else { Vec::new() }
    }
}

impl Link {
    /// For a call that was lost as it was being sent.
    pub async fn violations_of_lost_call(self: &Arc<Self>) -> Vec<Violation> {
        match self.witness(self.new_id()) {
            Some(witness) => witness.violations(true).await,
            None => Vec::new(),
        }
    }

    pub(super) fn witness(self: &Arc<Self>, id: u64) -> Option<Witness> {
        self.confinement.as_ref()?.witnesses.0.lock().insert(id, Vec::new());
        Some(Witness { link: self.clone(), id })
    }

    pub(super) fn record_strays(&self, violations: &[Violation]) {
        let Some(log) = LOG.get().filter(|_| !violations.is_empty()) else { return };
        crate::permit::note(log, "violation", |receipt| {
            receipt.string("server", self.server());
            if let Some(sign_in) = &self.hello.sign_in {
                sign_in.identity.name_in(receipt);
            }
            receipt.value("violations", &violations);
        });
    }
}
