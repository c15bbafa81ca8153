//! A folder that an executor holds while it lives. If it is killed, the next executor clears the folder away.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

const PREFIX: &str = "warden-executor-";
/// Made once the lock is held, so that a folder that has it and is not locked must be abandoned.
const INNER: &str = "tools";

pub struct Claim {
    path: PathBuf,
    remove: fn(&Path),
    names: AtomicU64,
    _lock: File,
}

impl Claim {
    pub fn new(parent: &Path, remove: fn(&Path)) -> io::Result<Self> {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            if is_abandoned(&entry) {
                remove(&entry.path());
            }
        }
        let path = tempfile::Builder::new().prefix(PREFIX).tempdir_in(fs::canonicalize(parent)?)?.keep();
        let lock = File::open(&path)?;
        lock.set_permissions(passable())?;
        lock.try_lock()?;
        let claim = Self { path, remove, names: AtomicU64::new(0), _lock: lock };
        create_passable(&claim.inner())?;
        Ok(claim)
    }

    pub fn outer(&self) -> &Path {
        &self.path
    }

    pub fn inner(&self) -> PathBuf {
        self.path.join(INNER)
    }

    /// Makes a folder in `parent`, under a name that this claim has not used.
    pub fn create_in(&self, parent: &Path) -> io::Result<PathBuf> {
        let path = parent.join(self.names.fetch_add(1, Ordering::Relaxed).to_string());
        create_passable(&path)?;
        Ok(path)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        (self.remove)(&self.path);
    }
}

fn is_abandoned(entry: &fs::DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
        && entry.metadata().is_ok_and(|folder| folder.is_dir() && folder.uid() == rustix::process::geteuid().as_raw())
        && entry.path().join(INNER).exists()
        && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
}

fn create_passable(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, passable())
}

/// A tool that runs as another user can pass through, but not list or lock.
pub fn passable() -> Permissions {
    Permissions::from_mode(0o711)
}
