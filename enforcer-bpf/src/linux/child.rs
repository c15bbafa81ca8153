//! Starting a tool's process tree, and ending it.

mod standby;

use std::{
    io::{self, Read},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    process::{self, ExitStatus},
    sync::Arc,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    net::SendFlags,
};
use warden_model::{Allowlist, Layers, Violation};

pub use self::standby::Standby;
use crate::{
    Error, Launch, Withdrawn,
    linux::{
        ceiling, cgroup::Cgroup, files::Reach, firewall::Gate, guard::Guard, journal::Journal, kernel::Kernel,
        scratch::Scratch,
    },
};

/// How long a tool gets to notice that its input has closed, and then to act on `SIGTERM`.
const AFTER_CLOSE: Duration = Duration::from_secs(1);
const AFTER_TERM: Duration = Duration::from_secs(2);
/// How long a keeper gets to empty its tree before it is killed too.
const AFTER_KILL: Duration = Duration::from_secs(5);

/// A running tool. Dropping it kills the whole tree and removes its cgroup and private folders.
pub struct Child {
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
    layers: Layers,
    keeper: process::Child,
    lifeline: UnixStream,
    status: Option<ExitStatus>,
    /// `None` for `sandbox: none`.
    limits: Option<(Allowlist, Reach)>,
    granted: Granted,
    journal: Arc<Journal>,
    gate: Option<Arc<Gate>>,
    /// Keep some of its Landlock rules in force.
    anchors: Vec<OwnedFd>,
    // Dropped in this order: the guards, the processes, their files, and then what holds them all.
    guards: Vec<Box<dyn Guard>>,
    cgroup: Option<Cgroup>,
    _scratch: Scratch,
    kernel: Arc<Kernel>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Granted {
    Nothing,
    ForCall,
    ForLife,
}

/// Starts a tool, with every layer in force before its first instruction.
pub fn spawn(launch: &Launch) -> Result<Child, Error> {
    Standby::new(launch, None)?.release(&Default::default(), &[])
}

impl Child {
    pub fn layers(&self) -> Layers {
        self.layers
    }

    /// Closes `stdin` and waits for the tool to exit. Whatever it left running is killed before this returns.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.stdin = None;
        if let Some(status) = self.status {
            return Ok(status);
        }
        let keepers_own = self.keeper.wait()?;
        let mut reported = [0; 4];
        let status = match self.lifeline.read_exact(&mut reported) {
            Ok(()) => ExitStatus::from_raw(i32::from_ne_bytes(reported)),
            Err(_) => keepers_own,
        };
        Ok(*self.status.insert(status))
    }

    /// Those since the last call.
    pub fn violations(&mut self) -> Vec<Violation> {
        self.settle();
        self.journal.take()
    }

    pub(crate) fn journal(&self) -> &Arc<Journal> {
        &self.journal
    }

    pub(crate) fn gate(&self) -> Option<&Gate> {
        self.gate.as_deref()
    }

    pub(crate) fn grant(&mut self, grant: &warden_model::Grant) -> Result<(), Error> {
        let Some((allowlist, reach)) = &self.limits else { return Ok(()) };
        if self.granted != Granted::Nothing {
            return Err(Error::AlreadyGranted);
        }
        ceiling::check_hosts(allowlist, grant)?;
        let files = reach.admit(grant)?;
        if !self.layers.bpf_lsm && !files.is_empty() {
            return Err(Error::NoFileGrants);
        }
        self.granted = Granted::ForCall;
        let outcome = self.guards.iter_mut().try_for_each(|guard| guard.grant(grant).and_then(|()| guard.lend(&files)));
        outcome.inspect_err(|_| _ = self.withdraw())
    }

    pub(crate) fn withdraw(&mut self) -> Withdrawn {
        let mut survives = self.granted != Granted::ForLife;
        if self.granted != Granted::Nothing {
            for guard in &mut self.guards {
                survives &= matches!(guard.withdraw(), Ok(Withdrawn::Survived));
            }
        }
        self.granted = Granted::Nothing;
        self.settle();
        if survives && !self.journal.is_killed() {
            return Withdrawn::Survived;
        }
        self.journal.kill();
        self.ends_within(AFTER_KILL);
        Withdrawn::Killed
    }

    pub(crate) fn settle(&mut self) {
        self.guards.iter_mut().for_each(|guard| guard.settle());
    }

    /// Readable once the tree has ended.
    pub(crate) fn ended(&self) -> BorrowedFd<'_> {
        self.lifeline.as_fd()
    }

    /// Gives the tool its chances to exit by itself, and then kills the tree. One with a grant gets none.
    pub(crate) fn stop(self) {
        if self.granted == Granted::Nothing && !self.ends_within(AFTER_CLOSE) {
            let _ = rustix::net::send(&self.lifeline, &[0], SendFlags::NOSIGNAL);
            self.ends_within(AFTER_TERM);
        }
    }

    fn ends_within(&self, limit: Duration) -> bool {
        let limit = Timespec::try_from(limit).ok();
        retry_on_intr(|| poll(&mut [PollFd::new(&self.lifeline, PollFlags::IN)], limit.as_ref())) == Ok(1)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.granted != Granted::Nothing {
            self.withdraw();
        }
        self.journal.kill();
        if !self.ends_within(AFTER_KILL) {
            let _ = self.keeper.kill();
        }
        let _ = self.keeper.wait();
    }
}
