//! Addresses that are open for one call, and what becomes of a tool that tries others.

use std::{
    io::{ErrorKind, Read},
    net::{TcpListener, UdpSocket},
};

use libc::{ECONNABORTED, EPERM};
use rustix::process::Signal;
use warden_enforcer::Withdrawn;
use warden_model::{Attempt::Connect, Endpoint, Grant, Sandbox};

use crate::{
    rig::{Tool, eventually, is_running, patiently, signal, status},
    world::{gist, hosts, sandbox, within},
};

const PEER: &str = "93.184.216.1:80";
const PEER_V6: &str = "[2606:2800::1]:80";
/// Each address as it is granted, and as the tool spells it.
const SPELLINGS: [(&str, &str); 3] = [(PEER, PEER), (PEER, "[::ffff:93.184.216.1]:80"), (PEER_V6, PEER_V6)];

async fn renew(tool: &Tool, peer: &str) {
    assert_eq!(tool.lease().withdraw().await.unwrap(), Withdrawn::Survived);
    tool.lease().grant(&hosts(&[peer])).await.unwrap();
}

#[test]
fn a_grant_opens_its_peer_for_one_tool_until_it_is_withdrawn() {
    within(async |world| {
        let _listener = TcpListener::bind("[::]:80").unwrap();
        let held = sandbox(&[], &["*:80"], &[PEER, PEER_V6]);
        let (mut tool, mut neighbour) = (world.rig.tool(held.clone()).await, world.rig.tool(held).await);
        for (peer, spelling) in SPELLINGS {
            for line in ["tcp", "udp", "udp-connect"].map(|action| format!("{action} {spelling}")) {
                tool.expect(&line, Err(EPERM)).await;
                tool.lease().grant(&hosts(&[peer])).await.unwrap();
                tool.expect(&line, Ok(())).await;
                neighbour.expect(&line, Err(EPERM)).await;
                assert_eq!(tool.lease().withdraw().await.unwrap(), Withdrawn::Survived);
                tool.expect(&line, Err(EPERM)).await;
            }
        }
    });
}

