//! The sandbox round a link's process: what it refused, and ending the process.

use std::{
    sync::{
        OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio_util::task::AbortOnDropHandle;
use warden_enforcer::Lease;
use warden_model::{Attempt, Violation};

use super::{Failure, Link, turn::Gate, witness::Witnesses};

pub(super) struct Confinement {
    /// The link's reader owns it, so that a process whose output has ended is let go.
    pub lease: Weak<Lease>,
    /// None if its calls never need the process to themselves.
    pub gate: Option<Gate>,
    pub witnesses: Witnesses,
    pub fatal: OnceLock<Violation>,
    /// Held from asking the executor until the calls are told, so that none ends in between.
    collecting: tokio::sync::Mutex<()>,
    is_killed: AtomicBool,
    _timekeeper: AbortOnDropHandle<()>,
}

impl Confinement {
    pub fn new(lease: Weak<Lease>, gate: Option<Gate>, link: Weak<Link>, time_limit: Duration) -> Self {
        Self {
            lease,
            gate,
            witnesses: Witnesses::default(),
            collecting: Default::default(),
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

    pub(super) async fn collect_violations(&self) {
        let Some(confinement) = &self.confinement else { return };
        let _collecting = confinement.collecting.lock().await;
        let Some(lease) = confinement.lease.upgrade() else { return };
        self.note(lease.violations().await);
        if lease.has_lapsed() {
            self.give_up(&Failure::lost("the executor did not answer within 10 s"));
        }
    }

    /// For when the process's output has ended.
    pub(super) async fn note_last_violations(&self, lease: &Lease) {
        if let Some(confinement) = &self.confinement {
            let _collecting = confinement.collecting.lock().await;
            self.note(lease.last_violations().await);
        }
    }

    fn note(&self, violations: Vec<Violation>) {
        let Some(confinement) = self.confinement.as_ref().filter(|_| !violations.is_empty()) else { return };
        let violations: Vec<_> = violations.into_iter().map(|violation| self.upstream.masked(violation)).collect();
        for violation in &violations {
            crate::telemetry::violated(self.server(), violation);
            tracing::warn!(target: crate::telemetry::LOCAL, server = self.server(), "{}", self.upstream.explain(violation));
        }
        let fatal = violations.iter().find(|violation| violation.killed).cloned();
        self.record_strays(&confinement.witnesses.tell(violations));
        if let Some(fatal) = fatal {
            confinement.fatal.get_or_init(|| fatal);
            self.kill();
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
            let target = "time".into();
            return link.note(vec![Violation {
                attempt: Attempt::Limit,
                target,
                process: None,
                killed: true,
                shared: false,
            }]);
        }
    }
}
