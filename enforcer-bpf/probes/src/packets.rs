//! The packet programs. They also stop what a socket had queued when its grant ended.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::generated::{
        bpf_get_socket_cookie, bpf_get_socket_uid, bpf_sk_fullsock, bpf_sk_storage_get, bpf_skb_ancestor_cgroup_id,
        bpf_skb_cgroup_id,
    },
    macros::{cgroup_skb, socket_filter},
    programs::SkBuffContext,
};

use crate::{
    ALLOW, CONNECTED, DENY, REPORTS, REPORTS_BYTES, SOCKETS, Socket, TCP, UDP, admitting_grant,
    flow::{ALWAYS, Flow, OPENED, Report},
    is_answerer, mapped,
    subject::{Origin, is_fence},
};

/// Marks a query from a tree to its own answerer. Without a capability, a process can ask for priorities up to 6 only.
const QUERY_PRIORITY: u32 = 0x5741_5244;
const TCP_FLAGS_OFFSET: usize = 13;
const SYN: u8 = 2;
const ACK: u8 = 16;
const TCP_LISTEN: u32 = 10;

/// Headers hold the source's address and port first, and the destination's right after.
#[derive(Clone, Copy)]
enum End {
    Source = 0,
    Destination = 1,
}

struct Carried {
    flow: Flow,
    protocol: u8,
    header_length: usize,
}

impl Origin for SkBuffContext {
    #[inline(always)]
    fn cgroup(&self) -> u64 {
        // SAFETY: the kernel passes a valid packet.
        unsafe { bpf_skb_cgroup_id(self.skb.skb) }
    }

    #[inline(always)]
    fn user(&self) -> u32 {
        // SAFETY: the kernel passes a valid packet.
        unsafe { bpf_get_socket_uid(self.skb.skb) }
    }

    #[inline(always)]
    fn ancestor(&self, depth: i32) -> u64 {
        // SAFETY: the kernel passes a valid packet.
        unsafe { bpf_skb_ancestor_cgroup_id(self.skb.skb, depth) }
    }
}

#[cgroup_skb(egress)]
fn egress(packet: SkBuffContext) -> i32 {
    if packet.is_exempt() {
        return ALLOW;
    }
    let Some(sent) = carried(&packet, End::Destination) else { return DENY };
    if sent.protocol == UDP && is_answerer(&sent.flow) {
        // SAFETY: the kernel passes a valid packet, whose priority this program may write.
        unsafe { (*packet.skb.skb).priority = QUERY_PRIORITY };
        return ALLOW;
    }
    let Some(grant) = live_grant(&packet, &sent.flow) else { return passes_fence(&packet, &sent, End::Source).into() };
    if grant != ALWAYS && sent.protocol == TCP && is_opening(&packet, &sent) {
        report_opening(&packet, &sent.flow);
    }
    ALLOW
}

#[cgroup_skb(ingress)]
fn ingress(packet: SkBuffContext) -> i32 {
    if packet.is_exempt() {
        return ALLOW;
    }
    let Some(received) = carried(&packet, End::Source) else { return DENY };
    (received.protocol == UDP && is_answerer(&received.flow)
        || live_grant(&packet, &received.flow).is_some()
        || passes_fence(&packet, &received, End::Destination))
    .into()
}

#[cgroup_skb]
fn shut_packets(_: SkBuffContext) -> i32 {
    DENY
}

/// Guards an answerer's socket. It returns how many bytes to keep.
#[socket_filter]
fn queries_only(packet: SkBuffContext) -> i64 {
    // SAFETY: the kernel passes a valid packet.
    if unsafe { (*packet.skb.skb).priority } == QUERY_PRIORITY { packet.len().into() } else { 0 }
}

/// The grant that admits the peer, if the packet's socket belongs to it.
#[inline(always)]
fn live_grant(packet: &SkBuffContext, flow: &Flow) -> Option<u64> {
    let grant = admitting_grant(flow)?;
    (grant == ALWAYS || sockets_grant(packet)? == grant).then_some(grant)
}

/// The agent's TCP, when its peer is not admitted. Either the agent is answering on a port that it may listen on, or
/// the peer was admitted and has since been rewritten, as Cilium does for a Kubernetes service.
#[inline(always)]
fn passes_fence(packet: &SkBuffContext, carried: &Carried, own: End) -> bool {
    if !is_fence() || carried.protocol != TCP {
        return false;
    }
    let Ok(port) = packet.load(carried.header_length + 2 * own as usize) else { return false };
    sockets_grant(packet) == Some(CONNECTED)
        || admitting_grant(&Flow::listening(carried.flow.cgroup, port)).is_some()
            && (matches!(own, End::Destination) || !is_opening(packet, carried))
}

#[inline(always)]
fn is_opening(packet: &SkBuffContext, carried: &Carried) -> bool {
    packet.load::<u8>(carried.header_length + TCP_FLAGS_OFFSET).is_ok_and(|flags| flags & (SYN | ACK) == SYN)
}

/// A socket that has gone on to listen keeps none.
#[inline(always)]
fn sockets_grant(packet: &SkBuffContext) -> Option<u64> {
    // SAFETY: the kernel passes a valid packet, and each pointer is checked before it is used.
    let socket = unsafe {
        let socket = bpf_sk_fullsock((*packet.skb.skb).__bindgen_anon_2.sk.as_mut()?).as_mut()?;
        if socket.state == TCP_LISTEN {
            return None;
        }
        let map = (&raw const SOCKETS).cast_mut().cast();
        bpf_sk_storage_get(map, (&raw mut *socket).cast(), core::ptr::null_mut(), 0).cast::<Socket>().as_ref()?
    };
    Some(socket.grant)
}

/// These reports only let the executor reset a connection, so they wake it seldom and leave room for refusals.
#[inline(always)]
fn report_opening(packet: &SkBuffContext, peer: &Flow) {
    let unread = REPORTS.query(BPF_RB_AVAIL_DATA.into());
    if unread < u64::from(REPORTS_BYTES / 4)
        && let Some(Carried { flow: own, .. }) = carried(packet, End::Source)
    {
        // SAFETY: the kernel passes a valid packet.
        let id = unsafe { bpf_get_socket_cookie(packet.skb.skb.cast()) };
        let report =
            Report { flow: Flow { event: OPENED, ..*peer }, id, origin: own.address, local_port: own.port.into() };
        let wake = if unread > u64::from(REPORTS_BYTES / 64) { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
        let _ = REPORTS.output::<Report>(&report, wake.into());
    }
}

/// `None` unless the packet is plain TCP or UDP. IP options and extension headers could route it elsewhere.
#[inline(always)]
fn carried(packet: &SkBuffContext, end: End) -> Option<Carried> {
    let end = end as usize;
    let (protocol, address, header_length): (u8, _, _) = match packet.load::<u8>(0).ok()? {
        0x45 => (packet.load(9).ok()?, mapped(packet.load(12 + 4 * end).ok()?), 20),
        0x60..=0x6f => (packet.load(6).ok()?, packet.load(8 + 16 * end).ok()?, 40),
        _ => return None,
    };
    let port = packet.load(header_length + 2 * end).ok()?;
    let flow = Flow::new(packet.subject(), address, port);
    matches!(protocol, TCP | UDP).then_some(Carried { flow, protocol, header_length })
}
