//! Lets calls that run at the same time share their writes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// A call that has been allowed, and has yet to end.
pub struct Running(());

impl Running {
    pub fn start() -> Self {
        RUNNING.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Relaxed);
    }
}

/// Gives way to the calls that are ready, so that they can queue their writes too. `own` is how many are the caller's.
pub async fn wait(own: usize) {
    if RUNNING.load(Relaxed) > own {
        tokio::task::yield_now().await;
    }
}
