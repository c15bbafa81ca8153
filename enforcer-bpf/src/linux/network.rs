//! One process tree's way to the network: the peers that are open to it now, and what becomes of its refusals.

mod admissions;
mod answerer;
mod names;
mod resolver;

use std::{
    collections::VecDeque,
    io::{self, PipeWriter},
    mem,
    sync::Arc,
};

use parking_lot::Mutex;
use warden_model::{Allowlist, Attempt, Grant};

pub use self::resolver::resolver_files;
use self::{admissions::Admissions, answerer::Sockets};
use crate::{
    Error, Withdrawn,
    error::During,
    linux::{
        firewall::{Connection, Firewall, Gate, Listener, MAX_REFUSALS, Refusal},
        guard::Guard,
        journal::Witness,
    },
};

/// The latest connections of a grant that are reset when it ends. Earlier ones are as dead, but are not told.
const MAX_RESETS: usize = 1024;

pub struct Passage {
    tree: Arc<Tree>,
    /// Closing it ends the answerer's thread.
    _answering: PipeWriter,
}

struct Tree {
    gate: Arc<Gate>,
    journal: Arc<dyn Witness>,
    admissions: Mutex<Admissions>,
    connections: Mutex<VecDeque<Connection>>,
    refusals: Mutex<Vec<Refusal>>,
}

impl Passage {
    pub fn new(
        firewall: &Arc<Firewall>,
        cgroup: u64,
        allowlist: &Allowlist,
        journal: Arc<dyn Witness>,
    ) -> io::Result<Self> {
        let sockets = Sockets::bind(firewall)?;
        let gate = Arc::new(firewall.gate(cgroup, sockets.ports()?)?);
        let tree = Arc::new(Tree {
            admissions: Mutex::new(Admissions::new(gate.clone(), allowlist)?),
            gate,
            journal,
            connections: Mutex::default(),
            refusals: Mutex::default(),
        });
        let answering = answerer::start(sockets, tree.clone())?;
        tree.gate.report_to(Some(tree.clone()));
        Ok(Self { tree, _answering: answering })
    }

    pub fn gate(&self) -> Arc<Gate> {
        self.tree.gate.clone()
    }

    /// Admits a listed name's addresses, as a query for it would.
    pub fn look_up(&self, name: &str) {
        let _ = self.tree.look_up(name);
    }

    fn reset_connections(&mut self) {
        self.settle();
        let mut connections = mem::take(&mut *self.tree.connections.lock());
        self.tree.gate.reset(connections.make_contiguous());
    }
}

impl Guard for Passage {
    fn grant(&mut self, grant: &Grant) -> Result<(), Error> {
        self.tree.admissions.lock().grant(&grant.network).during("admit an address")
    }

    fn withdraw(&mut self) -> Result<Withdrawn, Error> {
        // While the peers are still admitted, so that they get the resets too.
        self.reset_connections();
        self.tree.admissions.lock().withdraw().during("expel an address")?;
        self.reset_connections();
        Ok(Withdrawn::Survived)
    }

    fn settle(&mut self) {
        if self.tree.gate.deliver() {
            let collected = mem::take(&mut *self.tree.refusals.lock());
            self.tree.gate.forget(&collected);
        }
    }
}

impl Drop for Passage {
    fn drop(&mut self) {
        self.tree.gate.deliver();
        self.tree.gate.report_to(None);
        self.tree.gate.forget(&self.tree.refusals.lock());
    }
}

impl Listener for Tree {
    fn refused(&self, refusal: Refusal) {
        let (address, process) = (refusal.peer.to_string(), Some(refusal.process.clone()));
        let target = self.admissions.lock().name_of(refusal.peer).map_or(address.clone(), |named| named.to_string());
        let is_probe = refusal.is_probe;
        let mut refusals = self.refusals.lock();
        refusals.push(refusal);
        // The firewall reports no more, so harmless targets could hide one that is not.
        if refusals.len() >= MAX_REFUSALS as usize {
            self.journal.report(Attempt::Connect, &format!("{MAX_REFUSALS} different addresses"), process);
        } else if is_probe || self.journal.is_harmless(Attempt::Connect, &address) {
            self.journal.note(Attempt::Connect, &target, process);
        } else {
            self.journal.report(Attempt::Connect, &target, process);
        }
    }

    fn opened(&self, connection: Connection) {
        let mut connections = self.connections.lock();
        if connections.len() == MAX_RESETS {
            connections.pop_front();
        }
        connections.push_back(connection);
    }
}
