//! Velocity and entropy. They only advise, so each replica keeps its own count, and none is stored.

use warden_model::Sensitivity;
use warden_registry::Plane;

use super::{Anomaly, Reading, Severity, Signal};

/// In milliseconds.
const WINDOW: i64 = 5000;
const LEAST_BURST: u32 = 50;
/// A burst is this many times the family's busiest window so far.
const JUMP: u32 = 10;

/// In bytes. Each later report takes four times as many.
const LEAST_EXCESS: u64 = 1024;

#[derive(Default)]
pub struct Pulse {
    window_start: Option<i64>,
    acts: u32,
    /// None during the first window, when there is no pace to depart from.
    busiest: Option<u32>,
    lowest: Option<Sensitivity>,
    is_private: bool,
    encoded_in: u64,
    encoded_out: u64,
    entropy_reports: u8,
}

impl Pulse {
    /// Counts an event, which `acts` if it has a side effect. `now` is in milliseconds.
    pub fn beat(&mut self, now: i64, acts: bool, plane: Plane) -> Option<Anomaly> {
        if now.abs_diff(*self.window_start.get_or_insert(now)) >= WINDOW as u64 {
            (self.window_start, self.busiest, self.acts) = (Some(now), self.busiest.max(Some(self.acts)), 0);
        }
        self.acts = self.acts.saturating_add(u32::from(acts));
        let busiest = self.busiest.filter(|_| acts)?;
        (self.acts == busiest.saturating_mul(JUMP).max(LEAST_BURST)).then(|| {
            let reason = format!("{} side effects came within 5 s, and the most before was {busiest}", self.acts);
            Anomaly::new(Signal::Velocity, self.severity(), plane, reason)
        })
    }

    /// Counts content, of which some bytes are `encoded`, and adds what it knows of earlier reads.
    pub fn read(&mut self, mut reading: Reading, encoded: usize) -> Reading {
        let level = reading.level();
        // Only what leaves from here on can hold it.
        if !self.is_private && reading.earlier.max(Some(level)) >= Some(Sensitivity::Confidential) {
            (self.is_private, self.encoded_out, self.entropy_reports) = (true, 0, 0);
        }
        self.encoded_in = self.encoded_in.saturating_add(encoded as u64);
        reading.earlier = self.lowest.into_iter().chain(reading.earlier).min();
        self.lowest = reading.earlier.into_iter().chain([level]).min();
        reading
    }

    /// Counts the encoded bytes of a call that is a way out.
    pub fn send(&mut self, encoded: usize, plane: Plane) -> Option<Anomaly> {
        self.encoded_out = self.encoded_out.saturating_add(encoded as u64);
        // Twice, as both are estimates.
        let excess = self.encoded_out.saturating_sub(self.encoded_in.saturating_mul(2));
        let steps = (excess / LEAST_EXCESS).checked_ilog(4)? as u8 + 1;
        (steps > self.entropy_reports).then(|| {
            self.entropy_reports = steps;
            let (sent, read) = (self.encoded_out, self.encoded_in);
            let reason = format!("it has sent out about {sent} bytes of encoded data, and has read about {read}");
            Anomaly::new(Signal::Entropy, self.severity(), plane, reason)
        })
    }

    fn severity(&self) -> Severity {
        if self.is_private { Severity::Medium } else { Severity::Low }
    }
}
