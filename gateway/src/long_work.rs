//! Work that grows with the size of a message.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Working through more than this many bytes would keep other calls waiting for the thread.
const LONG: usize = 32 << 10;

pub fn run<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    // On one core there is no other thread to hand those calls to.
    let can_hand_over =
        || Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
    if bytes > LONG && can_hand_over() { tokio::task::block_in_place(work) } else { work() }
}
