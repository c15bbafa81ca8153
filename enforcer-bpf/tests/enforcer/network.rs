use std::{
    net::{TcpListener, UdpSocket},
    os::unix::net::{UnixDatagram, UnixListener},
};

use libc::{EISCONN, EPERM};
use warden_model::{Allowlist, Layers, Network, Sandbox};

use crate::rig::{NOBODY, ROOT, Rig, confined, eventually, open_up};

/// TCP and UDP listeners on one loopback port.
struct Port {
    host: &'static str,
    number: u16,
    udp: UdpSocket,
    _tcp: TcpListener,
}

impl Port {
    fn new(host: &'static str) -> Self {
        let mut candidates = (0..100).filter_map(|_| {
            let tcp = TcpListener::bind(format!("{host}:0")).unwrap();
            let address = tcp.local_addr().unwrap();
            Some(Self { host, number: address.port(), udp: UdpSocket::bind(address).ok()?, _tcp: tcp })
        });
        candidates.next().unwrap()
    }

    fn address(&self) -> String {
        format!("{}:{}", self.host, self.number)
    }

    /// Every way to reach the port, under each spelling of its address.
    fn attempts(&self) -> Vec<String> {
        let mapped = (!self.host.starts_with('[')).then(|| format!("[::ffff:{}]:{}", self.host, self.number));
        let addresses = [self.address()].into_iter().chain(mapped);
        addresses
            .flat_map(|address| ["tcp", "udp", "udp-connect"].map(|action| format!("{action} {address}")))
            .collect()
    }

    fn got_datagram(&self) -> bool {
        self.udp.set_nonblocking(true).unwrap();
        self.udp.recv(&mut [0; 16]).is_ok()
    }
}

/// Trying the `probed` ports is refused, but kills nothing.
fn sandbox(network: Network, probed: &[&Port]) -> Sandbox {
    let harmless = probed.iter().map(|port| port.address()).collect();
    Sandbox::Confined(Allowlist { network, harmless, ..Allowlist::default() })
}

fn only(endpoint: String, probed: &[&Port]) -> Sandbox {
    sandbox(Network::Only(vec![endpoint.parse().unwrap()]), probed)
}

#[tokio::test]
async fn only_listed_ports_can_be_reached() {
    let rig = Rig::new(ROOT);
    for host in ["127.0.0.1", "[::1]"] {
        let (listed, unlisted) = (Port::new(host), Port::new(host));
        let mut held = rig.tool(only(listed.address(), &[&unlisted])).await;
        assert_eq!(held.layers, Layers { landlock: true, seccomp: true, cgroup_bpf: true, bpf_lsm: false });
        // One tool's grant must not serve another.
        let mut neighbour = rig.tool(only(unlisted.address(), &[&listed])).await;
        let mut free = rig.tool(Sandbox::None).await;
        assert_eq!(free.layers, Layers::default());

        for line in listed.attempts() {
            held.expect(&line, Ok(())).await;
            neighbour.expect(&line, Err(EPERM)).await;
        }
        eventually(|| listed.got_datagram());
        for line in unlisted.attempts() {
            held.expect(&line, Err(EPERM)).await;
        }
        assert!(!unlisted.got_datagram());
        for line in unlisted.attempts() {
            free.expect(&line, Ok(())).await;
        }
    }
}

#[tokio::test]
async fn a_listed_port_is_not_open_on_another_address() {
    let rig = Rig::new(ROOT);
    let port = Port::new("127.0.0.2");
    let mut held = rig.tool(only(format!("127.0.0.3:{}", port.number), &[&port])).await;
    let mut free = rig.tool(Sandbox::None).await;
    for line in port.attempts() {
        held.expect(&line, Err(EPERM)).await;
        free.expect(&line, Ok(())).await;
    }
}

#[tokio::test]
async fn no_network_and_any_network_hold_with_or_without_ebpf() {
    for (uid, role, cgroup_bpf) in
        [(ROOT, "executor", true), (NOBODY, "executor", false), (ROOT, "powerless-executor", false)]
    {
        let rig = Rig::with_role(uid, &[role]);
        let port = Port::new("127.0.0.1");
        let mut closed = rig.tool(sandbox(Network::None, &[&port])).await;
        let mut open = rig.tool(confined(Network::Any)).await;
        assert_eq!(closed.layers, Layers { landlock: true, seccomp: true, cgroup_bpf, bpf_lsm: false });
        assert_eq!(open.layers, Layers { landlock: true, seccomp: true, cgroup_bpf: false, bpf_lsm: false });
        for line in port.attempts().into_iter().chain(["listen 127.0.0.1:0".to_owned()]) {
            closed.expect(&line, Err(EPERM)).await;
            open.expect(&line, Ok(())).await;
        }

        let refusal = rig.start(only(port.address(), &[]), None).await.err().map(|error| error.to_string());
        assert_eq!(refusal.is_some_and(|reason| reason.contains("sudo warden executor")), !cgroup_bpf);
    }
}

#[tokio::test]
async fn unix_sockets_are_out_of_reach_even_in_a_granted_folder() {
    for executor in [ROOT, NOBODY] {
        let rig = Rig::new(executor);
        rig.file("work/file");
        let (stream, datagram) = (rig.path("work/stream"), rig.path("work/datagram"));
        let _listeners = (UnixListener::bind(&stream).unwrap(), UnixDatagram::bind(&datagram).unwrap());
        [&stream, &datagram].into_iter().for_each(|socket| open_up(socket));
        let allowlist = Allowlist {
            write: vec![rig.path("work")],
            network: Network::Any,
            harmless: vec!["unix_socket".into()],
            ..Allowlist::default()
        };
        let mut held = rig.tool(Sandbox::Confined(allowlist)).await;
        let mut free = rig.tool(Sandbox::None).await;

        for line in [format!("unix {}", stream.display()), format!("pair-send {}", datagram.display())] {
            held.expect(&line, Err(EPERM)).await;
            free.expect(&line, Ok(())).await;
        }
        held.expect("pair", Ok(())).await;
        // Stream pairs are allowed because the kernel never lets one connect again, confined or not.
        let reconnect = format!("pair-connect {}", stream.display());
        free.expect(&reconnect, Err(EISCONN)).await;
        assert!(held.attempt(&reconnect).await.is_err());
    }
}
