//! Reads the firewall's ring buffer, and hands each report to the process tree that it is about.

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc};

use aya::maps::{MapData, RingBuf};
use parking_lot::Mutex;
use warden_model::Culprit;

use super::{
    Connection,
    flow::{Flow, OPENED, PROBED, REFUSED, Report},
    octets, peer,
};
use crate::linux::ring::Ring;

pub trait Listener: Send + Sync {
    fn refused(&self, refusal: Refusal);
    fn opened(&self, connection: Connection);
}

pub struct Refusal {
    pub peer: SocketAddr,
    pub process: Culprit,
    /// Nothing would have been sent.
    pub is_probe: bool,
    pub(super) flow: Flow,
}

pub struct Reports {
    pub ring: Ring,
    listeners: Arc<Listeners>,
}

type Listeners = Mutex<HashMap<u64, Arc<dyn Listener>>>;

impl Reports {
    pub fn new(ring: RingBuf<MapData>) -> io::Result<Self> {
        let listeners = Arc::<Listeners>::default();
        let subscribers = listeners.clone();
        // SAFETY: any bytes are a valid report.
        Ok(Self { ring: unsafe { Ring::new(ring, move |report| hear(&subscribers, report)) }?, listeners })
    }

    pub fn subscribe(&self, cgroup: u64, listener: Option<Arc<dyn Listener>>) {
        // Dropped after the lock is released.
        let _previous = match listener {
            Some(listener) => self.listeners.lock().insert(cgroup, listener),
            None => self.listeners.lock().remove(&cgroup),
        };
    }
}

fn hear(listeners: &Listeners, Report { flow, id, origin, local_port }: Report) {
    let Some(listener) = listeners.lock().get(&flow.cgroup).cloned() else { return };
    let remote = peer(flow.address, flow.port as u16);
    match flow.event {
        OPENED => listener.opened(Connection { local: peer(origin, local_port as u16), remote, cookie: id }),
        REFUSED | PROBED => {
            let name = String::from_utf8_lossy(&octets(origin)).trim_end_matches('\0').to_owned();
            let process = Culprit { pid: id as u32, name };
            listener.refused(Refusal { peer: remote, process, is_probe: flow.event == PROBED, flow });
        }
        _ => {}
    }
}
