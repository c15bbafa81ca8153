//! The files of a log.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::{Error, ReceiptId, error::cannot};

const LOCK: &str = "lock";

/// The right to write in a folder. The kernel releases it if the process dies.
pub struct Lock(File);

impl Lock {
    /// Makes the folder if need be.
    pub fn take(folder: &Path) -> Result<Self, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(cannot("create", folder))?;
        let path = folder.join(LOCK);
        let file = private().append(true).open(&path).map_err(cannot("open", &path))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(Error::InUse(folder.to_owned())),
            Err(TryLockError::Error(cause)) => Err(cannot("lock", &path)(cause)),
        }
    }

    pub fn is_taken(folder: &Path) -> bool {
        let probe = File::open(folder.join(LOCK)).map(Self);
        probe.is_ok_and(|probe| matches!(probe.0.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child process shares the lock between its fork and its exec.
        let _ = self.0.unlock();
    }
}

/// In the order of the chain.
pub fn segments(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    paths.sort();
    Ok(paths)
}

/// How many receipts came before the oldest segment, going by its name. Only `verify` can tell if they were pruned.
pub fn missing_at_start(folder: &Path) -> u64 {
    segments(folder).unwrap_or_default().iter().find_map(|path| number(path)).map_or(0, |first| first.saturating_sub(1))
}

/// Of the first receipt in a segment.
pub fn number(segment: &Path) -> Option<u64> {
    segment.file_stem()?.to_str()?.parse().ok()
}

pub fn segment_path(folder: &Path, first: ReceiptId) -> PathBuf {
    folder.join(format!("{:020}.jsonl", first.sequence))
}

/// Options that create a missing file, for its owner alone.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}

/// Puts the names of new files on disk.
pub fn sync(folder: &Path) -> Result<(), Error> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(cannot("sync", folder))
}
