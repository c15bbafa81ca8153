use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::OnceLock,
};

use jiff::{SignedDuration, Timestamp};

use crate::{Error, error::cannot, folder, time_in};

/// Only whole segments are pruned, so a quiet gateway must start new ones too.
const LONGEST_SPAN: SignedDuration = SignedDuration::from_hours(24);

/// One file of the log, open for appending.
pub struct Segment {
    pub path: PathBuf,
    file: File,
    first_time: OnceLock<Option<Timestamp>>,
}

impl Segment {
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let file = folder::private().append(true).open(&path).map_err(cannot("open", &path))?;
        Ok(Self { path, file, first_time: OnceLock::new() })
    }

    /// Whether its first receipt, which must have been written, is a day old.
    pub fn is_old(&self) -> bool {
        let read = || {
            let mut start = [0; 64];
            File::open(&self.path).and_then(|mut file| file.read_exact(&mut start)).ok()?;
            time_in(&start)
        };
        self.first_time.get_or_init(read).is_some_and(|time| Timestamp::now().duration_since(time) >= LONGEST_SPAN)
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
