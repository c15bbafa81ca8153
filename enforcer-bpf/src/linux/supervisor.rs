//! The supervisor: a thread for each confined tool, which answers the calls that seccomp hands over and watches the
//! tree's use of memory and processes.
//!
//! A tool can rewrite its memory and swap its descriptors while a call waits. So a call goes on to the kernel only if
//! it is safe whatever those hold. If the thread dies, every such call fails.

mod attributes;
mod call;
mod processes;
mod sockets;
mod touches;
mod watches;

use std::{
    io,
    net::Shutdown,
    os::{fd::AsFd, unix::net::UnixStream},
    sync::{Arc, OnceLock},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, retry_on_intr},
    process,
};
use warden_model::{Access, Allowlist, Attempt};

use self::{
    call::{Answer, Call},
    sockets::Decoys,
};
use crate::{
    Error, Touch, User, Withdrawn,
    error::During,
    linux::{
        cgroup::Cgroup,
        files::{Grant, covers},
        guard::Guard,
        journal::{Journal, Witness},
        lineage::Tree,
        observe::Onlooker,
        protocol,
        resources::{self, Bounds, Meter},
        seccomp::{Action, Filter},
    },
};

/// How often a tree's use of resources is looked at.
const TICK: Duration = Duration::from_millis(250);

/// What a supervisor must know of its tool.
pub struct Charge {
    pub filter: Filter,
    pub user: Option<User>,
    pub allowlist: Allowlist,
    /// What is open to it for life. It is set before the tool runs.
    pub grants: Arc<OnceLock<Vec<Grant>>>,
    pub journal: Arc<Journal>,
    pub observer: Option<Onlooker>,
}

pub struct Supervisor {
    shared: Arc<Shared>,
    /// Shutting it ends the thread.
    door: Arc<UnixStream>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

/// What the tool's process puts on before `exec`.
pub struct Harness {
    pub bounds: Bounds,
    filter: Filter,
    /// The filter's listener goes through it to the supervisor.
    door: Arc<UnixStream>,
}

struct Shared {
    charge: Charge,
    meter: Meter,
    /// The current call's. Held during a change, so that none is made after a withdrawal.
    lent: Mutex<Vec<Grant>>,
}

impl Supervisor {
    /// Start it before the tool, whose `exec` may already need an answer.
    pub fn start(charge: Charge, cgroup: Option<&Cgroup>) -> Result<(Self, Harness), Error> {
        let (meter, bounds) =
            resources::limit(charge.allowlist.limits, cgroup.map(Cgroup::path)).during("set a tool's limits")?;
        let (inside, outside) = UnixStream::pair().during("start a supervisor")?;
        let door = Arc::new(outside);
        let harness = Harness { bounds, filter: charge.filter.clone(), door: door.clone() };
        let shared = Arc::new(Shared { charge, meter, lent: Mutex::default() });
        let own = shared.clone();
        let thread = thread::Builder::new().name("supervisor".into()).spawn(move || own.supervise(&inside));
        Ok((Self { shared, door, thread: Some(thread.during("start a supervisor")?) }, harness))
    }
}

impl Guard for Supervisor {
    fn lend(&mut self, files: &[Grant]) -> Result<(), Error> {
        *self.shared.lent.lock() = files.to_vec();
        Ok(())
    }

    fn withdraw(&mut self) -> Result<Withdrawn, Error> {
        self.shared.lent.lock().clear();
        Ok(Withdrawn::Survived)
    }

