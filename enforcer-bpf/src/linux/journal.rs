//! What one process tree was refused, kept until the gateway collects it, and the means to end the tree for it.

use std::{
    io, mem,
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use warden_model::{Attempt, Culprit, Violation};

use crate::linux::cgroup::Brake;

/// Distinct violations that wait for one collection. Later ones are left out, unless they end the tree.
pub const MAX_VIOLATIONS: usize = 32;
/// A longer target is cut.
pub const MAX_TARGET_CHARS: usize = 512;

/// Hears what a layer refuses.
pub trait Witness: Send + Sync {
    fn report(&self, attempt: Attempt, target: &str, process: Option<Culprit>);
    /// For a refusal that is not held against the process.
    fn note(&self, attempt: Attempt, target: &str, process: Option<Culprit>);
    fn is_harmless(&self, attempt: Attempt, target: &str) -> bool;
}

pub struct Journal {
    harmless: Vec<String>,
    lifeline: UnixStream,
    brake: Option<Brake>,
    entries: Mutex<Entries>,
    news: OwnedFd,
}

#[derive(Default)]
struct Entries {
    waiting: Vec<Violation>,
    is_killed: bool,
}

impl Journal {
    pub fn new(harmless: Vec<String>, lifeline: &UnixStream, brake: Option<Brake>) -> io::Result<Self> {
        let news = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (lifeline, entries) = (lifeline.try_clone()?, Mutex::default());
        Ok(Self { harmless, lifeline, brake, entries, news })
    }

    /// Ends the tree at once, with no violation to show for it.
    pub fn kill(&self) {
        self.entries.lock().is_killed = true;
        self.stop_tree();
    }

    pub fn is_killed(&self) -> bool {
        self.entries.lock().is_killed
    }

    pub fn take(&self) -> Vec<Violation> {
        let mut entries = self.entries.lock();
        let _ = rustix::io::read(&self.news, &mut [0; 8]);
        mem::take(&mut entries.waiting)
    }

    /// Readable while there is something to collect.
    pub fn news(&self) -> BorrowedFd<'_> {
        self.news.as_fd()
    }

    fn record(&self, attempt: Attempt, target: &str, process: Option<Culprit>, is_fatal: bool) {
        let target: String = target.chars().take(MAX_TARGET_CHARS).collect();
        let mut entries = self.entries.lock();
        let killed = is_fatal && !mem::replace(&mut entries.is_killed, true);
        let is_repeat = entries.waiting.iter().any(|earlier| earlier.attempt == attempt && earlier.target == target);
        if !killed && (is_repeat || entries.waiting.len() >= MAX_VIOLATIONS) {
            return;
        }
        entries.waiting.push(Violation { attempt, target, process, killed, shared: false });
        // First, so that a gateway that sees the tool's output end finds the reason waiting.
        let _ = rustix::io::write(&self.news, &1_u64.to_ne_bytes());
        if killed {
            self.stop_tree();
        }
    }

    fn stop_tree(&self) {
        if let Some(brake) = &self.brake {
            brake.pull();
        }
        let _ = self.lifeline.shutdown(Shutdown::Write);
    }
}

impl Witness for Journal {
    /// Records a refusal, and kills the tree unless the target is harmless or a file.
    ///
    /// Call it before the tool learns of the refusal, so that the gateway cannot see the tool's answer first.
    fn report(&self, attempt: Attempt, target: &str, process: Option<Culprit>) {
        let is_fatal = match attempt {
            Attempt::Read | Attempt::Write | Attempt::Execute => false,
            Attempt::Limit => true,
            _ => !self.is_harmless(attempt, target),
        };
        self.record(attempt, target, process, is_fatal);
    }

    fn note(&self, attempt: Attempt, target: &str, process: Option<Culprit>) {
        self.record(attempt, target, process, false);
    }

    /// A name is looked up before its port is known, so `host:port` also excuses the lookup of `host`.
    fn is_harmless(&self, attempt: Attempt, target: &str) -> bool {
        let is_its_host = |entry: &str| entry.rsplit_once(':').is_some_and(|(host, _)| host == target);
        self.harmless.iter().any(|entry| entry == target || (attempt == Attempt::Resolve && is_its_host(entry)))
    }
}
