//! Reading a log from a mark onwards, while it is being written. Nothing is verified.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    ops::ControlFlow,
    path::Path,
};

use crate::{MAX_LINE, Mark, folder, segments};

const BUFFER_SIZE: usize = 128 << 10;

impl Mark {
    /// The start of the segment that holds the receipt with this number, or of the log if none does.
    pub fn ahead_of(folder: &Path, sequence: u64) -> io::Result<Self> {
        let segment = segments(folder)?.iter().filter_map(|path| folder::number(path)).rfind(|&it| it <= sequence);
        Ok(Self { segment: segment.unwrap_or_default(), offset: 0 })
    }
}

/// Gives the whole lines after a mark, oldest first and without their newlines.
///
/// Returns where to go on from. That is before the line at which `visit` broke off, if it did.
pub fn read_forwards(
    folder: &Path,
    mut mark: Mark,
    mut visit: impl FnMut(&[u8]) -> ControlFlow<()>,
) -> io::Result<Mark> {
    let mut line = Vec::new();
    // They are listed before any is read, so one that has a successor is complete.
    for path in segments(folder)? {
        let Some(segment) = folder::number(&path).filter(|&number| number >= mark.segment) else { continue };
        if segment != mark.segment {
            mark = Mark { segment, offset: 0 };
        }
        let mut file = File::open(&path)?;
        file.seek(SeekFrom::Start(mark.offset))?;
        let rest = file.metadata()?.len().saturating_sub(mark.offset);
        let mut reader = BufReader::with_capacity(BUFFER_SIZE, file.take(rest));
        loop {
            line.clear();
            let length = reader.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut line)?;
            match line.strip_suffix(b"\n") {
                Some(whole) if visit(whole).is_break() => return Ok(mark),
                Some(_) => mark.offset += length as u64,
                None if length == MAX_LINE => return Err(io::Error::other("a line is longer than any receipt")),
                None => break,
            }
        }
    }
    Ok(mark)
}