    fn settle(&mut self) {
        self.shared.report_limit(None);
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.door.shutdown(Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Harness {
    /// Call it in the keeper's child. Does not allocate.
    pub fn enter_filter(&self) -> io::Result<()> {
        let listener = self.filter.enter()?;
        let keeper = process::Pid::as_raw(process::getppid());
        protocol::send(&*self.door, &keeper.to_ne_bytes(), &[listener.as_fd()])
    }
}

impl Shared {
    fn supervise(&self, door: &UnixStream) -> io::Result<()> {
        retry_on_intr(|| poll(&mut [PollFd::new(door, PollFlags::IN)], None))?;
        let (keeper, mut listeners) = protocol::receive(door, size_of::<i32>())?;
        let (Ok(keeper), Some(listener)) = (keeper.try_into(), listeners.pop()) else { return Ok(()) };
        let (tree, mut decoys) = (Tree::beneath(i32::from_ne_bytes(keeper)), Decoys::default());

        let mut next_look = Instant::now() + TICK;
        loop {
            let mut watched = vec![PollFd::new(door, PollFlags::IN), PollFd::new(&listener, PollFlags::IN)];
            watched.extend(self.meter.alarms().map(|alarm| PollFd::from_borrowed_fd(alarm, PollFlags::PRI)));
            let wait = Timespec::try_from(next_look.saturating_duration_since(Instant::now())).ok();
            retry_on_intr(|| poll(&mut watched, wait.as_ref()))?;

            if Instant::now() >= next_look || watched[2..].iter().any(|alarm| !alarm.revents().is_empty()) {
                self.report_limit(Some(tree));
                next_look = Instant::now() + TICK;
            }
            if !watched[0].revents().is_empty() || watched[1].revents().contains(PollFlags::HUP) {
                self.report_limit(None);
                return Ok(());
            }
            if watched[1].revents().contains(PollFlags::IN)
                && let Some(call) = Call::receive(listener.as_fd(), self.charge.user)?
            {
                self.answer(&call, tree, &mut decoys);
            }
        }
    }

    fn answer(&self, call: &Call, tree: Tree, decoys: &mut Decoys) {
        let mut actions = self.charge.filter.actions(call.data()).peekable();
        if actions.next_if_eq(&Action::Observe).is_some() {
            touches::of(call).into_iter().for_each(|touch| self.show(touch));
        }
        let loosened = self.charge.observer.as_ref().map_or(&[][..], |observer| &observer.loosened);
        let answer = match actions.next().unwrap_or(Action::Allow) {
            Action::Allow | Action::Observe => Answer::Proceed,
            Action::Fail(0) => Answer::Done,
            Action::Fail(errno) => Answer::Fail(Errno::from_raw_os_error(errno)),
            Action::Escape(name) => Answer::Violation(Attempt::Escape, name.to_owned()),
            Action::Decoy => decoys.lend(call).unwrap_or_else(Answer::Fail),
            Action::Address { offline } => decoys.judge(call, offline),
            Action::Attributes => {
                let lent = self.lent.lock();
                attributes::change(call, |path| {
                    self.show(Touch::File(path.to_owned(), Access::Write));
                    [self.given(), &lent, loosened].iter().any(|grants| covers(grants, path, Access::Write))
                })
            }
            // A watch would outlast a grant that is only lent.
            Action::Watch => watches::add(call, |path| {
                self.show(Touch::File(path.to_owned(), Access::Read));
                [self.given(), loosened].iter().any(|grants| covers(grants, path, Access::Read))
            }),
            Action::Signal => processes::signal(call, tree),
            Action::Adjust(index) => processes::adjust(call, index, tree),
        };
        match &answer {
            Answer::Violation(attempt, target) if self.charge.observer.is_none() => {
                self.charge.journal.report(*attempt, target, call.culprit());
            }
            Answer::Violation(Attempt::Escape, target) => self.show(Touch::Escape(target.clone())),
            _ => {}
        }
        // Without a cgroup the keeper does the killing, and until then the caller stays where it is.
        if !self.charge.journal.is_killed() {
            call.answer(&answer);
        }
    }

    fn show(&self, touch: Touch) {
        if let Some(observer) = &self.charge.observer
            && !matches!(&touch, Touch::File(path, access) if covers(self.given(), path, *access))
        {
            (observer.tell)(touch);
        }
    }

    fn given(&self) -> &[Grant] {
        self.charge.grants.get().map_or(&[], Vec::as_slice)
    }

    fn report_limit(&self, tree: Option<Tree>) {
        self.meter.check(tree, |limit| self.charge.journal.report(Attempt::Limit, limit, None));
    }
}
