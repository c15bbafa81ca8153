//! What the firewall's maps hold. The executor compiles this file too, so the two sides cannot disagree.

/// In `ADMITTED`, a peer that belongs to no grant.
pub const ALWAYS: u64 = 0;
/// Process trees that one executor can filter at once.
pub const MAX_TREES: u32 = 4096;
/// Distinct refusals that one tree can report between two collections.
pub const MAX_REFUSALS: u32 = 64;
/// Users that a fence can leave alone.
pub const MAX_EXEMPT: usize = 16;

/// A connection or a datagram was refused.
pub const REFUSED: u32 = 0;
/// A UDP socket was refused a peer. That sends nothing, and programs do it to learn their own address.
pub const PROBED: u32 = 1;
/// A TCP connection was opened under a grant.
pub const OPENED: u32 = 2;
/// In `ADMITTED`, a fenced port of one's own that anyone may connect to.
pub const LISTENING: u32 = 3;

/// In network order. An IPv4 address is held in its mapped form, so both of its spellings find one entry.
pub type Address = [u32; 4];

/// A process tree and a peer that it may talk to, by TCP or UDP.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Flow {
    pub cgroup: u64,
    pub address: Address,
    /// Sixteen bits in network order, widened because the kernel would hash padding too.
    pub port: u32,
    /// Zero for a peer in `ADMITTED`. In a report, what happened.
    pub event: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tree {
    /// Its place in `ALARMS`.
    pub slot: u32,
    pub refusals: u32,
    /// Where its DNS is answered, on 127.0.0.1 and on ::1. In network order.
    pub answerer_ports: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Report {
    pub flow: Flow,
    /// The socket's id, for `OPENED`. Otherwise the process's.
    pub id: u64,
    /// The local address, for `OPENED`. Otherwise the process's name.
    pub origin: Address,
    /// The local port in network order, for `OPENED`.
    pub local_port: u64,
}

/// Whom the programs hold, when they are loaded as the agent's fence.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fence {
    /// Where they are attached, and whose entries apply.
    pub cgroup: u64,
    /// The executor's cgroup, in and beneath which only `user` is fenced. Zero if that is outside.
    pub executor: u64,
    /// The agent's, which is always fenced.
    pub user: u32,
    /// Whether other users are fenced too.
    pub has_others: u32,
    pub exempt: [u32; MAX_EXEMPT],
}

impl Fence {
    /// The programs hold tools.
    pub const NONE: Self = Self { cgroup: 0, executor: 0, user: 0, has_others: 0, exempt: [0; MAX_EXEMPT] };
}

impl Flow {
    pub const fn listening(cgroup: u64, port: u16) -> Self {
        Self { event: LISTENING, ..Self::new(cgroup, [0; 4], port) }
    }

    pub const fn new(cgroup: u64, address: Address, port: u16) -> Self {
        Self { cgroup, address, port: port as u32, event: 0 }
    }
}
