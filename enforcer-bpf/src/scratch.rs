//! A tool's private folders, removed when it ends.

use std::{
    env,
    fs::{self, DirBuilder, Permissions},
    io::{self, ErrorKind},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
    sync::OnceLock,
};

use rustix::{
    fs::{Access, CWD, Mode, OFlags, ResolveFlags},
    process::geteuid,
};

use crate::{
    Error, User,
    claim::{self, Claim},
    error::During,
    files::HANDLE,
    privileges,
};

pub struct Scratch(PathBuf);

/// The folder that holds every [`Scratch`] of this user's executors. No grant may cover it, so the temporary folder,
/// which many servers need, is the last choice.
pub fn root() -> Result<&'static Path, Error> {
    static ROOT: OnceLock<PathBuf> = OnceLock::new();
    if let Some(root) = ROOT.get() {
        return Ok(root);
    }
    let made = match path_in("WARDEN_SCRATCH") {
        Some(chosen) => make_root(&chosen),
        None => cache().and_then(|cache| make_root(&cache).ok()).map_or_else(|| make_root(&env::temp_dir()), Ok),
    };
    made.map(|root| ROOT.get_or_init(|| root).as_path())
}

/// The folder that holds every [`Scratch`] of one executor.
pub fn claim() -> Result<Claim, Error> {
    Claim::new(root()?, remove).during("create a private folder")
}

impl Scratch {
    pub fn new(claim: &Claim) -> io::Result<Self> {
        claim.create_in(&claim.inner()).map(Self)
    }

    pub fn folder(&self, name: &str, owner: Option<User>) -> io::Result<PathBuf> {
        let path = self.0.join(name);
        DirBuilder::new().mode(0o700).create(&path)?;
        chown(&path, owner.map(|user| user.uid), owner.map(|user| user.gid))?;
        Ok(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

pub fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Root's tools may run as a user who cannot enter root's home.
fn cache() -> Option<PathBuf> {
    match privileges::is_root() {
        true => Some("/var/cache".into()),
        false => path_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache"))),
    }
}

fn make_root(parent: &Path) -> Result<PathBuf, Error> {
    let user = geteuid().as_raw();
    let name = format!("warden-scratch-{user}");
    let make = || {
        fs::create_dir_all(parent)?;
        let root = fs::canonicalize(parent)?.join(&name);
        match DirBuilder::new().mode(0o700).create(&root) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        if !fs::symlink_metadata(&root).is_ok_and(|folder| folder.is_dir() && folder.uid() == user) {
            return Err(io::Error::other("it is not a folder of this user's"));
        }
        fs::set_permissions(&root, claim::passable())?;
        rustix::fs::access(&root, Access::WRITE_OK)?;
        Ok(root)
    };
    make().map_err(|cause| Error::NoScratch(format!("{:?}: {cause}", parent.join(&name))))
}

fn remove(folder: &Path) {
    let removed = fs::remove_dir_all(folder).or_else(|_| {
        unlock(folder);
        fs::remove_dir_all(folder)
    });
    if let Some(error) = removed.err().filter(|error| error.kind() != ErrorKind::NotFound) {
        tracing::warn!("cannot remove a server's private folder, {folder:?}: {error}");
    }
}

/// Makes every folder in a tree writable again, and follows no link.
fn unlock(top: &Path) {
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        let flags = HANDLE | OFlags::DIRECTORY;
        let Ok(folder) = rustix::fs::openat2(CWD, &path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) else {
            continue;
        };
        let held = format!("/proc/self/fd/{}", folder.as_raw_fd());
        let _ = fs::set_permissions(&held, Permissions::from_mode(0o700));
        pending.extend(fs::read_dir(&held).into_iter().flatten().flatten().map(|entry| path.join(entry.file_name())));
    }
}
