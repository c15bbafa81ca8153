//! Removes a tree whose depth, owners and modes a tool chose. `remove_dir_all` would take a stack frame and a
//! descriptor for each level.

use std::{
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, chmod, chown, fstat, openat, unlinkat},
    io::Errno,
    process::geteuid,
};

use crate::linux::files::{HANDLE, name_of};

/// A folder whose files have gone.
struct Level {
    identity: (u64, u64),
    /// The last is the one that is being emptied.
    subfolders: Vec<OsString>,
}

pub fn remove(folder: &Path) {
    if let Some(error) = remove_tree(folder).err().filter(|error| error.kind() != ErrorKind::NotFound) {
        tracing::warn!("cannot remove a server's private folder, {folder:?}: {error}");
    }
}

fn remove_tree(top: &Path) -> io::Result<()> {
    let mut current = open(CWD, top)?;
    let mut levels = vec![Level::of(&current)?];
    loop {
        while let Some(name) = levels.last().and_then(|level| level.subfolders.last()) {
            current = open(&current, name.as_ref())?;
            levels.push(Level::of(&current)?);
        }
        levels.pop();
        let Some(parent) = levels.last_mut() else { return fs::remove_dir(top) };
        current = open(&current, "..".as_ref())?;
        // A process that is still alive could have moved the folder, to lead the removal out of the tree.
        if identity(&current)? != parent.identity {
            return Err(io::Error::other("something is moving its folders"));
        }
        parent.subfolders.pop().map_or(Ok(()), |emptied| unlinkat(&current, emptied, AtFlags::REMOVEDIR))?;
    }
}

impl Level {
    fn of(folder: &OwnedFd) -> io::Result<Self> {
        let (name, mut subfolders) = (name_of(folder), Vec::new());
        // Without `CAP_FOWNER`, only its owner gets past a sticky bit. Where these fail, what follows may not need them.
        let _ = chown(&name, Some(geteuid()), None);
        let _ = chmod(&name, Mode::RWXU);
        for entry in fs::read_dir(&name)? {
            let entry = entry?.file_name();
            match unlinkat(folder, &entry, AtFlags::empty()) {
                Err(Errno::ISDIR) => subfolders.push(entry),
                removed => removed?,
            }
        }
        Ok(Self { identity: identity(folder)?, subfolders })
    }
}

fn open(parent: impl AsFd, name: &Path) -> io::Result<OwnedFd> {
    Ok(openat(parent, name, HANDLE | OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?)
}

fn identity(folder: &OwnedFd) -> io::Result<(u64, u64)> {
    Ok(fstat(folder).map(|folder| (folder.st_dev, folder.st_ino))?)
}
