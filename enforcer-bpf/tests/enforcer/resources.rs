//! Limits on memory and processes: by a controller under a root executor, and by counting under any other.

use std::{fs, path::PathBuf};

use warden_enforcer::{Launch, spawn};
use warden_model::{Allowlist, Attempt, Resources, Sandbox};

use crate::rig::{FIXTURE, NOBODY, ROOT, Rig, eventually, is_running, launch};

const MEGABYTE: u64 = 1 << 20;

fn limited() -> Sandbox {
    let limits = Resources { memory: 48 * MEGABYTE, processes: 16, ..Resources::default() };
    Sandbox::Confined(Allowlist { limits, ..Allowlist::default() })
}

#[tokio::test]
async fn a_tree_that_reaches_a_limit_is_killed_and_the_limit_is_named() {
    for executor in [ROOT, NOBODY] {
        let rig = Rig::new(executor);
        // Each of two processes stays within the limit, and together they pass it.
        for (limit, line) in [("memory", format!("allocate {}", 30 * MEGABYTE)), ("processes", "threads 10".into())] {
            let (mut held, mut free) = (rig.tool(limited()).await, rig.tool(Sandbox::None).await);
            for tool in [&mut held, &mut free] {
                tool.attempt(&line).await.unwrap();
            }
            let tree = [held.pid("pid").await, held.pid("daemonise").await];
            free.pid("daemonise").await;
            free.attempt(&line).await.unwrap();
            assert_eq!(held.lease.as_ref().unwrap().last_violations().await, []);

            held.answer(&line).await;
            held.ended().await;
            let violations = held.lease().last_violations().await;
            let seen: Vec<_> = violations.iter().map(|seen| (seen.attempt, &*seen.target, seen.killed)).collect();
            assert_eq!(seen, [(Attempt::Limit, limit, true)]);
            eventually(|| !tree.into_iter().any(is_running));
        }
    }
}

/// This process's cgroup, unlike a rig's, may have v2 controllers to pass on.
#[test]
fn the_limit_that_ended_a_tool_is_known_once_it_has_ended() {
    let hungry = launch(FIXTURE, &["once", &format!("allocate {}", 60 * MEGABYTE)], Allowlist::default());
    assert!(spawn(&hungry).unwrap().wait().unwrap().success());
    let mut child = spawn(&Launch { sandbox: limited(), ..hungry }).unwrap();
    assert!(!child.wait().unwrap().success());
    assert_eq!(child.violations().pop().unwrap().target, "memory");
}

#[tokio::test]
async fn no_cgroup_outlives_its_tree_even_if_the_executor_is_killed() {
    for kills_executor in [false, true] {
        let mut rig = Rig::new(ROOT);
        let mut tool = rig.tool(limited()).await;
        let memberships = fs::read_to_string(format!("/proc/{}/cgroup", tool.pid("pid").await)).unwrap();
        let legacy = memberships.lines().filter(|line| line.contains("warden-tool-"));
        let cgroups: Vec<PathBuf> = legacy
            .map(|line| format!("/sys/fs/cgroup/{}", line.split_once(':').unwrap().1.replace(':', "")).into())
            .collect();
        let has_legacy = |controller: &&str| memberships.contains(controller);
        assert_eq!(cgroups.len(), [":memory:", ":pids:"].into_iter().filter(has_legacy).count());
        assert!(cgroups.iter().all(|cgroup| cgroup.exists()));
        if kills_executor {
            rig.process.kill().unwrap();
        } else {
            drop(tool);
        }
        eventually(|| !cgroups.iter().any(|cgroup| cgroup.exists()));
    }
}
