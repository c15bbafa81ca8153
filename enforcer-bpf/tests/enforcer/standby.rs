//! A process that was made ahead of its call is no different from one that was made for it.

use std::{fs, path::PathBuf};

use libc::EACCES;
use rustix::process::Signal;
use warden_model::{Allowlist, Ceiling, Grant, Isolation, Sandbox};

use crate::rig::{NOBODY, ROOT, Rig, eventually, is_running, signal, status};

fn per_call(rig: &Rig) -> Sandbox {
    let ceiling = Ceiling { read: vec![rig.path("calls")], ..Ceiling::default() };
    let read = vec![rig.path("open")];
    Sandbox::Confined(Allowlist { read, ceiling, isolation: Isolation::PerCall, ..Allowlist::default() })
}

fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// Waits for the one that holds nothing but its streams, its cue and its folder in `/proc`.
fn standby(rig: &Rig) -> u32 {
    let is_waiting = |pid: &u32| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten();
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"executor\0"))
            && descriptors.count() == 5
    };
    let find = || children(rig.process.id()).into_iter().flat_map(children).find(is_waiting);
    eventually(|| find().is_some());
    find().unwrap()
}

#[tokio::test]
async fn a_standby_gets_its_calls_grant_and_the_files_as_they_are_then() {
    for executor in [ROOT, NOBODY] {
        let mut rig = Rig::new(executor);
        let [open, first, second] = ["open/file", "calls/first", "calls/second"].map(|name| rig.file(name));
        let grant = |path: &PathBuf| Grant { read: vec![path.clone()], ..Grant::default() };
        let read = |path: &PathBuf| format!("read {}", path.display());
        drop(rig.start_with(per_call(&rig), None, &grant(&first)).await.unwrap());
        let waiting = standby(&rig);
        assert_eq!(status(waiting, "CapPrm").unwrap(), "0000000000000000");
        fs::rename(rig.path("open"), rig.path("moved")).unwrap();
        rig.file("open/file");

        let mut tool = rig.start_with(per_call(&rig), None, &grant(&second)).await.unwrap();
        assert_eq!(tool.pid("pid").await, waiting);
        for (path, outcome) in
            [(open, Ok(())), (second, Ok(())), (first, Err(EACCES)), (rig.path("moved/file"), Err(EACCES))]
        {
            tool.expect(&read(&path), outcome).await;
        }

        let last = standby(&rig);
        drop(tool);
        rig.executor = None;
        eventually(|| rig.process.try_wait().unwrap().is_some());
        assert!(!is_running(last));
    }
}

#[tokio::test]
async fn a_standby_that_has_died_is_replaced() {
    let rig = Rig::new(ROOT);
    rig.file("open/file");
    rig.file("calls/file");
    rig.tool(per_call(&rig)).await;
    let waiting = standby(&rig);
    let keeper = status(waiting, "PPid").unwrap().parse().unwrap();
    signal(waiting, Signal::KILL);
    eventually(|| !is_running(keeper));
    assert_ne!(rig.tool(per_call(&rig)).await.pid("pid").await, waiting);
}
