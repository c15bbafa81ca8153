//! The firewall's cgroup programs. They deny whatever `ADMITTED` does not list.
//!
//! The socket programs fail a call at once, with `EPERM`. The packet programs judge what is really sent and received.
//! A socket belongs for good to the first grant that it uses, so a later grant of the same peer does not revive it.

#![no_std]
#![no_main]

mod calls;
mod flow;
mod packets;
mod subject;

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC},
    btf_maps::SkStorage,
    macros::{btf_map, map},
    maps::{Array, HashMap, RingBuf},
};

use crate::flow::{Address, Flow, MAX_TREES, Tree};

const DENY: i32 = 0;
const ALLOW: i32 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const LOOPBACK_V4: Address = mapped(0x7f00_0001_u32.to_be());
const LOOPBACK_V6: Address = [0, 0, 0, 1_u32.to_be()];
/// In place of a grant, on a fenced TCP socket whose peer was admitted when it connected.
const CONNECTED: u64 = u64::MAX;
const REPORTS_BYTES: u32 = 1 << 20;

/// The number of the grant that admits each peer.
#[map]
static ADMITTED: HashMap<Flow, u64> = HashMap::with_max_entries(1 << 18, BPF_F_NO_PREALLOC);
/// By cgroup.
#[map]
static TREES: HashMap<u64, Tree> = HashMap::with_max_entries(MAX_TREES, BPF_F_NO_PREALLOC);
#[map]
static REPORTS: RingBuf = RingBuf::with_byte_size(REPORTS_BYTES, 0);
/// Refusals that are not reported again until they have been collected.
#[map]
static REPORTED: HashMap<Flow, u8> = HashMap::with_max_entries(1 << 14, BPF_F_NO_PREALLOC);
/// Set before a refused call returns. The gateway maps this too, and nothing here reads it.
#[map]
static ALARMS: Array<u64> = Array::with_max_entries(MAX_TREES, BPF_F_MMAPABLE);
#[btf_map]
static SOCKETS: SkStorage<Socket> = SkStorage::new();

#[repr(C)]
struct Socket {
    grant: u64,
    /// Where the socket believes that it sends its DNS queries.
    nameserver: Address,
}

#[inline(always)]
fn tree(cgroup: u64) -> Option<&'static mut Tree> {
    // SAFETY: an entry stays readable until the program returns. Two CPUs may race on `refusals`, which is a budget.
    TREES.get_ptr_mut(cgroup).map(|tree| unsafe { &mut *tree })
}

#[inline(always)]
fn admitting_grant(flow: &Flow) -> Option<u64> {
    // SAFETY: an entry stays readable until the program returns.
    unsafe { ADMITTED.get(flow) }.copied()
}

/// Whether a UDP peer is the tree's own DNS answerer.
#[inline(always)]
fn is_answerer(flow: &Flow) -> bool {
    let family = match flow.address {
        LOOPBACK_V4 => 0,
        LOOPBACK_V6 => 1,
        _ => return false,
    };
    flow.port != 0 && tree(flow.cgroup).is_some_and(|tree| tree.answerer_ports[family] == flow.port)
}

#[inline(always)]
const fn mapped(address: u32) -> Address {
    [0, 0, 0xffff_u32.to_be(), address]
}

/// The verifier rejects an endless loop, so a program that could panic does not load.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

/// The programs call no helper that is reserved for GPL code.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 11] = *b"Apache-2.0\0";
