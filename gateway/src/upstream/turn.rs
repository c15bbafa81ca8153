//! Taking turns at a process. A call with a grant has it alone, and every other request shares it.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, OwnedSemaphorePermit, RwLock};
use warden_enforcer::{Error, Withdrawn};
use warden_model::Grant;

use super::{Failure, Link, unfinished::Unfinished};

#[derive(Default)]
pub(super) struct Gate {
    lock: Arc<RwLock<()>>,
    taken_since: Mutex<Option<Instant>>,
    pub unfinished: Unfinished,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Shared,
    Alone,
}

/// The right to send requests on a link. It is empty where nobody has to wait.
#[derive(Default)]
pub struct Turn(Option<Held>);

enum Held {
    Shared { _guard: OwnedRwLockReadGuard<()> },
    Alone(Box<Tenancy>),
}

/// However it is dropped, the grant ends: by its withdrawal, or else with the process.
struct Tenancy {
    link: Arc<Link>,
    is_granted: bool,
    /// For a process that was started for this call, its place in the pool.
    fresh: Option<OwnedSemaphorePermit>,
    _guard: OwnedRwLockWriteGuard<()>,
}

impl Gate {
    pub fn taken_since(&self) -> Option<Instant> {
        *self.taken_since.lock()
    }
}

impl Link {
    /// Whether a call has the process to itself.
    pub fn is_taken(&self) -> bool {
        self.gate().is_some_and(|gate| gate.taken_since().is_some())
    }

    pub(super) fn gate(&self) -> Option<&Gate> {
        self.confinement.as_ref()?.gate.as_ref()
    }

    pub(super) fn try_share(&self) -> Option<Turn> {
        let Some(gate) = self.gate() else { return Some(Turn::default()) };
        gate.lock.clone().try_read_owned().ok().map(|_guard| Turn(Some(Held::Shared { _guard })))
    }

    pub(super) async fn share(&self) -> Turn {
        let Some(gate) = self.gate() else { return Turn::default() };
        Turn(Some(Held::Shared { _guard: gate.lock.clone().read_owned().await }))
    }

    /// The link may have broken by the time that this returns.
    pub(super) async fn take(self: &Arc<Self>, fresh: Option<OwnedSemaphorePermit>) -> Turn {
        let Some(gate) = self.gate() else { return Turn::default() };
        let _guard = gate.lock.clone().write_owned().await;
        if gate.unfinished.is_unsettled() {
            self.kill();
        }
        *gate.taken_since.lock() = Some(Instant::now());
        Turn(Some(Held::Alone(Box::new(Tenancy { link: self.clone(), is_granted: fresh.is_some(), fresh, _guard }))))
    }
}

impl Turn {
    pub(super) fn is_held(&self) -> bool {
        self.0.is_some()
    }

    /// Puts a grant in force, unless the process was started with it.
    pub(super) async fn grant(&mut self, grant: &Grant) -> Result<(), Failure> {
        let Some(Held::Alone(tenancy)) = &mut self.0 else { return Ok(()) };
        if std::mem::replace(&mut tenancy.is_granted, true) {
            return Ok(());
        }
        match tenancy.lease().ok_or(Failure::Stale)?.grant(grant).await {
            Ok(()) => Ok(()),
            Err(Error::Refused(reason)) => {
                tenancy.is_granted = false;
                let shown = crate::terminal::printable(&reason);
                tracing::warn!(target: crate::telemetry::LOCAL, server = tenancy.link.server(), "{shown}");
                Err(Failure::Refused(reason))
            }
            Err(_) => Err(Failure::Stale),
        }
    }

    /// When this returns, nothing that was opened under the grant works.
    pub(super) async fn withdraw(&mut self) {
        let Some(Held::Alone(tenancy)) = &mut self.0 else { return };
        let Some(lease) = tenancy.lease() else { return };
        if matches!(lease.withdraw().await, Ok(Withdrawn::Survived)) {
            tenancy.is_granted = false;
        } else {
            tenancy.link.kill();
        }
    }

    /// For a request that is given up unanswered. Its grant must not stay with whatever still works on it.
    pub(super) fn abandon(&self) {
        if let Some(Held::Alone(tenancy)) = &self.0 {
            tenancy.link.kill();
        }
    }
}

impl Tenancy {
    fn lease(&self) -> Option<Arc<warden_enforcer::Lease>> {
        self.link.confinement.as_ref()?.lease.upgrade()
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        if self.is_granted || self.fresh.is_some() {
            self.link.kill();
        }
        self.link.gate().inspect(|gate| *gate.taken_since.lock() = None);
    }
}
