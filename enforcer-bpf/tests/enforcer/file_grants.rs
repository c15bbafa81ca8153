//! Grants of files that hold for a process's life, by Landlock.

use std::{os::unix::fs::symlink, process::Command};

use libc::{EACCES, ENOENT, EXDEV};
use warden_enforcer::Error;
use warden_model::{Allowlist, Ceiling, Grant, Isolation, Sandbox};

use crate::rig::{NOBODY, ROOT, Rig, Tool};

/// A ceiling over `docs`, `work` and `bin`. `cache` is always open, and `outside` never is.
pub fn site(rig: &Rig, isolation: Isolation) -> Sandbox {
    for name in ["docs/a", "docs/b", "work/one/a", "work/one/sub/a", "work/two/a", "cache/a", "outside/a"] {
        rig.file(name);
    }
    if !rig.path("bin").exists() {
        let programs = ["true", "false", "sleep"].map(|name| format!("/usr/bin/{name}"));
        assert!(Command::new("install").arg("-Dt").arg(rig.path("bin")).args(programs).status().unwrap().success());
    }
    let ceiling = Ceiling {
        read: vec![rig.path("docs")],
        write: vec![rig.path("work")],
        exec: vec![rig.path("bin")],
        ..Ceiling::default()
    };
    Sandbox::Confined(Allowlist { write: vec![rig.path("cache")], ceiling, isolation, ..Allowlist::default() })
}

pub fn grant(rig: &Rig, read: &[&str], write: &[&str]) -> Grant {
    let paths = |names: &[&str]| names.iter().map(|name| rig.path(name)).collect();
    Grant { read: paths(read), write: paths(write), ..Grant::default() }
}

/// `ACTION NAME...`, with each name made a path in the rig.
pub async fn attempt(rig: &Rig, tool: &mut Tool, line: &str) -> Result<(), i32> {
    let mut words = line.split(' ');
    let action = words.next().unwrap().to_owned();
    tool.attempt(&words.fold(action, |line, name| format!("{line} {}", rig.path(name).display()))).await.map(drop)
}

async fn start(rig: &Rig, grant: &Grant) -> Result<Tool, Error> {
    rig.start_with(site(rig, Isolation::PerCall), None, grant).await
}

#[tokio::test]
async fn a_process_gets_its_grant_and_no_more_of_the_ceiling() {
    for executor in [ROOT, NOBODY] {
        let rig = Rig::new(executor);
        let grant = Grant { exec: vec![rig.path("bin/true")], ..grant(&rig, &["docs/a"], &["work/one"]) };
        let mut granted = start(&rig, &grant).await.unwrap();
        let mut bare = start(&rig, &Grant::default()).await.unwrap();
        let mut free = rig.tool(Sandbox::None).await;
        for line in ["read docs/a", "write work/one/a", "write work/one/new", "list work/one", "run bin/true"] {
            assert_eq!(attempt(&rig, &mut granted, line).await, Ok(()), "{line}");
            assert_eq!(attempt(&rig, &mut bare, line).await, Err(EACCES), "{line}");
        }
        for line in ["read docs/b", "list docs", "write docs/a", "read work/two/a", "run bin/false"] {
            assert_eq!(attempt(&rig, &mut granted, line).await, Err(EACCES), "{line}");
            assert_eq!(attempt(&rig, &mut free, line).await, Ok(()), "{line}");
        }
    }
}

#[tokio::test]
async fn a_grant_is_judged_by_where_it_leads() {
    let rig = Rig::new(ROOT);
    let mut tool = start(&rig, &grant(&rig, &["cache/a", "work/two/a"], &[])).await.unwrap();
    assert_eq!(attempt(&rig, &mut tool, "read work/two/a").await, Ok(()));
    for (link, target) in [("work/in", "two"), ("work/out", "../outside"), ("work/dangling", "../outside/new")] {
        symlink(target, rig.path(link)).unwrap();
    }
    let mut tool = start(&rig, &grant(&rig, &[], &["work/in/a"])).await.unwrap();
    assert_eq!(attempt(&rig, &mut tool, "write work/in/a").await, Ok(()));

    for (name, reason) in [
        ("outside/a", "beyond the server's `write_ceiling`"),
        ("docs/a", "beyond"),
        ("workshop", "beyond"),
        ("work/../outside", "`write_ceiling`"),
        ("work/out/a", "by a link"),
        ("work/dangling", "by a link"),
        (&"a/".repeat(1100), "too long"),
    ] {
        let refusal = start(&rig, &grant(&rig, &[], &[name])).await.err().unwrap().to_string();
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[tokio::test]
async fn a_missing_path_opens_nothing_to_read_and_its_nearest_folder_to_write() {
    let rig = Rig::new(ROOT);
    let mut tool = start(&rig, &grant(&rig, &["docs/absent"], &["work/one/new/deep"])).await.unwrap();
    for (line, outcome) in [
        ("read docs/absent", Err(ENOENT)),
        ("read docs/a", Err(EACCES)),
        ("mkdir work/one/new/deep", Ok(())),
        ("write work/one/new/deep/file", Ok(())),
        ("write work/two/a", Err(EACCES)),
    ] {
        assert_eq!(attempt(&rig, &mut tool, line).await, outcome, "{line}");
    }
}

#[tokio::test]
async fn no_link_joins_a_grant_to_a_folder_that_later_calls_reach() {
    let rig = Rig::new(ROOT);
    let mut tool = start(&rig, &grant(&rig, &[], &["work/one"])).await.unwrap();
    let mut free = rig.tool(Sandbox::None).await;
    for line in ["link work/one/a cache/kept", "link cache/a work/one/planted"] {
        assert_eq!(attempt(&rig, &mut tool, line).await, Err(EXDEV), "{line}");
        assert_eq!(attempt(&rig, &mut free, line).await, Ok(()), "{line}");
    }
    for line in ["move work/one/a work/one/sub/b", "mkdir cache/sub", "move cache/a cache/sub/a"] {
        assert_eq!(attempt(&rig, &mut tool, line).await, Ok(()), "{line}");
    }
    assert_eq!(attempt(&rig, &mut tool, "run cache/sub/a").await, Err(EACCES));
}

#[tokio::test]
async fn leave_to_run_programs_on_either_side_lets_no_link_through() {
    for (exec, line) in [("work", "link work/one/a cache/kept"), ("cache", "link cache/a work/one/planted")] {
        let rig = Rig::new(ROOT);
        let Sandbox::Confined(allowlist) = site(&rig, Isolation::PerCall) else { unreachable!() };
        assert!(Command::new("install").arg("/usr/bin/true").arg(rig.path(exec)).status().unwrap().success());
        let sandbox = Sandbox::Confined(Allowlist { exec: vec![rig.path(exec)], ..allowlist });
        let mut tool = rig.start_with(sandbox, None, &grant(&rig, &[], &["work/one"])).await.unwrap();
        assert_eq!(attempt(&rig, &mut tool, &format!("run {exec}/true")).await, Ok(()));
        assert_eq!(attempt(&rig, &mut tool, line).await, Err(EXDEV), "{line}");
        assert_eq!(attempt(&rig, &mut rig.tool(Sandbox::None).await, line).await, Ok(()), "{line}");
    }
}
