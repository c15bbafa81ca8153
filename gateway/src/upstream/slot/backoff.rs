//! The pause before a server that keeps failing is tried again.

use std::time::{Duration, Instant};

use crate::upstream::Failure;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// A request waits this long for a restart. Past that, it is refused at once.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
    last: Option<(Instant, Failure)>,
}

impl Backoff {
    pub fn record(&mut self, failure: Failure) {
        let delay =
            self.failures.checked_sub(1).map_or(Duration::ZERO, |doublings| FIRST_BACKOFF * (1 << doublings.min(8)));
        self.failures += 1;
        self.last = Some((Instant::now() + delay.min(LONGEST_BACKOFF), failure));
    }

    pub async fn wait(&self) -> Result<(), Failure> {
        let Some((retry_at, failure)) = &self.last else { return Ok(()) };
        let remaining = retry_at.saturating_duration_since(Instant::now());
        if remaining > LONGEST_WAIT {
            return Err(Failure::Unreachable(format!(
                "{failure}; Warden will try it again in {} s",
                remaining.as_secs() + 1
            )));
        }
        tokio::time::sleep(remaining).await;
        Ok(())
    }
}
