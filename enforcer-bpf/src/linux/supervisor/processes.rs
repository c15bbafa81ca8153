//! Calls that name another process. The id is in a register, where the tool cannot change it once it is judged.

use rustix::io::Errno;
use warden_model::Attempt;

use super::call::{Answer, Call};
use crate::linux::lineage::Tree;

pub fn signal(call: &Call, tree: Tree) -> Answer {
    let target = call.int(0);
    let is_ours = match target {
        -1 => Some(false),
        // A group lies within one session, and no session has members both in the tree and outside it.
        ..0 => tree.holds(target.saturating_neg()).or_else(|| tree.has_group(target.saturating_neg()).then_some(true)),
        _ => tree.holds(target),
    };
    let names_a_thread = matches!(call.number(), libc::SYS_tgkill | libc::SYS_rt_tgsigqueueinfo);
    // Signal 0 only asks whether a process lives, as of a lock file's owner.
    let only_asks = call.int(if names_a_thread { 2 } else { 1 }) == 0;
    match is_ours {
        Some(false) if !only_asks => Answer::Violation(Attempt::Escape, "signal".to_owned()),
        _ => quietly(is_ours),
    }
}

pub fn adjust(call: &Call, index: usize, tree: Tree) -> Answer {
    quietly(if call.int(index) == 0 { Some(true) } else { tree.holds(call.int(index)) })
}

fn quietly(is_ours: Option<bool>) -> Answer {
    match is_ours {
        Some(true) => Answer::Proceed,
        Some(false) => Answer::Fail(Errno::PERM),
        None => Answer::Fail(Errno::SRCH),
    }
}
