//! The firewall's cgroup programs. They deny whatever `ADMITTED` does not list.
//!
//! The socket programs fail a call at once, with `EPERM`. The packet programs judge what is really sent and received.

#![no_std]
#![no_main]

mod flow;

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    helpers::generated::{bpf_get_current_cgroup_id, bpf_skb_cgroup_id},
    macros::{cgroup_skb, cgroup_sock_addr, map},
    maps::HashMap,
    programs::{SkBuffContext, SockAddrContext},
};

use crate::flow::Flow;

const DENY: i32 = 0;
const TCP: u8 = 6;
const UDP: u8 = 17;

#[map]
static ADMITTED: HashMap<Flow, u8> = HashMap::with_max_entries(65_536, BPF_F_NO_PREALLOC);

#[cgroup_sock_addr(connect4)]
fn connect4(call: SockAddrContext) -> i32 {
    verdict(&called_v4(&call))
}

#[cgroup_sock_addr(connect6)]
fn connect6(call: SockAddrContext) -> i32 {
    verdict(&called_v6(&call))
}

#[cgroup_sock_addr(sendmsg4)]
fn sendmsg4(call: SockAddrContext) -> i32 {
    verdict(&called_v4(&call))
}

#[cgroup_sock_addr(sendmsg6)]
fn sendmsg6(call: SockAddrContext) -> i32 {
    verdict(&called_v6(&call))
}

#[cgroup_skb(egress)]
fn egress(packet: SkBuffContext) -> i32 {
    carried(&packet, End::Destination).map_or(DENY, |flow| verdict(&flow))
}

#[cgroup_skb(ingress)]
fn ingress(packet: SkBuffContext) -> i32 {
    carried(&packet, End::Source).map_or(DENY, |flow| verdict(&flow))
}

/// Every program decides here.
#[inline(always)]
fn verdict(flow: &Flow) -> i32 {
    ADMITTED.get_ptr(flow).is_some().into()
}

#[inline(always)]
fn called_v4(call: &SockAddrContext) -> Flow {
    // SAFETY: the kernel passes a valid context.
    called(call, mapped(unsafe { (*call.sock_addr).user_ip4 }))
}

#[inline(always)]
fn called_v6(call: &SockAddrContext) -> Flow {
    // SAFETY: the kernel passes a valid context. Volatile reads stay the four plain loads that the verifier accepts.
    let word = |index: usize| unsafe { (&raw const (*call.sock_addr).user_ip6[index]).read_volatile() };
    called(call, [word(0), word(1), word(2), word(3)])
}

#[inline(always)]
fn called(call: &SockAddrContext, address: [u32; 4]) -> Flow {
    // SAFETY: the kernel passes a valid context, and the helper takes no arguments.
    let (cgroup, port) = unsafe { (bpf_get_current_cgroup_id(), (*call.sock_addr).user_port) };
    Flow::new(cgroup, address, port as u16)
}

/// Headers hold the source's address and port first, and the destination's right after.
#[derive(Clone, Copy)]
enum End {
    Source = 0,
    Destination = 1,
}

/// `None` unless the packet is plain TCP or UDP. IP options and extension headers could route it elsewhere.
#[inline(always)]
fn carried(packet: &SkBuffContext, peer: End) -> Option<Flow> {
    let peer = peer as usize;
    let (protocol, address, header_length): (u8, _, _) = match packet.load::<u8>(0).ok()? {
        0x45 => (packet.load(9).ok()?, mapped(packet.load(12 + 4 * peer).ok()?), 20),
        0x60..=0x6f => (packet.load(6).ok()?, packet.load(8 + 16 * peer).ok()?, 40),
        _ => return None,
    };
    let port = packet.load(header_length + 2 * peer).ok()?;
    // SAFETY: the kernel passes a valid packet.
    let cgroup = unsafe { bpf_skb_cgroup_id(packet.skb.skb) };
    matches!(protocol, TCP | UDP).then_some(Flow::new(cgroup, address, port))
}

#[inline(always)]
const fn mapped(address: u32) -> [u32; 4] {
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
