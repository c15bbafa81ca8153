//! Follows a log file across rotations, by whole lines.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// A longer one comes in pieces. The API server takes requests of up to 3 MiB, and may log one with its response.
const LONGEST_LINE: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position {
    inode: u64,
    offset: u64,
}

pub struct Tail {
    path: PathBuf,
    file: BufReader<File>,
    /// Just after the last line that was given.
    pub position: Position,
}

impl Tail {
    /// Goes on from `position`, also if that file has since been renamed in its folder. With none, it starts at the end.
    pub fn open(path: &Path, position: Option<Position>, from_start: bool) -> io::Result<Self> {
        let current = fs::metadata(path)?;
        let first = Position { inode: current.ino(), offset: if from_start { 0 } else { current.len() } };
        let Position { inode, offset } = position.unwrap_or(first);
        if inode == current.ino() {
            return Self::at(path, path, offset);
        }
        let mut siblings = fs::read_dir(path.parent().unwrap_or(path))?.flatten();
        match siblings.find(|entry| entry.metadata().is_ok_and(|file| file.ino() == inode)) {
            Some(rotated) => Self::at(path, &rotated.path(), offset),
            None => {
                tracing::warn!("the file that was being read is gone, so its last events may be lost");
                Self::at(path, path, 0)
            }
        }
    }

    /// None if there is no whole line yet.
    pub fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        if let Some(line) = self.whole_line()? {
            return Ok(Some(line));
        }
        let is_replaced = |file: fs::Metadata| file.ino() != self.position.inode || file.len() < self.position.offset;
        if !fs::metadata(&self.path).is_ok_and(is_replaced) {
            return Ok(None);
        }
        // The old file may have grown just before it was replaced.
        if let Some(line) = self.whole_line()? {
            return Ok(Some(line));
        }
        *self = Self::at(&self.path, &self.path, 0)?;
        self.whole_line()
    }

    fn at(path: &Path, file: &Path, offset: u64) -> io::Result<Self> {
        let mut file = File::open(file)?;
        file.seek(SeekFrom::Start(offset))?;
        let position = Position { inode: file.metadata()?.ino(), offset };
        Ok(Self { path: path.to_owned(), file: BufReader::new(file), position })
    }

    fn whole_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        let length = (&mut self.file).take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64;
        if line.ends_with(b"\n") || length == LONGEST_LINE {
            self.position.offset += length;
            return Ok(Some(line));
        }
        self.file.seek(SeekFrom::Start(self.position.offset)).map(|_| None)
    }
}
