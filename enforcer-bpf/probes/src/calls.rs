//! The socket programs. They judge each peer that a process names, and lead its DNS to the executor.

use aya_ebpf::{
    bindings::{BPF_NOEXIST, BPF_RB_FORCE_WAKEUP},
    helpers::generated::{
        bpf_get_current_ancestor_cgroup_id, bpf_get_current_cgroup_id, bpf_get_current_comm, bpf_get_current_pid_tgid,
        bpf_get_current_uid_gid,
    },
    macros::cgroup_sock_addr,
    programs::SockAddrContext,
};

use crate::{
    ALARMS, ALLOW, CONNECTED, DENY, LOOPBACK_V4, LOOPBACK_V6, REPORTED, REPORTS, SOCKETS, Socket, TCP, UDP,
    admitting_grant,
    flow::{ALWAYS, Address, Flow, MAX_REFUSALS, PROBED, REFUSED, Report},
    is_answerer, mapped,
    subject::{Origin, is_fence},
    tree,
};

const DNS_PORT: u32 = 53_u16.to_be() as u32;

/// A call that names a peer, on an IPv6 socket or an IPv4 one.
struct Call<const V6: bool>(SockAddrContext);

#[cgroup_sock_addr(connect4)]
fn connect4(call: SockAddrContext) -> i32 {
    Call::<false>(call).judge(true)
}

#[cgroup_sock_addr(connect6)]
fn connect6(call: SockAddrContext) -> i32 {
    Call::<true>(call).judge(true)
}

#[cgroup_sock_addr(sendmsg4)]
fn sendmsg4(call: SockAddrContext) -> i32 {
    Call::<false>(call).judge(false)
}

#[cgroup_sock_addr(sendmsg6)]
fn sendmsg6(call: SockAddrContext) -> i32 {
    Call::<true>(call).judge(false)
}

#[cgroup_sock_addr(recvmsg4)]
fn recvmsg4(call: SockAddrContext) -> i32 {
    Call::<false>(call).restore_nameserver()
}

#[cgroup_sock_addr(recvmsg6)]
fn recvmsg6(call: SockAddrContext) -> i32 {
    Call::<true>(call).restore_nameserver()
}

#[cgroup_sock_addr(connect4)]
fn shut_connect4(_: SockAddrContext) -> i32 {
    DENY
}

#[cgroup_sock_addr(connect6)]
fn shut_connect6(_: SockAddrContext) -> i32 {
    DENY
}

impl<const V6: bool> Call<V6> {
    #[inline(always)]
    fn judge(&self, is_connect: bool) -> i32 {
        if self.is_exempt() {
            return ALLOW;
        }
        let flow = self.flow();
        // SAFETY: the kernel passes a valid context.
        let protocol = unsafe { (*self.0.sock_addr).protocol };
        match admitting_grant(&flow) {
            Some(ALWAYS) if is_fence() && protocol == TCP.into() => {
                return self.socket().map_or(DENY, |socket| socket.join(CONNECTED));
            }
            Some(ALWAYS) => return ALLOW,
            Some(grant) => return self.socket().map_or(DENY, |socket| socket.join(grant)),
            None => {}
        }
        let is_udp = protocol == UDP.into();
        if is_udp && flow.port == DNS_PORT {
            return self.lead_to_answerer(&flow).unwrap_or(DENY);
        }
        // C libraries sort a name's addresses by connecting to these ports. The packet filter lets nothing follow.
        let is_sorting = is_connect && (flow.port == 0 || flow.port == 0xffff);
        if is_udp && (is_sorting || is_answerer(&flow)) {
            return ALLOW;
        }
        report(Flow { event: if is_udp && is_connect { PROBED } else { REFUSED }, ..flow });
        DENY
    }

    #[inline(always)]
    fn lead_to_answerer(&self, asked: &Flow) -> Option<i32> {
        let [v4, v6] = tree(asked.cgroup)?.answerer_ports;
        self.socket()?.nameserver = asked.address;
        let (address, port) =
            if asked.address == mapped(asked.address[3]) { (LOOPBACK_V4, v4) } else { (LOOPBACK_V6, v6) };
        self.set_peer(address, port);
        (port != 0).then_some(ALLOW)
    }

