use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    task::JoinHandle,
};

/// A value that is read without a lock, and replaced by one task at a time.
///
/// Those who saw the same value share one renewal. It runs as a task of its own, so a caller that hangs up can
/// neither fail the others nor keep its outcome from being recorded.
#[derive(Default)]
pub struct Renewable<T> {
    current: Arc<ArcSwap<T>>,
    turn: Arc<Mutex<()>>,
}

impl<T: Send + Sync + 'static> Renewable<T> {
    pub fn get(&self) -> Arc<T> {
        self.current.load_full()
    }

    /// Replaces `seen` with `next`, unless someone else has replaced it.
    pub async fn renew(&self, seen: &Arc<T>, next: impl Future<Output = T> + Send + 'static) -> Arc<T> {
        let turn = Arc::clone(&self.turn).lock_owned().await;
        if let Some(renewal) = self.start(turn, seen, next)
            && let Err(error) = renewal.await
        {
            tracing::error!(%error, "a renewal did not finish");
        }
        self.get()
    }

    pub fn renew_in_background(&self, seen: &Arc<T>, next: impl Future<Output = T> + Send + 'static) {
        if let Ok(turn) = Arc::clone(&self.turn).try_lock_owned() {
            self.start(turn, seen, next);
        }
    }

    fn start(
        &self,
        turn: OwnedMutexGuard<()>,
        seen: &Arc<T>,
        next: impl Future<Output = T> + Send + 'static,
    ) -> Option<JoinHandle<()>> {
        let current = Arc::clone(&self.current);
        Arc::ptr_eq(seen, &self.get()).then(|| {
            tokio::spawn(async move {
                current.store(Arc::new(next.await));
                drop(turn);
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_renewal_outlives_the_caller_that_started_it() {
        let value = Renewable::<u8>::default();
        let seen = value.get();
        let (finish, finished) = oneshot::channel();
        tokio::select! {
            biased;
            _ = value.renew(&seen, async { finished.await.unwrap() }) => panic!("it cannot have finished"),
            () = async {} => {}
        }
        finish.send(1).unwrap();
        assert_eq!(*value.renew(&seen, async { 2 }).await, 1);
    }
}
