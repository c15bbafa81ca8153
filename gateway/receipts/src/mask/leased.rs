//! Secrets that come and go while the process runs. Every mask hides them.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use parking_lot::RwLock;
use warden_model::Secret;

use super::known::Known;

static LEASED: RwLock<Option<Known>> = RwLock::new(None);
/// Spares the lock to a process that leases nothing.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

/// These take the place of those that were given before.
pub fn mask_leased<'a>(values: impl IntoIterator<Item = &'a Secret>) {
    let known = Known::new(values);
    *LEASED.write() = Some(known);
    IS_IN_USE.store(true, SeqCst);
}

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    read(|known| known.find(text))
}

pub(super) fn longest() -> usize {
    read(Known::longest)
}

fn read<T: Default>(read: impl FnOnce(&Known) -> T) -> T {
    IS_IN_USE.load(SeqCst).then(|| LEASED.read().as_ref().map(read)).flatten().unwrap_or_default()
}
