//! Runs a tool loosely, and tells an observer what it touches. Warden's own files and the ways out stay shut.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use warden_model::Access;

use crate::{
    Child, Error, Launch, Protected, child,
    error::During,
    files::{self, Grant, Route},
};

/// They describe other processes, or lead round the file system.
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
const SHARED_MEMORY: &str = "/dev/shm";
/// A file that is deleted between being listed and being granted costs one.
const TRIES: usize = 5;

/// Something that a tool asked for, and that its sandbox does not already give it. It may still have been refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Touch {
    /// Free of symbolic links. Creating, removing or renaming a file is writing its folder.
    File(PathBuf, Access),
    Peer(SocketAddr),
    /// A name in a DNS query.
    Name(String),
    /// The target of a violation that would have killed it.
    Escape(String),
}

pub type Observer = Arc<dyn Fn(Touch) + Send + Sync>;

pub struct Observation {
    pub observer: Observer,
    /// Open besides the launch's own sandbox.
    pub loosened: Vec<Grant>,
}

/// The tool can read, change and run whatever its user can, but for `protected`. The observer hears of each touch
/// before the tool's call goes ahead.
pub fn observe(launch: &Launch, protected: &Protected, observer: &Observer) -> Result<Child, Error> {
    let routes = |paths: &[PathBuf]| paths.iter().map(|path| Route::to(path)).collect::<Result<Vec<_>, _>>();
    let (secret, read_only) = (routes(&protected.secret), routes(&protected.read_only));
    let (secret, read_only) = (secret.during("follow a secret's path")?, read_only.during("follow a path")?);
    let start = || {
        let mut loosened = Vec::new();
        for top in ["/", SHARED_MEMORY] {
            loosen(Path::new(top), &secret, &read_only, &mut loosened);
        }
        child::start(launch, &Default::default(), Some(Observation { observer: observer.clone(), loosened }))
    };
    for _ in 1..TRIES {
        match start() {
            Err(Error::MissingGrant { .. }) => {}
            outcome => return outcome,
        }
    }
    start()
}

/// Landlock cannot carve a hole, so a folder that holds something protected is granted entry by entry.
fn loosen(path: &Path, secret: &[Route], read_only: &[Route], grants: &mut Vec<Grant>) {
    let is_within = |routes: &[Route]| routes.iter().any(|route| path.starts_with(&route.end));
    let leads_to = |routes: &[Route]| routes.iter().any(|route| route.passes_through(path));
    let is_plain = path.symlink_metadata().is_ok_and(|file| !file.is_symlink());
    if !is_plain || is_within(secret) || KERNEL_FOLDERS.map(Path::new).contains(&path) {
        return;
    }
    let mut grant = |access| grants.push(Grant { path: path.to_owned(), access, implicit: true });
    if path.parent().is_some() && !leads_to(secret) {
        grant(files::Access::Execute);
        if !leads_to(read_only) {
            return if is_within(read_only) {
            } else {
                grant(files::Access::Write)
            };
        }
    }
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        loosen(&entry.path(), secret, read_only, grants);
    }
}
