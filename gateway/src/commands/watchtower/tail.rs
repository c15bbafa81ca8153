//! Follows a log file across rotations, by whole lines.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

/// A longer one comes in pieces. The API server takes requests of up to 3 MiB, and may log one with its response.
const LONGEST_LINE: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position {
    inode: u64,
    offset: u64,
    /// When the file had last been written, as it was opened. Every earlier file is older.
    modified: SystemTime,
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
        let Some(position @ Position { inode, offset, .. }) = position else {
            return Self::at(path, path, if from_start { 0 } else { current.len() });
        };
        if inode == current.ino() {
            return Self::at(path, path, offset);
        }
        let mut siblings = fs::read_dir(path.parent().unwrap_or(path))?.flatten();
        match siblings.find(|entry| entry.metadata().is_ok_and(|file| file.ino() == inode)) {
            Some(rotated) => Self::at(path, &rotated.path(), offset),
            None => {
                tracing::warn!("the file that was being read is gone, so its last events may be lost");
                Self::after(path, position)
            }
        }
    }

    /// None if there is no whole line yet.
    pub fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            if let Some(line) = self.whole_line()? {
                return Ok(Some(line));
            }
            let Position { inode, offset, .. } = self.position;
            let is_replaced = |file: &fs::Metadata| file.ino() != inode || file.len() < offset;
            let Some(live) = fs::metadata(&self.path).ok().filter(is_replaced) else { return Ok(None) };
            // The old file may have grown just before it was replaced.
            if let Some(line) = self.whole_line()? {
                return Ok(Some(line));
            }
            // What was cut from a truncated file is in a copy, most of which has been read.
            let was_truncated = live.ino() == inode;
            *self = if was_truncated {
                Self::at(&self.path, &self.path, 0)
            } else {
                Self::after(&self.path, self.position)
            }?;
        }
    }

    /// The oldest file that was written after the one that is `finished`. The log may have rotated several times.
    fn after(path: &Path, finished: Position) -> io::Result<Self> {
        // Opened first, so that the listing has it if it rotates meanwhile.
        let live = Self::at(path, path, 0)?;
        let rotated = fs::read_dir(path.parent().unwrap_or(path))?.flatten().filter_map(|entry| {
            let (file, metadata) = (entry.path(), entry.metadata().ok()?);
            let modified = metadata.modified().ok().filter(|modified| *modified > finished.modified)?;
            (is_rotation(path, &file) && metadata.ino() != finished.inode).then_some((modified, file))
        });
        rotated.min().map_or(Ok(live), |(_, file)| Self::at(path, &file, 0))
    }

    fn at(path: &Path, file: &Path, offset: u64) -> io::Result<Self> {
        let mut file = File::open(file)?;
        file.seek(SeekFrom::Start(offset))?;
        let metadata = file.metadata()?;
        let position = Position { inode: metadata.ino(), offset, modified: metadata.modified()? };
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

/// For `audit.log`: `audit-TIME.log`, as the API server names them, and logrotate's `audit.log.1` and `audit.log-DATE`.
fn is_rotation(log: &Path, file: &Path) -> bool {
    let [name, stem, extension, other] = [log.file_name(), log.file_stem(), log.extension(), file.file_name()]
        .map(|part| part.unwrap_or_default().to_string_lossy());
    let added = other.strip_prefix(&*name).or_else(|| other.strip_prefix(&*stem)?.strip_suffix(&*extension));
    added.is_some_and(|added| {
        added.starts_with(['-', '.']) && added.chars().all(|letter| letter.is_ascii_digit() || "-.T".contains(letter))
    })
}
