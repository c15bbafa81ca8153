//! Counts what a tree uses, where no controller does.

use std::{fs, thread, time::Duration};

use crate::linux::lineage::{self, Status, Tree};

const KCMP_VM: i32 = 1;
/// Enough for a child that borrows its parent's memory to reach `exec`, where `kcmp` may not be asked.
const SECOND_LOOK: Duration = Duration::from_millis(20);

pub fn threads(tree: Tree) -> u64 {
    tree.members().flat_map(lineage::threads).count() as u64
}

/// Forks share pages. Dividing those fairly is slow, so it is done only when the quick sum is too much.
pub fn exceeds_memory(tree: Tree, most: u64) -> bool {
    let fair_share = |member| {
        let share = || bytes(member, "smaps_rollup", ["Pss_Anon", "Pss_Shmem", "SwapPss"]).or_else(|| size(member));
        if borrows_memory(member) { None } else { share() }
    };
    let is_over = || tree.members().filter_map(fair_share).sum::<u64>() > most;
    if tree.members().filter_map(size).sum::<u64>() <= most || !is_over() {
        return false;
    }
    thread::sleep(SECOND_LOOK);
    is_over()
}

pub fn machines_threads() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split_once('/')?.1.split(' ').next()?.parse().ok()
}

fn size(pid: i32) -> Option<u64> {
    bytes(pid, "status", ["RssAnon", "RssShmem", "VmSwap"])
}

/// A first thread that has exited shows no memory, while the others go on using it.
fn bytes(pid: i32, file: &str, kilobytes: [&str; 3]) -> Option<u64> {
    lineage::threads(pid).find_map(|thread| {
        let status = Status::read(thread, file)?;
        kilobytes.into_iter().map(|field| Some(status.number(field)? * 1024)).sum()
    })
}

/// Between `vfork` and `exec`, a child's memory is its parent's.
fn borrows_memory(pid: i32) -> bool {
    let parent = Status::of(pid).and_then(|status| status.number("PPid"));
    // SAFETY: the call takes only numbers.
    let compare = |parent: u64| unsafe { libc::syscall(libc::SYS_kcmp, pid, parent, KCMP_VM, 0_usize, 0_usize) };
    // Two first threads that have exited compare equal too.
    parent.map(compare) == Some(0) && Status::of(pid).is_some_and(|status| status.field("RssAnon").is_some())
}
