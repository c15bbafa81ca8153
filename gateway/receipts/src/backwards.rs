//! Reading a log from its end, while it is being written. Nothing is verified.

use std::{
    fmt,
    fs::File,
    io,
    ops::{ControlFlow, Range},
    os::unix::fs::FileExt,
    path::Path,
    str::FromStr,
};

use memchr::{memchr, memrchr};

use crate::{MAX_LINE, folder, segments};

/// Room for a line that is still being written, a whole one, and the end of the one before.
const WINDOW: u64 = 2 * MAX_LINE as u64 + 1;

/// A place between two lines, written as `SEGMENT.OFFSET`. The default is the start of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub(crate) segment: u64,
    pub(crate) offset: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("that is not a place in the log")]
pub struct MarkError;

/// How far a reading went.
pub struct Stretch {
    /// The end of the first line that it gave.
    pub newest: Mark,
    /// The start of the last, if the reader stopped there.
    pub older: Option<Mark>,
}

impl Mark {
    pub const END: Self = Self { segment: u64::MAX, offset: u64::MAX };
}

/// Gives the whole lines between two marks, newest first and without their newlines, until `visit` has had enough.
pub fn read_backwards(
    folder: &Path,
    Range { start: after, end: before }: Range<Mark>,
    mut visit: impl FnMut(&[u8]) -> ControlFlow<()>,
) -> io::Result<Stretch> {
    let (mut newest, mut window) = (None, Vec::new());
    for path in segments(folder)?.iter().rev() {
        let number = folder::number(path);
        let Some(segment) = number.filter(|number| (after.segment..=before.segment).contains(number)) else { continue };
        let file = match File::open(path) {
            // It has just been pruned.
            Err(error) if error.kind() == io::ErrorKind::NotFound => break,
            opened => opened?,
        };
        let floor = if segment == after.segment { after.offset } else { 0 };
        let mut end = file.metadata()?.len().min(if segment == before.segment { before.offset } else { u64::MAX });
        while end > floor {
            let start = end.saturating_sub(WINDOW).max(floor);
            window.resize((end - start) as usize, 0);
            file.read_exact_at(&mut window, start)?;
            let first = if start == floor { 0 } else { memchr(b'\n', &window).map_or(0, |at| at + 1) };
            let mut last = memrchr(b'\n', &window).map_or(0, |at| at + 1);
            if first == last && start > floor {
                return Err(io::Error::other("a line is longer than any receipt"));
            }
            let mark = |at: usize| Mark { segment, offset: start + at as u64 };
            let newest = *newest.get_or_insert(mark(last));
            while last > first {
                let line = memrchr(b'\n', &window[..last - 1]).map_or(0, |at| at + 1)..last - 1;
                last = line.start;
                if visit(&window[line]).is_break() {
                    return Ok(Stretch { newest, older: Some(mark(last)) });
                }
            }
            end = mark(first).offset;
        }
    }
    Ok(Stretch { newest: newest.unwrap_or(after), older: None })
}

impl FromStr for Mark {
    type Err = MarkError;

    fn from_str(text: &str) -> Result<Self, MarkError> {
        let (segment, offset) = text.split_once('.').ok_or(MarkError)?;
        Ok(Self { segment: segment.parse().or(Err(MarkError))?, offset: offset.parse().or(Err(MarkError))? })
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.segment, self.offset)
    }
}