    /// Resolvers drop an answer that does not come from the server that they asked.
    #[inline(always)]
    fn restore_nameserver(&self) -> i32 {
        if !self.is_exempt()
            && is_answerer(&self.flow())
            && let Some(socket) = self.socket()
        {
            self.set_peer(socket.nameserver, DNS_PORT);
        }
        ALLOW
    }

    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the storage is the kernel's, and each program takes it once")]
    fn socket(&self) -> Option<&mut Socket> {
        // SAFETY: the kernel passes a valid context, and the storage lives as long as its socket.
        unsafe { SOCKETS.get_or_insert_ptr_mut(&self.0, None).as_mut() }
    }

    #[inline(always)]
    fn flow(&self) -> Flow {
        let call = self.0.sock_addr;
        // SAFETY: the kernel passes a valid context. Volatile reads stay the plain loads that the verifier accepts.
        unsafe {
            let word = |index: usize| (&raw const (*call).user_ip6[index]).read_volatile();
            let address = if V6 { [word(0), word(1), word(2), word(3)] } else { mapped((*call).user_ip4) };
            Flow::new(self.subject(), address, (&raw const (*call).user_port).read_volatile() as u16)
        }
    }

    #[inline(always)]
    fn set_peer(&self, address: Address, port: u32) {
        let call = self.0.sock_addr;
        // SAFETY: the kernel passes a valid context, in which these programs may write the peer.
        unsafe {
            if V6 {
                (0..4).for_each(|index| (&raw mut (*call).user_ip6[index]).write_volatile(address[index]));
            } else {
                (&raw mut (*call).user_ip4).write_volatile(address[3]);
            }
            (&raw mut (*call).user_port).write_volatile(port);
        }
    }
}

impl<const V6: bool> Origin for Call<V6> {
    #[inline(always)]
    fn cgroup(&self) -> u64 {
        // SAFETY: the helper takes nothing.
        unsafe { bpf_get_current_cgroup_id() }
    }

    #[inline(always)]
    fn user(&self) -> u32 {
        // SAFETY: the helper takes nothing.
        unsafe { bpf_get_current_uid_gid() as u32 }
    }

    #[inline(always)]
    fn ancestor(&self, depth: i32) -> u64 {
        // SAFETY: the helper takes only a number.
        unsafe { bpf_get_current_ancestor_cgroup_id(depth) }
    }
}

impl Socket {
    #[inline(always)]
    fn join(&mut self, grant: u64) -> i32 {
        if self.grant == ALWAYS {
            self.grant = grant;
        }
        (self.grant == grant).into()
    }
}

/// A flood costs its sender a lookup for each try, and the executor nothing.
#[inline(always)]
fn report(flow: Flow) {
    let Some(tree) = tree(flow.cgroup) else { return };
    if tree.refusals >= MAX_REFUSALS || REPORTED.get_ptr(flow).is_some() {
        return;
    }
    let mut report = Report { flow, id: 0, origin: [0; 4], local_port: 0 };
    // SAFETY: the second helper is given the size of the buffer that it fills.
    unsafe {
        report.id = bpf_get_current_pid_tgid() >> 32;
        bpf_get_current_comm(report.origin.as_mut_ptr().cast(), size_of::<Address>() as u32);
    }
    // Counted first, so that the executor cannot clear the record before it is made.
    tree.refusals += 1;
    let _ = REPORTED.insert(flow, 0, BPF_NOEXIST.into());
    if REPORTS.output::<Report>(&report, BPF_RB_FORCE_WAKEUP.into()).is_err() {
        let _ = REPORTED.remove(flow);
    }
    if let Some(alarm) = ALARMS.get_ptr_mut(tree.slot) {
        // SAFETY: the pointer is to an element of the array.
        unsafe { alarm.write_volatile(1) };
    }
}
