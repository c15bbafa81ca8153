//! One process tree's rules: those that stand for its life, and its current call's.

use std::{
    collections::HashMap,
    io,
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{Ordering, fence},
    },
};

use super::{
    Lsm,
    shared::{CEILING, EXECUTE, Place, READ, WRITE},
};
use crate::{
    Error, Withdrawn,
    error::During,
    linux::{
        files::{Access, Grant},
        guard::Guard,
        journal::Journal,
    },
};

/// A copy of a Landlock ruleset, made from the same descriptors. The ruleset keeps the inodes where they are.
pub struct Standing {
    lsm: Arc<Lsm>,
    rules: HashMap<u64, u8>,
}

/// Drop it only once the tree has ended: without its rules a tree has its ceiling.
pub struct Narrowing {
    standing: Standing,
    cgroup: u64,
    lent: HashMap<u64, Lent>,
}

struct Lent {
    bits: u8,
    /// Keeps the inode's address from being given to another file.
    _handle: OwnedFd,
}

impl Standing {
    pub fn new(lsm: &Arc<Lsm>) -> Self {
        Self { lsm: lsm.clone(), rules: HashMap::new() }
    }

    pub fn open(&mut self, handle: &OwnedFd, access: Access) -> Result<(), Error> {
        self.add(handle, bits(access))
    }

    pub fn close(&mut self, handle: &OwnedFd) -> Result<(), Error> {
        self.add(handle, CEILING)
    }

    /// Puts the rules in force in a cgroup, which must still be empty.
    pub fn apply(self, cgroup: u64) -> Result<Narrowing, Error> {
        let narrowing = Narrowing { standing: self, cgroup, lent: HashMap::new() };
        let Standing { lsm, rules } = &narrowing.standing;
        let stand = |(&inode, bits)| lsm.standing.lock().insert(Place { cgroup, inode }, bits, 0);
        let applied = rules.iter().try_for_each(stand).and_then(|()| lsm.trees.lock().insert(cgroup, 0, 0));
        applied.map_err(io::Error::other).during("narrow a tool's files")?;
        Ok(narrowing)
    }

    fn add(&mut self, handle: &OwnedFd, bits: u8) -> Result<(), Error> {
        *self.rules.entry(self.lsm.inode(handle).during("identify a file")?).or_default() |= bits;
        Ok(())
    }
}

impl Narrowing {
    pub fn report_to(&self, journal: &Arc<Journal>) {
        self.standing.lsm.denials.subscribe(self.cgroup, journal);
    }
}

impl Guard for Narrowing {
    fn lend(&mut self, files: &[Grant]) -> Result<(), Error> {
        let lsm = &self.standing.lsm;
        for file in files {
            let handle = file.open()?;
            let inode = lsm.inode(&handle).during("identify a file")?;
            let lent = self.lent.entry(inode).or_insert(Lent { bits: 0, _handle: handle });
            lent.bits |= bits(file.access);
            let added = lsm.granted.lock().insert(Place { cgroup: self.cgroup, inode }, lent.bits, 0);
            added.map_err(io::Error::other).during("grant a file")?;
        }
        Ok(())
    }

    fn withdraw(&mut self) -> Result<Withdrawn, Error> {
        if self.lent.is_empty() {
            return Ok(Withdrawn::Survived);
        }
        let (lsm, mut is_clean) = (&self.standing.lsm, true);
        for (inode, _held) in self.lent.drain() {
            is_clean &= lsm.granted.lock().remove(&Place { cgroup: self.cgroup, inode }).is_ok();
        }
        // An open that this count misses is one that sees the grant gone.
        fence(Ordering::SeqCst);
        is_clean &= matches!(lsm.trees.lock().get(&self.cgroup, 0), Ok(0));
        Ok(if is_clean { Withdrawn::Survived } else { Withdrawn::Killed })
    }

    fn settle(&mut self) {
        self.standing.lsm.denials.deliver();
    }
}

impl Drop for Narrowing {
    fn drop(&mut self) {
        let _ = self.withdraw();
        let Standing { lsm, rules } = &self.standing;
        lsm.denials.unsubscribe(self.cgroup);
        let _ = lsm.trees.lock().remove(&self.cgroup);
        for &inode in rules.keys() {
            let _ = lsm.standing.lock().remove(&Place { cgroup: self.cgroup, inode });
        }
    }
}

fn bits(access: Access) -> u8 {
    match access {
        Access::Read => READ,
        Access::Write => READ | WRITE,
        Access::Execute => READ | EXECUTE,
    }
}
