//! No process outlives its lease, its gateway or its executor.

use std::net::TcpListener;

use libc::{EACCES, EPERM};
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use warden_enforcer::Error;
use warden_model::{Network, Sandbox};

use crate::rig::{NOBODY, ROOT, Rig, Tool, confined, eventually, is_running, patiently, signal, status};

/// A tool, and a child of it in another session. Neither heeds a closed input or `SIGTERM`.
async fn stubborn_tree(rig: &Rig, sandbox: Sandbox) -> (Tool, [u32; 2]) {
    let mut tool = rig.tool(sandbox).await;
    let leader = tool.pid("pid").await;
    tool.attempt("ignore-term").await.unwrap();
    let daemon = tool.pid("daemonise").await;
    tool.attempt("ignore-term").await.unwrap();
    assert!(is_running(leader) && is_running(daemon));
    (tool, [leader, daemon])
}

fn reaped(pids: [u32; 2]) -> bool {
    pids.iter().all(|pid| status(*pid, "State").is_none())
}

#[tokio::test]
async fn dropping_a_lease_ends_its_tree_and_no_other() {
    let rigs = [Rig::new(ROOT), Rig::new(NOBODY)];
    let mut ending = Vec::new();
    let mut bystanders = Vec::new();
    for rig in &rigs {
        bystanders.push(rig.tool(confined(Network::None)).await);
        for sandbox in [confined(Network::None), Sandbox::None] {
            ending.push(stubborn_tree(rig, sandbox).await.1);
        }
    }
    eventually(|| ending.iter().copied().all(reaped));
    for bystander in &mut bystanders {
        bystander.attempt("pid").await.unwrap();
    }
}

#[tokio::test]
async fn a_tool_gets_term_before_it_is_killed() {
    for executor in [ROOT, NOBODY] {
        let rig = Rig::new(executor);
        let mut tool = rig.start(confined(Network::None), Some(NOBODY)).await.unwrap();
        tool.attempt("report-term").await.unwrap();
        tool.lease = None;
        let mut reports = Vec::new();
        patiently(tool.stderr.read_to_end(&mut reports)).await.unwrap();
        assert_eq!(reports.len(), 1);
    }
}

#[tokio::test]
async fn a_tool_that_exits_takes_its_children_along() {
    let rig = Rig::new(NOBODY);
    let (_tool, tree) = stubborn_tree(&rig, confined(Network::None)).await;
    signal(tree[0], Signal::KILL);
    eventually(|| reaped(tree));
}

#[tokio::test]
async fn the_executor_cleans_up_when_the_gateway_goes() {
    let mut rig = Rig::new(ROOT);
    let (_tool, tree) = stubborn_tree(&rig, confined(Network::None)).await;
    assert_eq!(rig.holdings().len(), 2);
    rig.executor = None;
    rig.expect_clean_exit();
    assert!(reaped(tree));
}

#[tokio::test]
async fn the_executor_cleans_up_on_a_signal() {
    for ending in [Signal::TERM, Signal::INT] {
        let mut rig = Rig::new(ROOT);
        let (_tool, tree) = stubborn_tree(&rig, confined(Network::None)).await;
        signal(rig.process.id(), ending);
        rig.expect_clean_exit();
        assert!(reaped(tree));
    }
}

#[tokio::test]
async fn killing_the_executor_ends_every_tree() {
    for executor in [ROOT, NOBODY] {
        let mut rig = Rig::new(executor);
        let held = stubborn_tree(&rig, confined(Network::None)).await;
        let free = stubborn_tree(&rig, Sandbox::None).await;
        rig.process.kill().unwrap();
        patiently(rig.executor().closed()).await;
        eventually(|| reaped(held.1) && reaped(free.1));
        assert!(matches!(rig.start(Sandbox::None, None).await, Err(Error::Gone)));
    }
}

#[tokio::test]
async fn a_process_that_outlives_executor_and_keeper_stays_confined_until_the_next_executor_ends_it() {
    let mut rig = Rig::new(ROOT);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut tool, [leader, daemon]) = stubborn_tree(&rig, confined(Network::None)).await;
    // Each would end the tree on seeing the other die.
    let keeper = status(leader, "PPid").unwrap().parse().unwrap();
    signal(rig.process.id(), Signal::STOP);
    eventually(|| status(rig.process.id(), "State").unwrap().starts_with('T'));
    signal(keeper, Signal::KILL);
    rig.process.kill().unwrap();
    rig.process.wait().unwrap();
    eventually(|| !is_running(leader));

    tool.expect(&format!("tcp {}", listener.local_addr().unwrap()), Err(EPERM)).await;
    tool.expect(&format!("read {}", rig.file("unlisted").display()), Err(EACCES)).await;

    let abandoned = rig.holdings().remove(0);
    let successor = Rig::new(ROOT);
    rig.adopt(&successor);
    successor.tool(confined(Network::None)).await;
    assert!(!abandoned.exists());
    eventually(|| !is_running(daemon));
}
