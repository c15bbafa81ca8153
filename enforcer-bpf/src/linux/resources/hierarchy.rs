//! Finds the executor's place among the cgroups. Staying beneath it keeps tools under its service's or container's limits.

use std::{
    cmp::Reverse,
    fs,
    io::{self, ErrorKind},
    path::{Component, Path, PathBuf},
    process,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::linux::privileges;

/// Followed by the executor's process id and a number.
const PREFIX: &str = "warden-tool-";
/// A child of the executor's cgroup that it may have stepped down into.
pub const LEAF: &str = "warden-processes";
const CONTROLLERS: [&str; 2] = ["memory", "pids"];

/// One tree's cgroup in a v1 hierarchy. Drop it when the tree has ended.
pub struct LegacyCgroup(PathBuf);

impl LegacyCgroup {
    pub fn new(controller: &str) -> Option<Self> {
        static NAMES: AtomicU64 = AtomicU64::new(0);
        static PARENTS: LazyLock<[(&str, Option<PathBuf>); 2]> = LazyLock::new(|| {
            let parent = |name| privileges::is_root().then(|| own_cgroup(Some(name)).ok()).flatten();
            CONTROLLERS.map(|name| (name, parent(name).inspect(|parent| remove_abandoned(parent))))
        });
        let parent = PARENTS.iter().find(|(name, _)| *name == controller)?.1.as_ref()?;
        let path = parent.join(format!("{PREFIX}{}-{}", process::id(), NAMES.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&path).ok().map(|()| Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for LegacyCgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// The executor's cgroup in a controller's v1 hierarchy, or with `None` in the v2 one.
pub fn own_cgroup(controller: Option<&str>) -> io::Result<PathBuf> {
    locate(controller).map(|(_, own)| own)
}

/// The highest cgroup that the executor can see, and its own.
pub fn locate(controller: Option<&str>) -> io::Result<(PathBuf, PathBuf)> {
    let names = |list: &str, name: &str| list.split(',').any(|listed| listed == name);
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        names(controllers, controller.unwrap_or("")).then_some(path)
    });
    let own = Path::new(own.ok_or(ErrorKind::NotFound)?);
    let mounts = fs::read("/proc/self/mountinfo")?;
    let mounts = String::from_utf8_lossy(&mounts);
    let views = mounts.lines().filter_map(|mount| {
        let (place, source) = mount.split_once(if controller.is_some() { " - cgroup " } else { " - cgroup2 " })?;
        let options = source.rsplit(' ').next()?;
        controller.is_none_or(|name| names(options, name)).then_some(())?;
        let mut fields = place.split(' ').skip(3);
        let (root, top, flags) = (Path::new(fields.next()?), Path::new(fields.next()?), fields.next()?);
        let beneath = own.strip_prefix(root).map(Path::to_owned).ok().or_else(|| search(top, root, own))?;
        Some(((names(flags, "rw"), beneath.components().count()), (top.to_owned(), top.join(beneath))))
    });
    // A container has a read-only view of its own cgroup, and may have been given its node's whole tree as well.
    let (_, (top, mut own)) = views.min_by_key(|(worth, _)| Reverse(*worth)).ok_or(ErrorKind::NotFound)?;
    if own.ends_with(LEAF) {
        own.pop();
    }
    Ok((top, own))
}

/// A cgroup namespace hides the names above it, and shows a mount from outside as rooted at `/../..`. So each cgroup
/// at that depth is asked whether it holds this process.
fn search(top: &Path, root: &Path, own: &Path) -> Option<PathBuf> {
    let mut candidates = vec![top.to_owned()];
    for step in root.components().skip(1) {
        (step == Component::ParentDir).then_some(())?;
        let entries = candidates.iter().flat_map(fs::read_dir).flatten().flatten();
        candidates = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| entry.path())
            .collect();
    }
    let (own, pid) = (own.strip_prefix("/").ok()?, process::id().to_string());
    let holds_this = |cgroup: &PathBuf| {
        fs::read_to_string(cgroup.join("cgroup.procs")).is_ok_and(|members| members.lines().any(|member| member == pid))
    };
    let found = candidates.iter().map(|candidate| candidate.join(own)).find(holds_this)?;
    found.strip_prefix(top).map(Path::to_owned).ok()
}

/// Passes on to a v2 cgroup's children whichever of the controllers it has.
pub fn delegate(cgroup: &Path) {
    for controller in CONTROLLERS {
        let _ = fs::write(cgroup.join("cgroup.subtree_control"), format!("+{controller}"));
    }
}

/// Removes what a killed executor and its killed keepers left. A cgroup that still holds a process stays.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if let Some((owner, _)) = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'))
            && (owner == process::id().to_string() || !Path::new("/proc").join(owner).exists())
        {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
