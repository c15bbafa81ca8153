//! Counts what a tree uses, where no controller does.

use std::fs;

use crate::lineage::{self, Status, Tree};

#[derive(Default)]
pub struct Census {
    pub threads: u64,
    /// A living thread of each process, and that process's memory in bytes, with shared pages counted in full.
    sizes: Vec<(i32, u64)>,
}

impl Census {
    pub fn of(tree: Tree) -> Self {
        let mut census = Self::default();
        for member in tree.members() {
            let threads: Vec<_> = lineage::threads(member).collect();
            census.threads += threads.len() as u64;
            // A first thread that has exited shows no memory, while the others go on using it.
            let size = |thread: i32| Some((thread, bytes(&Status::of(thread)?, ["RssAnon", "RssShmem", "VmSwap"])?));
            census.sizes.extend(threads.into_iter().find_map(size));
        }
        census
    }

    /// Forks share pages. Dividing those fairly is slow, so it is done only when the quick sum is too much.
    pub fn exceeds_memory(&self, most: u64) -> bool {
        let share = |(thread, size): &(i32, u64)| {
            let fair = Status::read(*thread, "smaps_rollup");
            fair.and_then(|fair| bytes(&fair, ["Pss_Anon", "Pss_Shmem", "SwapPss"])).unwrap_or(*size)
        };
        self.sizes.iter().map(|(_, size)| size).sum::<u64>() > most && self.sizes.iter().map(share).sum::<u64>() > most
    }
}

pub fn machines_threads() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split_once('/')?.1.split(' ').next()?.parse().ok()
}

fn bytes(status: &Status, kilobytes: [&str; 3]) -> Option<u64> {
    kilobytes.into_iter().map(|field| Some(status.number(field)? * 1024)).sum()
}
