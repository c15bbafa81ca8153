//! The steps between `fork` and `exec`. Everything is prepared beforehand, because they may not allocate or lock.

mod cue;
mod image;

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{fs::fchown, net::UnixStream},
    },
    path::PathBuf,
    sync::Arc,
};

use rustix::{
    process::{self, DumpableBehavior, Signal},
    stdio,
};

use self::{cue::Awaited, image::SealedImage};
pub use self::{cue::Cue, image::Image};
use crate::{
    Error, User,
    linux::{
        cgroup::Controls,
        descriptors, keeper,
        lsm::Links,
        privileges, ruleset,
        supervisor::Harness,
        syscalls::{close_all_but, exit},
    },
};

/// Only an error number travels back from a forked child, so the failed step rides in its upper bits.
const STEP_SHIFT: u32 = 16;

pub struct Entry {
    pub lifeline: UnixStream,
    pub cgroup: Option<Controls>,
    pub user: Option<User>,
    /// `None` for `sandbox: none`.
    pub harness: Option<Harness>,
    pub links: Option<Arc<Links>>,
    pub is_observed: bool,
    pub awaited: Awaited,
    pub image: SealedImage,
}

#[derive(Clone, Copy)]
enum Step {
    Keeper = 1,
    Cgroup,
    Limits,
    Lsm,
    User,
    Landlock,
    Seccomp,
}

impl Entry {
    /// Returns only if a step before the cue fails.
    ///
    /// # Safety
    /// Call it once, in a freshly forked child whose standard streams are the tool's.
    pub unsafe fn enter(&self) -> io::Result<()> {
        let cgroup_kill = self.cgroup.as_ref().map(|cgroup| cgroup.kill.as_fd());
        let leftovers = self.harness.as_ref().map_or(&[][..], |harness| &harness.bounds.cgroups);
        // SAFETY: the caller's promise is the one that `split` asks for.
        Step::Keeper.tag(unsafe { keeper::split(self.lifeline.as_fd(), cgroup_kill, leftovers) })?;
        Step::Cgroup.tag(self.cgroup.as_ref().map_or(Ok(()), Controls::join))?;
        Step::User.tag(self.user.map_or(Ok(()), hand_over_pipes))?;

        // Until `exec`, this process has a copy of the executor's memory. An observer must be able to read that call.
        let memory = if self.is_observed { DumpableBehavior::Dumpable } else { DumpableBehavior::NotDumpable };
        Step::User.tag(process::set_dumpable_behavior(memory).map_err(Into::into))?;
        let own_folder = Step::Landlock.tag(ruleset::own_folder())?;

        if let Some(harness) = &self.harness {
            Step::Limits.tag(harness.bounds.enter())?;
            Step::Lsm.tag(self.links.as_deref().map_or(Ok(()), Links::pin))?;
            Step::User.tag(privileges::renounce(self.user))?;
            Step::Seccomp.tag(harness.enter_filter())?;
        } else {
            Step::User.tag(self.user.map_or(Ok(()), privileges::switch_to))?;
        }
        // Last, because changing user clears it.
        Step::Keeper.tag(process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(Into::into))?;

        // The wait may be long, and the executor's descriptors would keep other tools' pipes and the firewall open.
        // SAFETY: nothing below uses another, and this process never returns to the code that owns them.
        let closed = unsafe { close_all_but([self.awaited.as_fd().as_raw_fd(), own_folder.as_raw_fd()]) };
        let closed = closed.and_then(|()| descriptors::restore_limit());
        let confined = Step::Keeper.tag(closed).and_then(|()| Step::Landlock.tag(self.await_cue(&own_folder)));
        self.awaited.report(&confined.err().unwrap_or_else(|| self.image.execute()));
        exit(1)
    }

    fn await_cue(&self, own_folder: &OwnedFd) -> io::Result<()> {
        let layers = self.awaited.layers()?;
        self.harness.as_ref().map_or(Ok(()), |_| ruleset::enter(layers.iter().flatten(), own_folder))
    }
}

/// Explains an error from spawning a command that has an [`Entry`].
pub fn explain(program: PathBuf, error: io::Error) -> Error {
    let code = error.raw_os_error().unwrap_or(0);
    let steps = [
        (Step::Keeper, "start its keeper"),
        (Step::Cgroup, "join its cgroup"),
        (Step::Limits, "put it under its `limits`"),
        (Step::Lsm, "pin the BPF LSM programs in a mount namespace of its own"),
        (Step::User, "switch user and drop capabilities"),
        (Step::Landlock, "apply Landlock, which needs /proc"),
        (Step::Seccomp, "apply seccomp (if it is busy, something around Warden already supervises system calls)"),
    ];
    let (step, cause) = match steps.into_iter().find(|(step, _)| *step as i32 == code >> STEP_SHIFT) {
        Some((_, step)) => (step, io::Error::from_raw_os_error(code & ((1 << STEP_SHIFT) - 1))),
        None => ("execute it in its working folder (check that both exist, and that its user may reach them)", error),
    };
    Error::Start { program, step, cause }
}

impl Step {
    fn tag<T>(self, result: io::Result<T>) -> io::Result<T> {
        let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EINVAL);
        result.map_err(|error| io::Error::from_raw_os_error((self as i32) << STEP_SHIFT | errno(error)))
    }
}

/// Only a pipe's owner can open it again, as `> /dev/stderr` does.
fn hand_over_pipes(user: User) -> io::Result<()> {
    let pipes = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
    pipes.into_iter().try_for_each(|pipe| fchown(pipe, Some(user.uid), Some(user.gid)))
}
