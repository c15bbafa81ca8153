//! Tells a clock that was set from time that has passed.

use std::{sync::LazyLock, time::Instant};

use jiff::{SignedDuration, Timestamp};

/// Less than this is noise between two readings.
const LEAST_JUMP: SignedDuration = SignedDuration::from_secs(2);

static FIRST_BOOT_TIME: LazyLock<Option<Timestamp>> = LazyLock::new(boot_time);

/// How far the clock has been set forwards, in all, since this was first called.
pub fn moved() -> Option<SignedDuration> {
    Some(FIRST_BOOT_TIME.as_ref()?.duration_until(boot_time()?))
}

/// The time, unless the clock has been set forwards: then what it would have been.
pub fn earliest_now() -> Timestamp {
    let now = Timestamp::now();
    now.checked_sub(moved().unwrap_or_default().max(SignedDuration::ZERO)).unwrap_or(now)
}

/// Notices each jump once.
#[derive(Default)]
pub struct Jumps {
    noticed: SignedDuration,
    /// The two clocks that are cheap to read. While they keep in step, there has been no jump and no sleep.
    last_look: Option<(Timestamp, Instant)>,
}

impl Jumps {
    pub fn take(&mut self) -> Option<SignedDuration> {
        let now = Timestamp::now();
        if let Some((time, instant)) = self.last_look
            && SignedDuration::try_from(instant.elapsed())
                .is_ok_and(|passed| (now.duration_since(time) - passed).abs() < LEAST_JUMP)
        {
            return None;
        }
        self.last_look = Some((now, Instant::now()));
        let jump = Some(moved()? - self.noticed).filter(|jump| jump.abs() >= LEAST_JUMP)?;
        self.noticed += jump;
        Some(jump)
    }
}

/// By the clock as it stands. Unlike `Instant`, the uptime goes on while the machine sleeps.
fn boot_time() -> Option<Timestamp> {
    let uptime = warden_enforcer::uptime()?;
    Timestamp::now().checked_sub(uptime).ok()
}
