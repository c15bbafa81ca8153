//! Grants of files to a running process. They need a kernel that loads BPF LSM, so `tests/run` runs them in a guest.

use std::{os::unix::fs::symlink, path::Path, process::Command};

use libc::{EACCES, ENOENT, EXDEV};
use rustix::process::Signal;
use warden_enforcer::Withdrawn;
use warden_model::{Attempt, Grant, Isolation};

use crate::{
    file_grants::{attempt, grant, site},
    rig::{NOBODY, ROOT, Rig, Tool, eventually, is_running, signal, status},
};

fn rig() -> Rig {
    Rig::with_role(ROOT, &["lsm-executor"])
}

async fn start(rig: &Rig) -> Tool {
    let tool = rig.tool(site(rig, Isolation::PerCaller)).await;
    assert!(tool.layers.bpf_lsm);
    tool
}

async fn expect(rig: &Rig, tool: &mut Tool, lines: &[&str], outcome: Result<(), i32>) {
    for line in lines {
        assert_eq!(attempt(rig, tool, line).await, outcome, "{line}");
    }
}

#[tokio::test]
async fn without_the_layer_a_ceiling_needs_a_process_for_each_call() {
    let rig = Rig::new(NOBODY);
    let refusal = rig.start(site(&rig, Isolation::PerCaller), None).await.err().unwrap().to_string();
    assert!(refusal.contains("not root") && refusal.contains("`isolation: per_call`"), "{refusal}");
    let tool = rig.tool(site(&rig, Isolation::PerCall)).await;
    assert!(tool.lease().grant(&grant(&rig, &["docs"], &[])).await.is_err());
}

#[tokio::test]
#[ignore = "needs BPF LSM"]
async fn files_are_open_only_to_their_call() {
    const USES: &[&str] = &[
        "read docs/a",
        "list work/one",
        "write work/one/a",
        "truncate work/one/a",
        "write work/one/new",
        "mkdir work/one/folder",
        "symlink docs/a work/one/pointer",
        "link work/one/a work/one/twin",
        "move work/one/twin work/one/sub/twin",
        "remove work/one/sub/twin",
        "rmdir work/one/folder",
        "chmod work/one/a",
        "run bin/true",
    ];
    const LEFTOVERS: &[&str] =
        &["read docs/a", "remove work/one/new", "rmdir work/one/sub", "move work/one/a work/one/b"];
    let rig = rig();
    let (mut tool, mut neighbour) = (start(&rig).await, start(&rig).await);
    let granted = Grant { exec: vec![rig.path("bin/true")], ..grant(&rig, &["docs/a"], &["work/one"]) };
    expect(&rig, &mut tool, &USES[..8], Err(EACCES)).await;
    expect(&rig, &mut tool, &["run bin/true"], Err(EACCES)).await;
    expect(&rig, &mut tool, &["write cache/new", "move cache/new cache/b", "write /dev/stderr"], Ok(())).await;

    tool.lease().grant(&granted).await.unwrap();
    expect(&rig, &mut tool, USES, Ok(())).await;
    expect(&rig, &mut neighbour, LEFTOVERS, Err(EACCES)).await;
    let beyond = ["read docs/b", "list docs", "write docs/a", "read work/two/a", "run bin/false", "read outside/a"];
    expect(&rig, &mut tool, &beyond, Err(EACCES)).await;
    let carried = ["link work/two/a work/one/b", "move work/two work/one/b", "move work/one/a work/two/b"];
    expect(&rig, &mut tool, &carried, Err(EACCES)).await;
    let crossing = ["link work/one/a cache/c", "link cache/a work/one/c", "move cache/a work/one/c"];
    expect(&rig, &mut tool, &crossing, Err(EXDEV)).await;
    assert_eq!(tool.lease().withdraw().await.unwrap(), Withdrawn::Survived);
    expect(&rig, &mut tool, LEFTOVERS, Err(EACCES)).await;
    tool.expect(&format!("read {}", rig.path("docs/a").display()), Err(EACCES)).await;

    symlink("../outside", rig.path("docs/out")).unwrap();
    assert!(tool.lease().grant(&grant(&rig, &["docs/a", "docs/out"], &[])).await.is_err());
    expect(&rig, &mut tool, &["read docs/a"], Err(EACCES)).await;
    tool.lease().grant(&grant(&rig, &["docs/absent"], &["work"])).await.unwrap();
    expect(&rig, &mut tool, &["read docs/absent"], Err(ENOENT)).await;
    expect(&rig, &mut tool, &[carried[0], "move work/two work/one/c", "remove work/one/new"], Ok(())).await;
}

