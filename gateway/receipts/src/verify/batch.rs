//! Reads a log as runs of whole lines, in bounded memory.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Take},
    path::{Path, PathBuf},
};

use crate::{Fault, MAX_LINE, Problem, folder::Lock};

const BATCH_SIZE: usize = 128 << 10;

#[derive(Clone, Copy)]
pub struct Place<'a> {
    file: &'a Path,
    line: u64,
}

/// Consecutive lines of one file.
pub struct Batch<'a> {
    start: Place<'a>,
    bytes: Vec<u8>,
}

/// After a fault, goes on with the next file.
pub struct Batches<'a> {
    folder: &'a Path,
    unopened: &'a [PathBuf],
    current: Option<Cursor<'a>>,
}

struct Cursor<'a> {
    next: Place<'a>,
    /// The length when it was opened. Reading stops there, however fast a gateway appends.
    length: u64,
    reader: BufReader<Take<File>>,
    /// What follows the last batch, when that is not a whole line.
    fragment: usize,
}

impl Place<'_> {
    pub fn down(self, lines: u64) -> Self {
        Self { line: self.line + lines, ..self }
    }

    pub fn fault(self, problem: Problem) -> Fault {
        Fault { file: self.file.to_owned(), line: Some(self.line), problem }
    }
}

impl<'a> Batch<'a> {
    /// Each with its newline.
    pub fn lines(&self) -> impl Iterator<Item = (Place<'a>, &[u8])> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.bytes).zip(0..).map(move |(newline, index)| {
            (self.start.down(index), &self.bytes[std::mem::replace(&mut start, newline + 1)..=newline])
        })
    }
}

impl<'a> Batches<'a> {
    pub fn new(folder: &'a Path, segments: &'a [PathBuf]) -> Self {
        Self { folder, unopened: segments, current: None }
    }

    fn read(&mut self) -> Result<Option<Batch<'a>>, Fault> {
        loop {
            let mut cursor = match self.current.take() {
                Some(cursor) => cursor,
                None => match self.unopened.split_off_first() {
                    Some(path) => Cursor::open(path).map_err(|problem| Fault::in_file(path, problem))?,
                    None => return Ok(None),
                },
            };
            let batch = cursor.read().map_err(|problem| cursor.next.fault(problem))?;
            if !batch.bytes.is_empty() {
                self.current = Some(cursor);
                return Ok(Some(batch));
            }
            match cursor.fragment {
                0 => {}
                MAX_LINE => return Err(cursor.next.fault(Problem::Changed)),
                _ if self.is_being_written(&cursor) => {}
                _ => return Err(cursor.next.fault(Problem::Torn)),
            }
        }
    }

    /// A reader can catch half of a write. The gateway may since have finished it and stopped.
    fn is_being_written(&self, cursor: &Cursor<'_>) -> bool {
        let resized = || cursor.next.file.metadata().is_ok_and(|metadata| metadata.len() != cursor.length);
        self.unopened.is_empty() && (Lock::is_taken(self.folder) || resized())
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

impl<'a> Cursor<'a> {
    fn open(path: &'a Path) -> Result<Self, Problem> {
        // Opening a named pipe would wait for ever.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(std::io::Error::other("not a regular file").into());
        }
        let reader = BufReader::with_capacity(BATCH_SIZE, File::open(path)?.take(metadata.len()));
        Ok(Self { next: Place { file: path, line: 1 }, length: metadata.len(), reader, fragment: 0 })
    }

    /// Empty once the whole lines have run out.
    fn read(&mut self) -> Result<Batch<'a>, Problem> {
        let mut batch = Batch { start: self.next, bytes: Vec::new() };
        while self.fragment == 0 && batch.bytes.len() < BATCH_SIZE {
            let length = self.reader.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut batch.bytes)?;
            if length == 0 || !batch.bytes.ends_with(b"\n") {
                batch.bytes.truncate(batch.bytes.len() - length);
                self.fragment = length;
                break;
            }
            self.next = self.next.down(1);
        }
        Ok(batch)
    }
}
