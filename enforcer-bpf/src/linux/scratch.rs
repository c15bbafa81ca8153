//! A tool's private folders, removed when it ends.

mod removal;

use std::{
    env,
    fs::{self, DirBuilder},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, chown},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use rustix::{fs::Access, process::geteuid};

use self::removal::remove;
use crate::{
    Error, User,
    error::During,
    linux::{
        claim::{self, Claim},
        files::path_in,
        privileges,
    },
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
