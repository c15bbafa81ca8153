//! Tells a clock that was set from time that has passed.

use std::{fs, sync::LazyLock};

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
}

impl Jumps {
    pub fn take(&mut self) -> Option<SignedDuration> {
        let jump = Some(moved()? - self.noticed).filter(|jump| jump.abs() >= LEAST_JUMP)?;
        self.noticed += jump;
        Some(jump)
    }
}

/// By the clock as it stands. Unlike `Instant`, the uptime goes on while the machine sleeps.
fn boot_time() -> Option<Timestamp> {
    let uptime = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Timestamp::now().checked_sub(SignedDuration::try_from_secs_f64(uptime).ok()?).ok()
}
