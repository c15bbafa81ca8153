//! The same number of places for each caller.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct PerCaller<Caller> {
    each: usize,
    places: Mutex<HashMap<Caller, Weak<Semaphore>>>,
}

impl<Caller: Eq + Hash> PerCaller<Caller> {
    pub fn new(each: usize) -> Self {
        Self { each, places: Mutex::default() }
    }

    /// Waits for one of the caller's places.
    pub async fn take(&self, caller: Caller) -> Option<OwnedSemaphorePermit> {
        self.places_of(caller).acquire_owned().await.ok()
    }

    fn places_of(&self, caller: Caller) -> Arc<Semaphore> {
        let mut callers = self.places.lock();
        callers.retain(|_, places| places.strong_count() > 0);
        let known = callers.entry(caller).or_default();
        let places = known.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(self.each)));
        *known = Arc::downgrade(&places);
        places
    }
}
