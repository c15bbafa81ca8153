//! Keeps a process on standby for each server that needs a new one for every call.

use std::{
    collections::VecDeque,
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use warden_model::{Grant, Isolation, Sandbox};

use crate::{Child, Error, Launch, linux::child::Standby};

/// Past this many, the launch that was started longest ago loses its standby.
const MAX_STANDBYS: usize = 16;

type Making = JoinHandle<Result<Standby, Error>>;

/// Dropping it ends the standbys.
#[derive(Default)]
pub struct Reserve(Mutex<VecDeque<(Launch, Making)>>);

impl Reserve {
    pub fn start(&self, launch: &Launch, grant: &Grant) -> Result<Child, Error> {
        let mut standbys = self.0.lock();
        let making = standbys.iter().position(|(other, _)| other == launch).and_then(|index| standbys.remove(index));
        drop(standbys);
        let ready = making.and_then(|(_, making)| making.join().ok()?.ok()).filter(Standby::is_current);
        // A release that fails has run none of the tool's code, and may only have waited too long.
        let started = ready.and_then(|standby| standby.release(grant, &[]).ok());
        started.map_or_else(|| Standby::new(launch, None)?.release(grant, &[]), Ok)
    }

    /// Returns at once. A standby that cannot be made is not missed until the next start, which then says why.
    pub fn replenish(&self, launch: &Launch) {
        let is_per_call = matches!(&launch.sandbox, Sandbox::Confined(list) if list.isolation == Isolation::PerCall);
        let mut standbys = self.0.lock();
        if !is_per_call || standbys.iter().any(|(other, _)| other == launch) {
            return;
        }
        let oldest = (standbys.len() == MAX_STANDBYS).then(|| standbys.pop_front()).flatten();
        let wanted = launch.clone();
        let make = move || {
            drop(oldest.map(|(_, making)| making.join()));
            Standby::new(&wanted, None)
        };
        standbys.extend(thread::Builder::new().spawn(make).map(|making| (launch.clone(), making)));
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        self.0.get_mut().drain(..).for_each(|(_, making)| drop(making.join()));
    }
}
