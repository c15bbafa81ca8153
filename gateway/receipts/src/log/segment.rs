use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use crate::{Error, error::cannot, folder};

/// One file of the log, open for appending.
pub struct Segment {
    path: PathBuf,
    file: File,
}

impl Segment {
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let file = folder::private().append(true).open(&path).map_err(cannot("open", &path))?;
        Ok(Self { path, file })
    }

    pub fn length(&self) -> Result<u64, Error> {
        self.file.metadata().map(|metadata| metadata.len()).map_err(cannot("read", &self.path))
    }

    pub fn append(&self, line: &str) -> Result<(), Error> {
        (&self.file).write_all(line.as_bytes()).map_err(cannot("write to", &self.path))
    }

    pub fn truncate(&self, length: u64) -> Result<(), Error> {
        self.file.set_len(length).map_err(cannot("truncate", &self.path))
    }

    pub fn sync(&self) -> Result<(), Error> {
        let sync = || {
            self.file.sync_data()?;
            // Writes to a deleted file succeed, and keep nothing.
            if self.file.metadata()?.nlink() == 0 { Err(io::Error::other("it was deleted")) } else { Ok(()) }
        };
        sync().map_err(cannot("sync", &self.path))
    }
}
