//! Finds the executor's place among the cgroups. Staying beneath it keeps tools under its service's or container's limits.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    process,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::privileges;

/// Followed by the executor's process id and a number.
const PREFIX: &str = "warden-tool-";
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
    let names = |list: &str, name: &str| list.split(',').any(|listed| listed == name);
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        names(controllers, controller.unwrap_or("")).then_some(path)
    });
    let mounts = fs::read("/proc/self/mountinfo")?;
    let found = String::from_utf8_lossy(&mounts).lines().find_map(|mount| {
        let (place, source) = mount.split_once(if controller.is_some() { " - cgroup " } else { " - cgroup2 " })?;
        let options = source.rsplit(' ').next()?;
        let mut fields = place.split(' ').skip(3);
        let (root, mount_point) = (fields.next()?, fields.next()?);
        let beneath = Path::new(own?).strip_prefix(root).ok()?;
        controller.is_none_or(|name| names(options, name)).then(|| Path::new(mount_point).join(beneath))
    });
    Ok(found.ok_or(ErrorKind::NotFound)?)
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
