//! A tool's private folders, removed when it ends.

use std::{
    env,
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt, chown},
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

    pub fn readable_file(&self, name: &str, content: &str) -> io::Result<PathBuf> {
        let path = self.0.join(name);
        fs::write(&path, content)?;
        fs::set_permissions(&path, Permissions::from_mode(0o444))?;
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
