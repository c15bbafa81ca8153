//! Loads the eBPF programs in `probes/`, attaches them, and edits the maps that they consult.
//!
//! The programs that admit anything are attached by links, which the kernel detaches when the executor dies. That
//! uncovers programs on the parent cgroup which deny everything, and which last as long as it does.

mod alarms;
#[path = "../../probes/src/flow.rs"]
mod flow;
mod reports;
mod reset;

use std::{
    array,
    fs::File,
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    sync::Arc,
};

use aya::{
    Ebpf, EbpfLoader, Pod,
    maps::{HashMap, Map, MapData},
    programs::Program,
};
use parking_lot::Mutex;

pub use self::{
    alarms::Alarm,
    flow::{ALWAYS, Fence, MAX_EXEMPT, MAX_REFUSALS},
    reports::{Listener, Refusal},
    reset::Connection,
};
use self::{
    alarms::Slots,
    flow::{Address, Flow, Tree},
    reports::Reports,
    reset::Resetter,
};
use crate::{
    Error,
    error::During,
    linux::{
        bpf::{self, Hook},
        syscalls::checked,
    },
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../probes/probes.o");

type Programs = &'static [(&'static str, Hook)];
const SHUTTERS: Programs = &[
    ("shut_packets", Hook::BPF_CGROUP_INET_INGRESS),
    ("shut_packets", Hook::BPF_CGROUP_INET_EGRESS),
    ("shut_connect4", Hook::BPF_CGROUP_INET4_CONNECT),
    ("shut_connect6", Hook::BPF_CGROUP_INET6_CONNECT),
];
pub const PACKET_PROGRAMS: Programs =
    &[("ingress", Hook::BPF_CGROUP_INET_INGRESS), ("egress", Hook::BPF_CGROUP_INET_EGRESS)];
pub const SOCKET_PROGRAMS: Programs = &[
    ("connect4", Hook::BPF_CGROUP_INET4_CONNECT),
    ("connect6", Hook::BPF_CGROUP_INET6_CONNECT),
    ("sendmsg4", Hook::BPF_CGROUP_UDP4_SENDMSG),
    ("sendmsg6", Hook::BPF_CGROUP_UDP6_SENDMSG),
    ("recvmsg4", Hook::BPF_CGROUP_UDP4_RECVMSG),
    ("recvmsg6", Hook::BPF_CGROUP_UDP6_RECVMSG),
];

/// A deleted pod's fence holds its maps until the node's next executor starts, so they are small.
const FENCE_MAPS: [(&str, u32); 4] = [("ADMITTED", 4096), ("TREES", 2), ("REPORTED", 256), ("REPORTS", 1 << 16)];

const VERIFIER_LINES: usize = 6;

pub struct Firewall {
    object: Ebpf,
    admitted: Mutex<HashMap<MapData, Flow, u64>>,
    trees: Mutex<HashMap<MapData, u64, Tree>>,
    reported: Mutex<HashMap<MapData, Flow, u8>>,
    slots: Slots,
    reports: Reports,
    resetter: Resetter,
}

/// One process tree's part of the firewall. Whoever admits a peer also expels it.
pub struct Gate {
    firewall: Arc<Firewall>,
    cgroup: u64,
    tree: Tree,
}

// SAFETY: it is `repr(C)`, holds only integers and has no implicit padding.
unsafe impl Pod for Flow {}
// SAFETY: as above.
unsafe impl Pod for Tree {}
// SAFETY: as above.
unsafe impl Pod for Fence {}

impl Firewall {
    pub fn load() -> Result<Self, Error> {
        Self::load_as(&Fence::NONE, &[])
    }

    pub fn load_fence(fence: &Fence) -> Result<Self, Error> {
        Self::load_as(fence, &FENCE_MAPS)
    }

    fn load_as(fence: &Fence, sizes: &[(&str, u32)]) -> Result<Self, Error> {
        // The verifier's log runs to pages, and gives its reason near the end.
        let gist = |error: Box<dyn std::error::Error>| {
            let text = error.to_string();
            let lines: Vec<_> = text.lines().collect();
            io::Error::other(lines[lines.len().saturating_sub(VERIFIER_LINES)..].join("; "))
        };
        Self::load_object(fence, sizes).map_err(gist).during("load the eBPF programs")
    }

    /// Denies everything in the cgroup for good, except beneath where [`Self::link`] overrides it.
    pub fn shut(&self, cgroup: &File) -> Result<(), Error> {
        let attach = |&(name, hook)| bpf::attach(self.program(name)?, cgroup, hook);
        SHUTTERS.iter().try_for_each(attach).during("attach the eBPF programs")
    }

    /// The programs stay attached until the descriptors close.
    pub fn link(&self, programs: Programs, cgroup: &File) -> Result<Vec<OwnedFd>, Error> {
        let link = |&(name, hook)| bpf::link(self.program(name)?, cgroup, hook);
        programs.iter().map(link).collect::<io::Result<_>>().during("link the eBPF programs")
    }

