use std::{fs, path::Path};

use libc::{EACCES, EPERM};
use rustix::mount::{MountFlags, mount, mount_remount};
use warden_model::{Allowlist, Network, Sandbox};

use crate::{
    rig::{NOBODY, ROOT, Rig, confined, eventually},
    world::within,
};

#[tokio::test]
async fn only_listed_files_can_be_used() {
    for executor in [ROOT, NOBODY] {
        let rig = Rig::new(executor);
        let [unlisted, readable, writable] =
            ["unlisted/file", "readable/file", "writable/file"].map(|name| rig.file(name));
        let link = rig.path("writable/link");
        std::os::unix::fs::symlink(&unlisted, &link).unwrap();
        let allowlist = Allowlist {
            read: vec![rig.path("readable")],
            write: vec![rig.path("writable")],
            exec: vec!["/usr/bin/true".into()],
            network: Network::None,
            ..Allowlist::default()
        };
        let mut held = rig.tool(Sandbox::Confined(allowlist)).await;
        let mut free = rig.tool(Sandbox::None).await;

        let another_process = format!("/proc/{}/cmdline", free.pid("pid").await);
        for (action, path, outcome) in [
            ("read", readable.as_path(), Ok(())),
            ("read", &writable, Ok(())),
            ("write", &writable, Ok(())),
            ("write", &rig.path("writable/new"), Ok(())),
            ("write", Path::new("/dev/null"), Ok(())),
            ("run", Path::new("/usr/bin/true"), Ok(())),
            ("read", &unlisted, Err(EACCES)),
            ("read", &link, Err(EACCES)),
            ("read", Path::new(&another_process), Err(EACCES)),
            ("grasp", &unlisted, Err(EACCES)),
            ("write", &unlisted, Err(EACCES)),
            ("write", &readable, Err(EACCES)),
            ("write", &rig.path("readable/new"), Err(EACCES)),
            ("run", Path::new("/usr/bin/false"), Err(EACCES)),
        ] {
            let line = format!("{action} {}", path.display());
            held.expect(&line, outcome).await;
            free.expect(&line, Ok(())).await;
        }
        assert!(held.attempt("read /proc/self/status").await.is_ok());
    }
}

#[tokio::test]
async fn root_cannot_change_owners_or_make_setuid_files() {
    let rig = Rig::new(ROOT);
    let file = rig.file("work/file");
    let mut held =
        rig.tool(Sandbox::Confined(Allowlist { write: vec![rig.path("work")], ..Allowlist::default() })).await;
    let mut free = rig.tool(Sandbox::None).await;
    for (action, path) in [("chown", &file), ("setuid", &file), ("create-setuid", &rig.path("work/new"))] {
        let line = format!("{action} {}", path.display());
        held.expect(&line, Err(EPERM)).await;
        free.expect(&line, Ok(())).await;
    }
}

#[tokio::test]
async fn each_tool_has_private_folders_that_end_with_it() {
    let rig = Rig::new(ROOT);
    let mut tool = rig.start(confined(Network::None), Some(NOBODY)).await.unwrap();
    let mut neighbour = rig.start(confined(Network::None), Some(NOBODY)).await.unwrap();
    let mut folders = Vec::new();
    for variable in ["HOME", "TMPDIR"] {
        let folder = tool.attempt(&format!("env {variable}")).await.unwrap();
        tool.expect(&format!("write {folder}/note"), Ok(())).await;
        neighbour.expect(&format!("read {folder}/note"), Err(EACCES)).await;
        folders.push(folder);
    }
    drop(tool);
    eventually(|| folders.iter().all(|folder| !fs::exists(folder).unwrap()));
}

#[tokio::test]
async fn private_folders_go_whatever_their_depth_and_modes() {
    for executor in [ROOT, NOBODY] {
        let rig = Rig::with_role(executor, &["executor", "256", "256"]);
        let outside = rig.file("outside/file");
        let mut tool = rig.start(Sandbox::None, Some(NOBODY)).await.unwrap();
        let folder = tool.attempt("env TMPDIR").await.unwrap();
        tool.attempt(&format!("cd {folder}")).await.unwrap();
        tool.attempt(&format!("burrow 3000 {}", rig.path("outside").display())).await.unwrap();
        drop(tool);
        eventually(|| !fs::exists(&folder).unwrap());
        assert!(outside.exists());
    }
}

#[tokio::test]
async fn only_what_can_be_read_can_be_watched() {
    for (executor, user) in [(ROOT, Some(NOBODY)), (NOBODY, None)] {
        let rig = Rig::new(executor);
        let [open, closed] = ["open/file", "closed/file"].map(|name| rig.file(name));
        std::os::unix::fs::symlink("../closed", rig.path("open/link")).unwrap();
        let allowlist = Allowlist { write: vec![rig.path("open"), closed.clone()], ..Allowlist::default() };
        let mut held = rig.start(Sandbox::Confined(allowlist), user).await.unwrap();
        let mut free = rig.start(Sandbox::None, user).await.unwrap();
        let seen = Ok(r#"Some("file")"#.to_owned());
        for (watched, written, outcome) in
            [("open", &open, seen.clone()), ("closed", &closed, Err(EACCES)), ("open/link", &closed, Err(EACCES))]
        {
            let line = format!("watch {} {}", rig.path(watched).display(), written.display());
            assert_eq!(held.attempt(&line).await, outcome, "{line}");
            assert_eq!(free.attempt(&line).await, seen, "{line}");
        }
    }
}

#[test]
fn the_machines_figures_stay_readable_when_the_kernel_drops_its_caches() {
    within(async |world| {
        mount("proc", "/proc", "proc", MountFlags::empty(), None).unwrap();
        let mut tool = world.rig.tool(confined(Network::None)).await;
        tool.expect("read /proc/meminfo", Ok(())).await;
        // This drops what is cached of this mount alone.
        mount_remount("/proc", MountFlags::empty(), "").unwrap();
        tool.expect("read /proc/meminfo", Ok(())).await;
        tool.expect("read /proc/version", Err(EACCES)).await;
    });
}