#[tokio::test]
#[ignore = "needs BPF LSM"]
async fn a_denial_is_reported_and_kills_nothing() {
    let rig = rig();
    let mut tool = start(&rig).await;
    tool.lease().grant(&grant(&rig, &["docs/a"], &[])).await.unwrap();
    expect(&rig, &mut tool, &["read docs/b", "write work/new", "run bin/true"], Err(EACCES)).await;
    assert_eq!(tool.lease().withdraw().await.unwrap(), Withdrawn::Survived);

    let violations = tool.lease().violations().await;
    let seen: Vec<_> = violations.iter().map(|seen| (seen.attempt, Path::new(&seen.target), seen.killed)).collect();
    let (read, written) = (rig.path("docs/b"), rig.path("work/new"));
    let program = &*rig.path("bin/true");
    assert_eq!(
        seen,
        [(Attempt::Read, &*read, false), (Attempt::Write, &written, false), (Attempt::Execute, program, false)]
    );
    assert_eq!(violations[0].process.as_ref().unwrap().pid, tool.pid("pid").await);
}

#[tokio::test]
#[ignore = "needs BPF LSM"]
async fn a_process_that_keeps_what_it_opened_is_killed() {
    let rig = rig();
    let granted = Grant { exec: vec![rig.path("bin")], ..grant(&rig, &["docs"], &[]) };
    for (line, outcome) in [
        ("keep docs/a", Withdrawn::Killed),
        ("keep docs", Withdrawn::Killed),
        ("map docs/a", Withdrawn::Killed),
        ("leave bin/sleep", Withdrawn::Killed),
        ("run bin/true", Withdrawn::Survived),
        ("keep cache/a", Withdrawn::Survived),
        ("map cache/a", Withdrawn::Survived),
    ] {
        let mut tool = start(&rig).await;
        let pid = tool.pid("pid").await;
        tool.lease().grant(&granted).await.unwrap();
        expect(&rig, &mut tool, &[line], Ok(())).await;
        assert_eq!(tool.lease().withdraw().await.unwrap(), outcome, "{line}");
        assert_eq!(is_running(pid), outcome == Withdrawn::Survived, "{line}");
    }
}

#[tokio::test]
#[ignore = "needs BPF LSM"]
async fn a_grant_holds_across_mounts_and_on_overlayfs() {
    let rig = rig();
    let sandbox = site(&rig, Isolation::PerCaller);
    let (lower, point) = (rig.path("docs").display().to_string(), rig.path("work/two"));
    let options = format!("lowerdir={lower}:{}", rig.path("outside").display());
    assert!(
        Command::new("mount").args(["-t", "overlay", "-o", &options, "layers"]).arg(&point).status().unwrap().success()
    );
    let mut tool = rig.tool(sandbox).await;
    expect(&rig, &mut tool, &["read work/two/b"], Err(EACCES)).await;
    for name in ["work", "work/two/b"] {
        tool.lease().grant(&grant(&rig, &[name], &[])).await.unwrap();
        expect(&rig, &mut tool, &["read work/two/b"], Ok(())).await;
        expect(&rig, &mut tool, &["read docs/b"], Err(EACCES)).await;
        assert_eq!(tool.lease().withdraw().await.unwrap(), Withdrawn::Survived);
    }
    tool.lease().grant(&grant(&rig, &["work"], &[])).await.unwrap();
    expect(&rig, &mut tool, &["map work/two/b"], Ok(())).await;
    assert_eq!(tool.lease().withdraw().await.unwrap(), Withdrawn::Killed);
    assert!(Command::new("umount").arg("--lazy").arg(&point).status().unwrap().success());
}

#[tokio::test]
#[ignore = "needs BPF LSM"]
async fn an_orphan_gains_no_ceiling_and_loses_its_grant() {
    let mut rig = rig();
    let mut tool = start(&rig).await;
    let first = tool.pid("pid").await;
    let orphan = tool.pid("daemonise").await;
    tool.lease().grant(&grant(&rig, &["docs/a"], &[])).await.unwrap();
    expect(&rig, &mut tool, &["read docs/a"], Ok(())).await;

    // Stopped first, so that the keeper cannot end the tree when the executor dies.
    let keeper = status(first, "PPid").unwrap().parse().unwrap();
    signal(keeper, Signal::STOP);
    rig.process.kill().unwrap();
    rig.process.wait().unwrap();
    signal(keeper, Signal::KILL);
    eventually(|| !is_running(keeper));

    assert!(is_running(orphan));
    expect(&rig, &mut tool, &["read docs/a", "read docs/b", "write work/new"], Err(EACCES)).await;
    expect(&rig, &mut tool, &["read cache/a"], Ok(())).await;
}
