//! Finding a client's slot at a server.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use parking_lot::RwLock;

use super::Slot;
use crate::upstream::Upstream;

const SLOTS_FOR_A_SERVER: usize = 8;

/// The slots of one session or one caller, by server.
#[derive(Default)]
pub struct Slots(RwLock<HashMap<String, Vec<Arc<Slot>>>>);

impl Slots {
    /// The slot at `upstream` that `fits`, if there is one.
    pub fn find(&self, upstream: &Arc<Upstream>, fits: impl Fn(&Slot) -> bool) -> Option<Arc<Slot>> {
        self.0
            .read()
            .get(&upstream.name)?
            .iter()
            .find(|slot| Arc::ptr_eq(&slot.upstream, upstream) && fits(slot))
            .cloned()
    }

    pub fn find_or_add(
        &self,
        upstream: &Arc<Upstream>,
        fits: impl Fn(&Slot) -> bool,
        new: impl FnOnce() -> Arc<Slot>,
    ) -> Arc<Slot> {
        if let Some(slot) = self.find(upstream, &fits) {
            return slot;
        }
        let mut by_server = self.0.write();
        let slots = by_server.entry(upstream.name.clone()).or_default();
        if let Some(slot) = slots.iter().find(|slot| Arc::ptr_eq(&slot.upstream, upstream) && fits(slot)) {
            return slot.clone();
        }
        let slot = new();
        // A reload that replaces the server keeps the client's subscriptions.
        for old in slots.extract_if(.., |old| old.retired.load(Relaxed) && fits(old)) {
            slot.wishes.lock().uris.extend(old.wishes.lock().uris.iter().cloned());
        }
        if slots.len() == SLOTS_FOR_A_SERVER {
            slots.remove(0);
        }
        slots.push(slot.clone());
        slot
    }

    pub fn all(&self) -> Vec<Arc<Slot>> {
        self.0.read().values().flatten().cloned().collect()
    }

    pub fn clear(&self) {
        self.0.write().clear();
    }
}
