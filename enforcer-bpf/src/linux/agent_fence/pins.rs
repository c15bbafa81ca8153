//! Keeps the fence's links in the BPF filesystem, where they outlive the executor and the next one finds them.
//!
//! Programs that are attached without a link would last too. But either a cgroup beneath could override them and anyone
//! could detach them, or replacing them would take `CAP_SYS_ADMIN`.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    os::{
        fd::OwnedFd,
        unix::fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::path::Arg;

use crate::{
    Error,
    error::During,
    linux::{bpf, files::path_in},
};

const FOLDER: &str = "/sys/fs/bpf/warden";
const BPF_FS_MAGIC: u32 = 0xcafe_4a11;

/// One fence's folder, which is locked while an executor tends the fence.
pub struct Pins {
    folder: PathBuf,
    _lock: File,
}

impl Pins {
    pub fn claim(name: &str) -> Result<Self, Error> {
        // A runtime's AppArmor profile lets a container write nothing in /sys/fs/bpf, so a pod mounts it elsewhere.
        let top = path_in("WARDEN_PINS").unwrap_or_else(|| FOLDER.into());
        let all = open_folder(&top).ok().filter(is_fit).ok_or_else(|| {
            Error::NoFence(format!(
                "{top:?} is not a folder of root's in a BPF filesystem: run `mount -t bpf -o mode=700 bpf /sys/fs/bpf`, \
                 or in a pod mount the node's {FOLDER} and name it in WARDEN_PINS"
            ))
        })?;
        // So that no executor sweeps a folder that another has made and not yet locked.
        all.lock().during("lock the fences' folder")?;
        for entry in fs::read_dir(&top).into_iter().flatten().flatten() {
            let _ = sweep(&entry.path());
        }
        let folder = top.join(name);
        let lock = open_folder(&folder).during("create the fence's folder")?;
        lock.try_lock()
            .map_err(|_| Error::NoFence("another executor is tending it: stop that one first".to_owned()))?;
        Ok(Self { folder, _lock: lock })
    }

    /// Until the earlier links go, traffic must pass both.
    pub fn replace(&self, links: &[OwnedFd]) -> io::Result<()> {
        let earlier = pins_in(&self.folder)?;
        for link in links {
            bpf::pin(link, &self.folder.join(bpf::describe(link)?.id.to_string()).as_cow_c_str()?)?;
        }
        earlier.iter().try_for_each(|pin| {
            // Unpinning alone would detach it some time later.
            bpf::detach(&open_link(pin)?)?;
            fs::remove_file(pin)
        })
    }

    /// Returns whether there were any.
    pub fn remove(self) -> io::Result<bool> {
        let had_any = !pins_in(&self.folder)?.is_empty();
        self.replace(&[])?;
        fs::remove_dir(&self.folder).map(|()| had_any)
    }
}

fn open_folder(path: &Path) -> io::Result<File> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => File::open(path),
    }
}

fn is_fit(folder: &File) -> bool {
    rustix::fs::fstatfs(folder).is_ok_and(|filesystem| filesystem.f_type as u32 == BPF_FS_MAGIC)
        && folder.metadata().is_ok_and(|folder| folder.uid() == 0 && folder.mode() & 0o022 == 0)
}

/// Removes the folder of a fence whose cgroup has gone, as a deleted pod's has.
fn sweep(folder: &Path) -> io::Result<()> {
    let lock = File::open(folder)?;
    lock.try_lock()?;
    for pin in pins_in(folder)? {
        if bpf::describe(&open_link(&pin)?)?.cgroup == 0 {
            fs::remove_file(pin)?;
        }
    }
    fs::remove_dir(folder)
}

fn pins_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

fn open_link(pin: &Path) -> io::Result<OwnedFd> {
    bpf::open_pinned(&pin.as_cow_c_str()?)
}
