//! The sandbox round a link's process: what it refused, and ending the process.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio_util::task::AbortOnDropHandle;
use warden_enforcer::Lease;
use warden_model::{Attempt, Violation};

use super::{Link, turn::Gate};

/// Violations that wait for a call to report them. Later ones are only logged, unless they killed the process.
const MOST_UNREPORTED: usize = 64;

pub(super) struct Confinement {
    /// The link's reader owns it, so that a process whose output has ended is let go.
    pub lease: Weak<Lease>,
    /// None if its calls never need the process to themselves.
    pub gate: Option<Gate>,
    unreported: tokio::sync::Mutex<Vec<Violation>>,
    fatal: OnceLock<Violation>,
    is_killed: AtomicBool,
    _timekeeper: AbortOnDropHandle<()>,
}

impl Confinement {
    pub fn new(lease: Weak<Lease>, gate: Option<Gate>, link: Weak<Link>, time_limit: Duration) -> Self {
        Self {
            lease,
            gate,
            unreported: Default::default(),
            fatal: OnceLock::new(),
            is_killed: AtomicBool::new(false),
            _timekeeper: AbortOnDropHandle::new(tokio::spawn(keep_time(link, time_limit))),
        }
    }
}

impl Link {
    /// Whether Warden ended its process, which so needs no pause before it is started again.
    pub(super) fn was_killed(&self) -> bool {
        self.confinement.as_ref().is_some_and(|confinement| confinement.is_killed.load(Relaxed))
    }

    pub(super) fn kill(&self) {
        let Some(confinement) = &self.confinement else { return };
        confinement.is_killed.store(true, Relaxed);
        self.broken.store(true, Relaxed);
        confinement.lease.upgrade().inspect(|lease| lease.kill());
    }

    /// Those that no call has reported. Every call that the process's death cut short gets the one that killed it.
    pub(super) async fn violations(&self, was_answered: bool) -> Vec<Violation> {
        let Some(confinement) = &self.confinement else { return Vec::new() };
        let mut unreported = confinement.unreported.lock().await;
        if let Some(lease) = confinement.lease.upgrade() {
            self.note(&mut unreported, lease.violations().await);
        }
        let mut violations = std::mem::take(&mut *unreported);
        violations
            .extend(confinement.fatal.get().filter(|fatal| !was_answered && !violations.contains(fatal)).cloned());
        violations
    }

    /// For when the process's output has ended.
    pub(super) async fn note_last_violations(&self, lease: &Lease) {
        if let Some(confinement) = &self.confinement {
            self.note(&mut *confinement.unreported.lock().await, lease.last_violations().await);
        }
    }

    fn note(&self, unreported: &mut Vec<Violation>, violations: Vec<Violation>) {
        for violation in violations.into_iter().map(|violation| self.upstream.masked(violation)) {
            tracing::warn!(server = self.server(), "{}", self.upstream.explain(&violation));
            if let Some(confinement) = self.confinement.as_ref().filter(|_| violation.killed) {
                confinement.fatal.get_or_init(|| violation.clone());
                self.kill();
            }
            if violation.killed || unreported.len() < MOST_UNREPORTED {
                unreported.push(violation);
            }
        }
    }

    /// When the longest-running call began. One that waits for its client's answer is still running.
    fn busy_since(&self) -> Option<Instant> {
        self.waiters.oldest_call().into_iter().chain(self.gate().and_then(Gate::taken_since)).min()
    }
}

/// One timer for the process, so that a call needs none of its own.
async fn keep_time(link: Weak<Link>, limit: Duration) {
    let mut wait = limit;
    loop {
        tokio::time::sleep(wait).await;
        let Some(link) = link.upgrade() else { return };
        wait = limit.saturating_sub(link.busy_since().map(|since| since.elapsed()).unwrap_or_default());
        if wait.is_zero() {
            return overrun(&link).await;
        }
    }
}

async fn overrun(link: &Arc<Link>) {
    let violation = Violation { attempt: Attempt::Limit, target: "time".into(), process: None, killed: true };
    if let Some(confinement) = &link.confinement {
        link.note(&mut *confinement.unreported.lock().await, vec![violation]);
    }
}
