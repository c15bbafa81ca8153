//! One core for the gateway, and one for everything else.

use std::process::{Child, Command};

use rustix::{
    process::Pid,
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};

use crate::Result;

#[derive(Clone, Copy)]
pub struct Cores {
    gateway: usize,
    load: usize,
}

#[derive(Clone, Copy)]
pub enum Core {
    Gateway,
    Load,
    Both,
}

impl Cores {
    /// Moves this thread, and those that it starts from now on, to the load's core.
    pub fn claim() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let (load, gateway) = cores.next().zip(cores.next()).ok_or("the benchmark needs two cores")?;
        let cores = Self { gateway, load };
        cores.pin(None, Core::Load)?;
        Ok(cores)
    }

    /// The child inherits its core, so it sizes its thread pools for that core alone.
    pub fn spawn(self, command: &mut Command, core: Core) -> Result<Child> {
        self.pin(None, core)?;
        let child = command.spawn();
        self.pin(None, Core::Load)?;
        Ok(child.map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))?)
    }

    /// `None` is the calling thread.
    pub fn pin(self, thread: Option<Pid>, core: Core) -> Result {
        let cores = match core {
            Core::Gateway => &[self.gateway][..],
            Core::Load => &[self.load],
            Core::Both => &[self.gateway, self.load],
        };
        let mut set = CpuSet::new();
        cores.iter().for_each(|&core| set.set(core));
        Ok(sched_setaffinity(thread, &set)?)
    }
}
