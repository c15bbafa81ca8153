use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// When something was last used. It takes no lock, and ignores changes to the wall clock.
pub struct LastUse(AtomicU64);

impl LastUse {
    pub fn touch(&self) {
        self.0.store(milliseconds(), Relaxed);
    }

    pub fn idle(&self) -> Duration {
        Duration::from_millis(milliseconds().saturating_sub(self.0.load(Relaxed)))
    }
}

impl Default for LastUse {
    fn default() -> Self {
        Self(AtomicU64::new(milliseconds()))
    }
}

fn milliseconds() -> u64 {
    START.elapsed().as_millis() as u64
}
