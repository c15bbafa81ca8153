//! The steps between `fork` and `exec`. Everything is prepared beforehand, because they may not allocate or lock.

use std::{
    io,
    os::{
        fd::AsFd,
        unix::{fs::fchown, net::UnixStream},
    },
    path::PathBuf,
};

use rustix::{
    process::{self, Signal},
    stdio,
};

use crate::{Error, User, cgroup::Controls, enclosure::Enclosure, keeper, privileges, supervisor::Harness};

/// Only an error number travels back from a forked child, so the failed step rides in its upper bits.
const STEP_SHIFT: u32 = 16;

pub struct Entry {
    pub lifeline: UnixStream,
    pub cgroup: Option<Controls>,
    pub user: Option<User>,
    pub confinement: Option<(Enclosure, Harness)>,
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
    /// # Safety
    /// Call it once, in a freshly forked child whose standard streams are the tool's.
    pub unsafe fn enter(&self) -> io::Result<()> {
        let cgroup_kill = self.cgroup.as_ref().map(|cgroup| cgroup.kill.as_fd());
        let leftovers = self.confinement.as_ref().map_or(&[][..], |(_, harness)| &harness.bounds.cgroups);
        // SAFETY: the caller's promise is the one that `split` asks for.
        Step::Keeper.tag(unsafe { keeper::split(self.lifeline.as_fd(), cgroup_kill, leftovers) })?;
        // SAFETY: the descriptors stay open until `exec`.
        Step::Keeper.tag(unsafe { keeper::close_beyond_stdio(libc::CLOSE_RANGE_CLOEXEC) })?;
        Step::Cgroup.tag(self.cgroup.as_ref().map_or(Ok(()), Controls::join))?;
        Step::User.tag(self.user.map_or(Ok(()), hand_over_pipes))?;

        if let Some((enclosure, harness)) = &self.confinement {
            Step::Limits.tag(harness.bounds.enter())?;
            Step::Lsm.tag(enclosure.pin())?;
            Step::User.tag(privileges::renounce(self.user))?;
            Step::Landlock.tag(enclosure.enter())?;
            Step::Seccomp.tag(harness.enter_filter())?;
        } else {
            Step::User.tag(self.user.map_or(Ok(()), privileges::switch_to))?;
        }
        // Last, because changing user clears it.
        Step::Keeper.tag(process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(Into::into))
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
        (Step::Landlock, "apply Landlock"),
        (Step::Seccomp, "apply seccomp (if it is busy, something around Warden already supervises system calls)"),
    ];
    let (step, cause) = match steps.into_iter().find(|(step, _)| *step as i32 == code >> STEP_SHIFT) {
        Some((_, step)) => (step, io::Error::from_raw_os_error(code & ((1 << STEP_SHIFT) - 1))),
        None => ("execute it in its working folder (check that both exist, and that its user may reach them)", error),
    };
    Error::Start { program, step, cause }
}

impl Step {
    fn tag(self, result: io::Result<()>) -> io::Result<()> {
        let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EINVAL);
        result.map_err(|error| io::Error::from_raw_os_error((self as i32) << STEP_SHIFT | errno(error)))
    }
}

/// Only a pipe's owner can open it again, as `> /dev/stderr` does.
fn hand_over_pipes(user: User) -> io::Result<()> {
    let pipes = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
    pipes.into_iter().try_for_each(|pipe| fchown(pipe, Some(user.uid), Some(user.gid)))
}
