//! Limits on a tree's memory and processes. Each is held by the first of these that is there: a cgroup v2 controller,
//! a v1 controller, or the supervisor's own count.

mod census;
mod delegation;
pub mod hierarchy;

use std::{
    ffi::CString,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::Path,
};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use warden_model::Resources;

pub use self::delegation::take_controllers;
use self::hierarchy::LegacyCgroup;
use crate::{Holder, Holders, linux::lineage::Tree};

/// The most that `pids.max` takes.
const MOST_PROCESSES: u64 = 1 << 22;
/// `RLIMIT_NPROC` counts all of a user's threads, so it leaves the others this much room to grow.
const ROOM_FOR_OTHERS: u64 = 8192;

/// Says when a tree has reached a limit.
pub struct Meter {
    gauges: Vec<Gauge>,
    has_tripped: Mutex<bool>,
    _cgroups: Vec<LegacyCgroup>,
}

/// What a forked child needs in order to come under the limits.
#[derive(Default)]
pub struct Bounds {
    joins: Vec<File>,
    /// Stops a fork bomb between two of the supervisor's counts.
    users_threads: Option<u64>,
    /// The keeper removes these if the executor has been killed.
    pub cgroups: Vec<CString>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Memory,
    Processes,
}

struct Gauge {
    kind: Kind,
    most: u64,
    /// The file in which a controller counts its refusals.
    events: Option<File>,
}

/// `unified` is the tree's own v2 cgroup.
pub fn limit(resources: Resources, unified: Option<&Path>) -> io::Result<(Meter, Bounds)> {
    let (mut gauges, mut cgroups, mut bounds) = (Vec::new(), Vec::new(), Bounds::default());
    let processes = MOST_PROCESSES.min(resources.processes.into());
    for (kind, most) in [(Kind::Memory, resources.memory), (Kind::Processes, processes)] {
        let controlled = unified.filter(|cgroup| kind.is_controlled_in(cgroup));
        let mut events = controlled.map(|cgroup| kind.set(cgroup, most, true)).transpose()?;
        if events.is_none()
            && let Some(cgroup) = LegacyCgroup::new(kind.controller())
        {
            events = Some(kind.set(cgroup.path(), most, false)?);
            // Moving one thread, unlike a process, does not wait for a lock on the whole machine's.
            bounds.joins.push(File::options().write(true).open(cgroup.path().join("tasks"))?);
            bounds.cgroups.push(CString::new(cgroup.path().as_os_str().as_bytes())?);
            cgroups.push(cgroup);
        }
        if events.is_none() && kind == Kind::Processes {
            bounds.users_threads = census::machines_threads().map(|threads| threads + most + ROOM_FOR_OTHERS);
        }
        gauges.push(Gauge { kind, most, events });
    }
    Ok((Meter { gauges, has_tripped: Mutex::new(false), _cgroups: cgroups }, bounds))
}

/// What [`limit`] would use.
pub fn holders(unified: Option<&Path>) -> Holders {
    let holder = |kind: Kind| match unified.is_some_and(|cgroup| kind.is_controlled_in(cgroup)) {
        true => Holder::CgroupV2,
        false => LegacyCgroup::new(kind.controller()).map_or(Holder::Polling, |_| Holder::CgroupV1),
    };
    Holders { memory: holder(Kind::Memory), processes: holder(Kind::Processes) }
}

impl Meter {
    /// Files that signal `POLLPRI` when there is something to [`check`](Self::check).
    pub fn alarms(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.gauges.iter().filter_map(|gauge| gauge.events.as_ref().map(AsFd::as_fd))
    }

    /// Reports the first limit that is reached, once. With no `tree`, it only asks the controllers.
    pub fn check(&self, tree: Option<Tree>, report: impl FnOnce(&str)) {
        // Every gauge is read, as that is what silences its alarm.
        let reached: Vec<_> = self.gauges.iter().filter(|gauge| gauge.is_reached(tree)).collect();
        let mut has_tripped = self.has_tripped.lock();
        if let Some(gauge) = reached.first().filter(|_| !*has_tripped) {
            *has_tripped = true;
            report(if gauge.kind == Kind::Memory { "memory" } else { "processes" });
        }
    }
}

impl Bounds {
    /// Puts the calling process, which has one thread, under the limits. Does not allocate.
    pub fn enter(&self) -> io::Result<()> {
        for tasks in &self.joins {
            rustix::io::write(tasks, b"0")?;
        }
        let Some(threads) = self.users_threads else { return Ok(()) };
        let most = Some(getrlimit(Resource::Nproc).current.map_or(threads, |current| current.min(threads)));
        Ok(setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?)
    }
}

impl Kind {
    fn controller(self) -> &'static str {
        if self == Self::Memory { "memory" } else { "pids" }
    }

    fn is_controlled_in(self, unified: &Path) -> bool {
        unified.join(format!("{}.max", self.controller())).exists()
    }

    fn has_refused(self, events: &str) -> bool {
        let happened = |counter| events.lines().find_map(|line| line.strip_prefix(counter)).map(|count| count != "0");
        match self {
            Self::Processes => happened("max ") == Some(true),
            // `oom_kill` also counts kills for the machine's shortage. Only v2 has `oom`, which is this limit's own.
            Self::Memory => happened("oom_kill ") == Some(true) && happened("oom ") != Some(false),
        }
    }

    /// Returns the file of events.
    fn set(self, cgroup: &Path, most: u64, is_unified: bool) -> io::Result<File> {
        let (limit, swap, events) = match (self, is_unified) {
            (Self::Processes, _) => ("pids.max", None, "pids.events"),
            (Self::Memory, true) => ("memory.max", Some(("memory.swap.max", 0)), "memory.events"),
            (Self::Memory, false) => {
                ("memory.limit_in_bytes", Some(("memory.memsw.limit_in_bytes", most)), "memory.oom_control")
            }
        };
        fs::write(cgroup.join(limit), most.to_string())?;
        if let Some((file, most)) = swap.filter(|(file, _)| cgroup.join(file).exists()) {
            fs::write(cgroup.join(file), most.to_string())?;
        }
        File::open(cgroup.join(events))
    }
}

impl Gauge {
    fn is_reached(&self, tree: Option<Tree>) -> bool {
        let Some(events) = &self.events else {
            return tree.is_some_and(|tree| match self.kind {
                Kind::Memory => census::exceeds_memory(tree, self.most),
                Kind::Processes => census::threads(tree) > self.most,
            });
        };
        let mut text = [0; 512];
        let length = events.read_at(&mut text, 0).unwrap_or(0);
        self.kind.has_refused(&String::from_utf8_lossy(&text[..length]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_for_the_machines_shortage_is_not_blamed_on_the_limit() {
        assert!(Kind::Memory.has_refused("max 9\noom 1\noom_kill 1\n"));
        assert!(Kind::Memory.has_refused("oom_kill_disable 0\nunder_oom 0\noom_kill 1\n"));
        assert!(!Kind::Memory.has_refused("max 9\noom 0\noom_kill 1\n"));
    }
}
