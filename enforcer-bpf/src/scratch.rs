//! A tool's private folders, removed when it ends.

use std::{
    env,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, chown},
    path::{Path, PathBuf},
};

use crate::{User, claim::Claim};

pub struct Scratch(PathBuf);

/// The folder that holds every [`Scratch`] of one executor.
pub fn claim() -> io::Result<Claim> {
    Claim::new(&env::temp_dir(), remove)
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

fn remove(folder: &Path) {
    let _ = fs::remove_dir_all(folder);
}
