//! Modes and times change only where the tool may write.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink},
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use libc::{EACCES, EPERM};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use warden_model::{Allowlist, Attempt, Ceiling, Grant, Isolation, Sandbox};

use crate::{
    escapes::reported,
    rig::{NOBODY, ROOT, Rig, open_up},
};

const ACTIONS: [&str; 5] = ["chmod", "fchmod", "chmod-by-proc", "touch", "touch-link"];

fn workspace(rig: &Rig) -> Sandbox {
    Sandbox::Confined(Allowlist { read: vec![rig.path("docs")], write: vec![rig.path("work")], ..Allowlist::default() })
}

fn is_changed(file: &Path) -> bool {
    let file = fs::symlink_metadata(file).unwrap();
    file.mode() & 0o777 == 0o640 || file.mtime() == 0
}

#[tokio::test]
async fn modes_and_times_change_inside_the_write_grant_only() {
    for (executor, user) in [(ROOT, ROOT), (ROOT, NOBODY), (NOBODY, NOBODY)] {
        let rig = Rig::new(executor);
        let files = ACTIONS.map(|action| ["work", "docs"].map(|folder| rig.file(&format!("{folder}/{action}"))));
        files.iter().flatten().for_each(|file| chown(file, Some(user), None).unwrap());
        let mut held = rig.start(workspace(&rig), Some(user)).await.unwrap();
        let mut free = rig.start(Sandbox::None, Some(user)).await.unwrap();
        for (action, [inside, outside]) in ACTIONS.iter().zip(&files) {
            held.expect(&format!("{action} {}", inside.display()), Ok(())).await;
            let line = format!("{action} {}", outside.display());
            held.expect(&line, Err(EPERM)).await;
            assert!(is_changed(inside) && !is_changed(outside), "{action}");
            assert_eq!(reported(&held).await, [(Attempt::Write, outside.display().to_string(), false)]);
            free.expect(&line, Ok(())).await;
            assert!(is_changed(outside), "{action}");
        }
    }
}

#[tokio::test]
async fn a_calls_grant_counts_and_the_ceiling_does_not() {
    let rig = Rig::new(ROOT);
    let [granted, other] = ["work/granted/file", "work/other/file"].map(|name| rig.file(name));
    let ceiling = Ceiling { write: vec![rig.path("work")], ..Ceiling::default() };
    let sandbox = Sandbox::Confined(Allowlist { ceiling, isolation: Isolation::PerCall, ..Allowlist::default() });
    let grant = Grant { write: vec![rig.path("work/granted")], ..Grant::default() };
    let mut tool = rig.start_with(sandbox, None, &grant).await.unwrap();
    tool.expect(&format!("chmod {}", granted.display()), Ok(())).await;
    tool.expect(&format!("chmod {}", other.display()), Err(EPERM)).await;
}

#[tokio::test]
async fn a_path_is_judged_by_where_it_leads() {
    let rig = Rig::new(ROOT);
    let [inside, outside, namesake] = ["work/file", "docs/file", "workshop/file"].map(|name| rig.file(name));
    symlink(&outside, rig.path("work/link")).unwrap();
    let mut tool = rig.tool(workspace(&rig)).await;
    tool.attempt(&format!("cd {}", rig.path("work").display())).await.unwrap();
    for path in ["link", "../docs/file", "../workshop/file", ".."] {
        tool.expect(&format!("chmod {path}"), Err(EPERM)).await;
    }
    tool.expect("touch-link link", Ok(())).await;
    tool.expect("chmod ../docs/../work/file", Ok(())).await;
    assert!(is_changed(&inside) && is_changed(&rig.path("work/link")));
    assert!(!is_changed(&outside) && !is_changed(&namesake));
}

#[tokio::test]
async fn the_supervisor_lends_the_tool_no_rights() {
    for (user, stranger) in [(ROOT, NOBODY), (NOBODY, ROOT)] {
        let rig = Rig::new(ROOT);
        let [foreign, hidden, _] = ["work/foreign", "work/shut/own", "docs/file"].map(|name| rig.file(name));
        for (path, owner) in [(&foreign, stranger), (&hidden, user), (&rig.path("work/shut"), stranger)] {
            lchown(path, Some(owner), Some(owner)).unwrap();
        }
        fs::set_permissions(rig.path("work/shut"), Permissions::from_mode(0o770)).unwrap();
        let mut tool = rig.start(workspace(&rig), Some(user)).await.unwrap();
        tool.expect(&format!("chmod {}", foreign.display()), Err(EPERM)).await;
        tool.expect(&format!("chmod {}", hidden.display()), Err(EACCES)).await;
        open_up(&rig.path("work/shut"));
        tool.expect(&format!("chmod {}", hidden.display()), Ok(())).await;
    }
}

#[tokio::test]
async fn swapping_a_file_for_a_link_wins_no_race() {
    let rig = Rig::new(ROOT);
    let ([name, outside], other) = (["work/name", "docs/file"].map(|name| rig.file(name)), rig.path("work/other"));
    symlink(&outside, &other).unwrap();
    let mut tool = rig.tool(workspace(&rig)).await;
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let line = format!("chmod {}", name.display());
    let swapper = thread::spawn(move || {
        while !IS_DONE.load(Relaxed) {
            renameat_with(CWD, &name, CWD, &other, RenameFlags::EXCHANGE).unwrap();
        }
    });
    let (mut allowed, mut refused) = (0, 0);
    while allowed.min(refused) < 100 {
        *(if tool.attempt(&line).await.is_ok() { &mut allowed } else { &mut refused }) += 1;
    }
    IS_DONE.store(true, Relaxed);
    swapper.join().unwrap();
    assert!(!is_changed(&outside));
}