    /// Makes a socket drop whatever the packet filter did not mark as a tree's query to its own answerer.
    pub fn reserve_for_queries(&self, socket: BorrowedFd) -> io::Result<()> {
        let (program, length) = (self.program("queries_only")?.as_raw_fd(), size_of::<RawFd>() as u32);
        // SAFETY: the option's value is one live integer, of the length given.
        checked(unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_ATTACH_BPF,
                (&raw const program).cast(),
                length,
            )
        })?;
        Ok(())
    }

    /// `answerer_ports` are on 127.0.0.1 and on ::1, where zero means none.
    pub fn gate(self: &Arc<Self>, cgroup: u64, answerer_ports: [u16; 2]) -> io::Result<Gate> {
        let answerer_ports = answerer_ports.map(|port| port.to_be().into());
        let tree = Tree { slot: self.slots.take()?, refusals: 0, answerer_ports };
        let gate = Gate { firewall: Arc::clone(self), cgroup, tree };
        self.trees.lock().insert(cgroup, tree, 0).map_err(io::Error::other)?;
        Ok(gate)
    }

    fn load_object(fence: &Fence, sizes: &[(&str, u32)]) -> Result<Self, Box<dyn std::error::Error>> {
        let mut loader = EbpfLoader::new();
        for (map, size) in sizes {
            loader.map_max_entries(map, *size);
        }
        // The programs read no kernel structures, so they need none of the kernel's type information.
        let mut object = loader.btf(None).override_global("FENCE", fence, true).load(OBJECT)?;
        for (_, program) in object.programs_mut() {
            match program {
                Program::CgroupSkb(program) => program.load()?,
                Program::CgroupSockAddr(program) => program.load()?,
                Program::SocketFilter(program) => program.load()?,
                _ => return Err("the object holds an unexpected program".into()),
            }
        }
        let mut map = |name| object.take_map(name).ok_or("the object lacks a map");
        let Map::Array(alarms) = map("ALARMS")? else { return Err("the alarms are not an array".into()) };
        Ok(Self {
            admitted: Mutex::new(map("ADMITTED")?.try_into()?),
            trees: Mutex::new(map("TREES")?.try_into()?),
            reported: Mutex::new(map("REPORTED")?.try_into()?),
            slots: Slots::new(alarms)?,
            reports: Reports::new(map("REPORTS")?.try_into()?)?,
            resetter: Resetter::new(),
            object,
        })
    }

    fn program(&self, name: &str) -> io::Result<BorrowedFd<'_>> {
        let program = self.object.program(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(program.fd().map_err(io::Error::other)?.as_fd())
    }
}

impl Gate {
    pub fn admit(&self, peer: SocketAddr, grant: u64) -> io::Result<()> {
        self.firewall.admitted.lock().insert(self.flow(peer), grant, 0).map_err(io::Error::other)
    }

    /// Lets anyone connect to this TCP port inside a fence.
    pub fn admit_callers(&self, port: u16) -> io::Result<()> {
        let flow = Flow::listening(self.cgroup, port.to_be());
        self.firewall.admitted.lock().insert(flow, ALWAYS, 0).map_err(io::Error::other)
    }

    pub fn expel(&self, peer: SocketAddr) -> io::Result<()> {
        self.firewall.admitted.lock().remove(&self.flow(peer)).map_err(io::Error::other)
    }

    pub fn reset(&self, connections: &[Connection]) {
        self.firewall.resetter.reset(connections);
    }

    /// Sends this tree's reports to `listener`, or to nobody.
    pub fn report_to(&self, listener: Option<Arc<dyn Listener>>) {
        self.firewall.reports.subscribe(self.cgroup, listener);
    }

    /// Hands every waiting report to its listener. Returns whether this tree was refused anything since the last call.
    pub fn deliver(&self) -> bool {
        self.firewall.reports.ring.deliver();
        let was_raised = self.firewall.slots.lower(self.tree.slot);
        if was_raised {
            self.firewall.reports.ring.deliver_all();
        }
        was_raised
    }

    /// Lets these refusals be reported again, and renews the tree's budget.
    pub fn forget(&self, refusals: &[Refusal]) {
        let mut reported = self.firewall.reported.lock();
        for refusal in refusals {
            let _ = reported.remove(&refusal.flow);
        }
        let _ = self.firewall.trees.lock().insert(self.cgroup, self.tree, 0);
    }

    /// What the gateway makes an [`Alarm`] of.
    pub fn alarm(&self) -> (BorrowedFd<'_>, u32) {
        (self.firewall.slots.as_fd(), self.tree.slot)
    }

    fn flow(&self, peer: SocketAddr) -> Flow {
        Flow::new(self.cgroup, words(peer.ip()), peer.port().to_be())
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = self.firewall.trees.lock().remove(&self.cgroup);
        self.firewall.slots.give_back(self.tree.slot);
    }
}

fn words(address: IpAddr) -> Address {
    let octets = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    let words = octets.as_chunks().0;
    array::from_fn(|index| u32::from_ne_bytes(words[index]))
}

fn octets(words: Address) -> [u8; 16] {
    array::from_fn(|index| words[index / 4].to_ne_bytes()[index % 4])
}

fn peer(address: Address, port: u16) -> SocketAddr {
    SocketAddr::new(Ipv6Addr::from(octets(address)).to_canonical(), u16::from_be(port))
}
