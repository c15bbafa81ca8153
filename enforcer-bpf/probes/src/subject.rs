//! Whose traffic is judged. Loaded for tools, the programs judge each cgroup by its own entries. Loaded as the agent's
//! fence, they judge all who are fenced by one set of entries, and let everyone else pass.

use crate::flow::{Fence, MAX_EXEMPT};

/// A tool in a deeper cgroup than this is not seen to be the executor's, and is fenced.
const MAX_DEPTH: i32 = 32;

#[unsafe(no_mangle)]
static FENCE: Fence = Fence::NONE;

macro_rules! fence {
    ($($field:tt)+) => {
        // SAFETY: it is a static. The read is volatile because the loader replaces its value.
        unsafe { (&raw const FENCE.$($field)+).read_volatile() }
    };
}

/// A process, or a packet's socket.
pub trait Origin {
    fn cgroup(&self) -> u64;
    fn user(&self) -> u32;
    /// The cgroup at this depth on the way to its own. Zero beyond that.
    fn ancestor(&self, depth: i32) -> u64;

    /// The cgroup whose entries apply.
    #[inline(always)]
    fn subject(&self) -> u64 {
        if is_fence() { fence!(cgroup) } else { self.cgroup() }
    }

    #[inline(always)]
    fn is_exempt(&self) -> bool {
        if !is_fence() {
            return false;
        }
        let user = self.user();
        if user == fence!(user) {
            return false;
        }
        let mut ancestors = (0..MAX_DEPTH).map(|depth| self.ancestor(depth)).take_while(|cgroup| *cgroup != 0);
        fence!(has_others) == 0
            || (0..MAX_EXEMPT).any(|index| fence!(exempt[index]) == user)
            || ancestors.any(|cgroup| cgroup == fence!(executor))
    }
}

#[inline(always)]
pub fn is_fence() -> bool {
    fence!(cgroup) != 0
}