#[test]
fn a_connection_is_reset_at_both_ends_and_an_always_open_one_survives() {
    within(async |world| {
        let (granted, open) = (TcpListener::bind("[::]:80").unwrap(), TcpListener::bind("[::]:81").unwrap());
        let mut tool = world.rig.tool(sandbox(&["93.184.216.1:81"], &["*:80"], &[])).await;
        for (peer, spelling) in SPELLINGS {
            tool.lease().grant(&hosts(&[peer, "93.184.216.1:81"])).await.unwrap();
            let lasting = tool.attempt("keep-tcp 93.184.216.1:81").await.unwrap();
            let doomed = tool.attempt(&format!("keep-tcp {spelling}")).await.unwrap();
            tool.lease().withdraw().await.unwrap();

            assert_eq!(tool.attempt(&format!("receive {doomed}")).await, Err(ECONNABORTED));
            assert_eq!(granted.accept().unwrap().0.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
            tool.attempt(&format!("send {lasting} x")).await.unwrap();
            open.accept().unwrap().0.read_exact(&mut [0]).unwrap();
        }
        assert_eq!(tool.lease().violations().await, []);
    });
}

#[test]
fn queued_bytes_stay_behind_when_the_peer_is_granted_again() {
    within(async |world| {
        let (stream, datagrams) = (TcpListener::bind(PEER).unwrap(), UdpSocket::bind(PEER).unwrap());
        datagrams.set_nonblocking(true).unwrap();
        for (sandbox, is_held) in [(Sandbox::None, false), (sandbox(&[], &["*:80"], &[]), true)] {
            let mut tool = world.rig.tool(sandbox).await;
            tool.lease().grant(&hosts(&[PEER])).await.unwrap();
            tool.attempt(&format!("keep-tcp {PEER}")).await.unwrap();
            tool.attempt(&format!("keep-udp {PEER}")).await.unwrap();
            let written = tool.attempt("fill 0").await.unwrap().parse().unwrap();
            tool.attempt("queue 1 early").await.unwrap();
            renew(&tool, PEER).await;

            let received = stream.accept().unwrap().0.read_exact(&mut vec![0; written]);
            assert_eq!(received.is_err(), is_held);
            assert_eq!(tool.attempt("send 1 late").await.err(), is_held.then_some(EPERM));
            eventually(|| datagrams.recv(&mut [0; 16]).is_err() == is_held);
        }
    });
}

#[test]
fn a_connection_that_is_not_reset_is_dead_all_the_same() {
    within(async |world| {
        let listener = TcpListener::bind(PEER).unwrap();
        let mut tool = world.rig.tool(sandbox(&[], &["*:*"], &[])).await;
        tool.lease().grant(&hosts(&[PEER, "93.184.216.1:81"])).await.unwrap();
        tool.attempt(&format!("keep-tcp {PEER}")).await.unwrap();
        // Only a grant's latest connections are reset.
        tool.attempt("repeat 1100 93.184.216.1:81").await.unwrap();
        renew(&tool, PEER).await;

        tool.attempt(&format!("keep-tcp {PEER}")).await.unwrap();
        tool.attempt("send 0 old").await.unwrap();
        tool.attempt("send 1 new").await.unwrap();
        let [mut old, mut new] = [(); 2].map(|()| listener.accept().unwrap().0);
        new.read_exact(&mut [0; 3]).unwrap();
        old.set_nonblocking(true).unwrap();
        assert_eq!(old.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    });
}

#[test]
fn the_executor_judges_each_grant_for_itself() {
    within(async |world| {
        let held = sandbox(&[], &["*.example.com:443", "*:80"], &[PEER]);
        let mut tool = world.rig.tool(held.clone()).await;
        let odd = Endpoint { host: "evil.org/.example.com".to_owned(), port: 443 };
        let refusals = [
            (hosts(&[PEER, "other.example.org:443"]), "network_ceiling"),
            (hosts(&["127.0.0.1:80"]), "network_ceiling"),
            (Grant { network: vec![odd], ..Grant::default() }, "network_ceiling"),
            (hosts(&[PEER; 1025]), "at most 256"),
            (hosts(&[PEER; 10_000]), "longer than"),
        ];
        for (grant, reason) in refusals {
            let at_start = world.rig.start_with(held.clone(), None, &grant).await.err().unwrap();
            for refusal in [tool.lease().grant(&grant).await.unwrap_err(), at_start] {
                assert!(refusal.to_string().contains(reason), "{refusal}");
            }
            tool.expect(&format!("udp {PEER}"), Err(EPERM)).await;
        }
        tool.lease().grant(&hosts(&[PEER])).await.unwrap();
        assert!(tool.lease().grant(&hosts(&[PEER_V6])).await.is_err());
        tool.expect(&format!("udp {PEER}"), Ok(())).await;
    });
}

#[test]
fn a_process_that_started_with_a_grant_ends_with_it() {
    within(async |world| {
        let mut tool = world.rig.start_with(sandbox(&[], &["*:80"], &[]), None, &hosts(&[PEER])).await.unwrap();
        tool.expect(&format!("udp {PEER}"), Ok(())).await;
        let pid = tool.pid("pid").await;
        assert_eq!(tool.lease().withdraw().await.unwrap(), Withdrawn::Killed);
        assert!(!is_running(pid));
    });
}

#[test]
fn a_refused_connection_names_its_process_and_kills_the_tree() {
    within(async |world| {
        let mut tool = world.rig.tool(sandbox(&[], &[], &[])).await;
        let (leader, daemon) = (tool.pid("pid").await, tool.pid("daemonise").await);
        tool.expect(&format!("udp-connect {PEER}"), Err(EPERM)).await;
        assert_eq!(gist(&tool.lease().violations().await), [(Connect, PEER, false)]);

        tool.answer(&format!("tcp {PEER}")).await;
        let violations = tool.lease().violations().await;
        assert_eq!(gist(&violations), [(Connect, PEER, true)]);
        let culprit = violations[0].process.as_ref().unwrap();
        assert_eq!((culprit.pid, culprit.name.as_str()), (daemon, "fixture"));
        tool.ended().await;
        eventually(|| !is_running(leader) && !is_running(daemon));
        assert_eq!(tool.lease().withdraw().await.unwrap(), Withdrawn::Killed);
    });
}

#[test]
fn no_violation_trails_its_answer_and_a_flood_is_one_violation() {
    within(async |world| {
        let mut tool = world.rig.tool(sandbox(&[], &[], &[PEER])).await;
        for times in [1; 300].into_iter().chain([20_000]) {
            assert_eq!(tool.attempt(&format!("repeat {times} {PEER}")).await, Ok(times.to_string()));
            assert_eq!(gist(&tool.lease().violations().await), [(Connect, PEER, false)]);
        }
        // With the executor stopped, asking it would never return.
        signal(world.rig.process.id(), Signal::STOP);
        eventually(|| status(world.rig.process.id(), "State").unwrap().starts_with('T'));
        assert_eq!(patiently(tool.lease().violations()).await, []);
    });
}

#[test]
fn probes_cannot_crowd_a_violation_out() {
    within(async |world| {
        let mut tool = world.rig.tool(sandbox(&[], &[], &[])).await;
        for port in 100..200 {
            tool.answer(&format!("udp-connect 93.184.216.1:{port}")).await;
        }
        let violations = tool.lease().violations().await;
        assert_eq!(gist(&violations).last(), Some(&(Connect, "64 different addresses", true)));
    });
}

#[test]
fn a_gateway_that_goes_takes_its_grant_and_the_tool_along() {
    within(async |mut world| {
        let listener = TcpListener::bind(PEER).unwrap();
        let mut tool = world.rig.tool(sandbox(&[], &["*:80"], &[])).await;
        tool.lease().grant(&hosts(&[PEER])).await.unwrap();
        tool.attempt("report-term").await.unwrap();
        tool.attempt(&format!("keep-tcp {PEER}")).await.unwrap();
        world.rig.executor = None;

        assert_eq!(listener.accept().unwrap().0.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        world.rig.expect_clean_exit();
        let terms = tokio::io::AsyncReadExt::read(&mut tool.stderr, &mut [0]).await.unwrap();
        assert_eq!(terms, 0, "it was given time to exit");
    });
}

#[test]
fn the_kernel_closes_a_grant_when_the_executor_dies() {
    within(async |mut world| {
        let _peer = UdpSocket::bind(PEER).unwrap();
        let mut tool = world.rig.tool(sandbox(&[], &["*:80"], &[])).await;
        tool.lease().grant(&hosts(&[PEER])).await.unwrap();
        tool.attempt(&format!("keep-udp {PEER}")).await.unwrap();
        tool.attempt("send 0 early").await.unwrap();
        // The keeper would end the tree.
        let keeper = status(tool.pid("pid").await, "PPid").unwrap().parse().unwrap();
        signal(keeper, Signal::STOP);
        eventually(|| status(keeper, "State").unwrap().starts_with('T'));
        world.rig.process.kill().unwrap();
        world.rig.process.wait().unwrap();

        for line in ["send 0 late".to_owned(), format!("udp {PEER}"), format!("tcp {PEER}")] {
            assert_eq!(tool.attempt(&line).await, Err(EPERM), "{line}");
        }
    });
}
