//! Runs a tool loosely, and tells an observer what it touches. Warden's own files and the ways out stay shut.

use std::{fs, path::Path};

use warden_model::Access;

use crate::{
    Child, Error, Launch, Observer, Perimeter, Protected,
    linux::{child::Standby, files::Grant},
};

/// They describe other processes, or lead round the file system.
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
const SHARED_MEMORY: &str = "/dev/shm";
/// A file that is deleted between being listed and being granted costs one.
const TRIES: usize = 5;

/// The supervisor's share of an observation.
pub struct Onlooker {
    pub tell: Observer,
    pub loosened: Vec<Grant>,
}

/// The tool can read, change and run whatever its user can, but for `protected`. The observer hears of each touch
/// before the tool's call goes ahead.
pub fn observe(launch: &Launch, protected: &Protected, observer: &Observer) -> Result<Child, Error> {
    let perimeter = Perimeter::around(protected)?;
    let start = || {
        let mut loosened = Vec::new();
        for top in ["/", SHARED_MEMORY] {
            loosen(&perimeter, Path::new(top), &mut loosened);
        }
        let observer = Onlooker { tell: observer.clone(), loosened: loosened.clone() };
        Standby::new(launch, Some(observer))?.release(&Default::default(), &loosened)
    };
    for _ in 1..TRIES {
        match start() {
            Err(Error::MissingGrant { .. }) => {}
            outcome => return outcome,
        }
    }
    start()
}

/// These stay shut to an observed tool, and runtimes do without them.
pub fn is_the_kernels(path: &Path) -> bool {
    KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder)) && !path.starts_with(SHARED_MEMORY)
}

/// Landlock cannot carve a hole, so a folder that holds something protected is granted entry by entry.
fn loosen(perimeter: &Perimeter, path: &Path, grants: &mut Vec<Grant>) {
    let is_plain = path.symlink_metadata().is_ok_and(|file| !file.is_symlink());
    if !is_plain || is_the_kernels(path) {
        return;
    }
    let is_root = path.parent().is_none();
    for access in [Access::Execute, Access::Write] {
        if !is_root && !perimeter.forbids(path, access) {
            grants.push(Grant { path: path.to_owned(), access, implicit: true });
        }
    }
    if is_root || perimeter.passes_through(path) {
        fs::read_dir(path).into_iter().flatten().flatten().for_each(|entry| loosen(perimeter, &entry.path(), grants));
    }
}
