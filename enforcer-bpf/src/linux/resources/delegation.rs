//! A v2 cgroup passes its controllers on only while it holds no process itself. So where the executor's cgroup is its
//! own to arrange, it steps down into a child.

use std::{fs, io, path::Path, thread, time::Duration};

use rustix::process::{Pid, getpid, getppid};

use super::hierarchy::{self, LEAF};
use crate::linux::privileges;

/// A container's probe may be in the cgroup for a moment.
const TRIES: usize = 10;
const BETWEEN_TRIES: Duration = Duration::from_millis(50);

/// Lets controllers hold tools' limits in a container or a delegated service, which has only this process and its
/// parent. Anywhere else it changes nothing.
pub fn take_controllers() {
    let Some(own) = hierarchy::own_cgroup(None).ok().filter(|_| privileges::is_root()) else { return };
    let has_memory = |file| fs::read_to_string(own.join(file)).is_ok_and(|list| list.contains("memory"));
    let family: Vec<_> = [Some(getpid()), getppid()].into_iter().flatten().collect();
    if !has_memory("cgroup.controllers") || !is_delegated(&own, &family) {
        return;
    }
    for _ in 0..TRIES {
        if has_memory("cgroup.subtree_control") || step_down(&own, &family).is_err() {
            return;
        }
        if !has_memory("cgroup.subtree_control") {
            thread::sleep(BETWEEN_TRIES);
        }
    }
}

fn is_delegated(cgroup: &Path, family: &[Pid]) -> bool {
    let is_at_top = fs::read_to_string("/proc/self/cgroup").is_ok_and(|own| own.lines().any(|line| line == "0::/"));
    // systemd sets this for `Delegate=yes`.
    let is_marked = rustix::fs::getxattr(cgroup, "user.delegate", &mut [0_u8; 8][..]).is_ok();
    is_marked || (is_at_top && family.iter().any(|member| member.is_init()))
}

/// Does nothing while a stranger is there.
fn step_down(cgroup: &Path, family: &[Pid]) -> io::Result<()> {
    let members = fs::read_to_string(cgroup.join("cgroup.procs"))?;
    if members.lines().all(|member| family.iter().any(|pid| pid.as_raw_nonzero().to_string() == member)) {
        let leaf = cgroup.join(LEAF);
        fs::create_dir_all(&leaf)?;
        members.lines().try_for_each(|member| fs::write(leaf.join("cgroup.procs"), member))?;
        hierarchy::delegate(cgroup);
    }
    Ok(())
}
