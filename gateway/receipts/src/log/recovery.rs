//! Finds where a log ends, and tidies up after a crash.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use warden_registry::PublicKey;

use crate::{
    Error, MAX_LINE, Problem,
    chain::Head,
    checkpoint,
    error::cannot,
    folder,
    line::{Kind, Link},
};

/// The last receipt, which is now on disk, and the segment to continue. A log that is refused is left untouched.
pub fn recover(folder: &Path, keys: &[PublicKey]) -> Result<(Head, Option<PathBuf>), Error> {
    let mut segments = folder::segments(folder).map_err(cannot("list", folder))?;
    let checkpoint_path = checkpoint::path(folder);
    let checkpoint = match checkpoint::read(&checkpoint_path, keys) {
        Err(Problem::MissingCheckpoint) if segments.is_empty() => {
            Head::empty(getrandom::u64().map_err(|error| cannot("choose an id for", folder)(error.into()))?)
        }
        read => read.map_err(damaged(&checkpoint_path))?,
    };

    let mut head = Head::empty(checkpoint.id.log);
    for path in segments.iter().rev() {
        if let Some(line) = last_line(path).map_err(cannot("read", path))? {
            head = Link::verify(Kind::Receipt, &line, keys).map_err(damaged(path))?.head;
            break;
        }
    }
    checkpoint::agrees(checkpoint, head).and(checkpoint::reached(checkpoint, head)).map_err(damaged(folder))?;

    let last = segments.pop();
    if let Some(path) = &last {
        settle(folder, path)?;
    }
    Ok((head, last))
}

fn damaged(path: &Path) -> impl FnOnce(Problem) -> Error {
    move |problem| match problem {
        Problem::Unreadable(cause) => cannot("read", path)(cause),
        problem => Error::Damaged { path: path.to_owned(), problem },
    }
}

/// The last line that has its newline.
pub fn last_line(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let file = File::open(path)?;
    let end = line_start(&file, file.metadata()?.len())?;
    let Some(newline) = end.checked_sub(1) else { return Ok(None) };
    let start = line_start(&file, newline)?;
    let mut line = vec![0; (end - start).min(MAX_LINE as u64) as usize];
    file.read_exact_at(&mut line, start)?;
    Ok(Some(line))
}

/// The offset that follows the last newline before `end`, or 0.
fn line_start(file: &File, mut end: u64) -> io::Result<u64> {
    let mut buffer = [0; 8192];
    while end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let block = &mut buffer[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(newline) = memchr::memrchr(b'\n', block) {
            return Ok(start + newline as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// Moves a torn last line to a side file, and syncs what a killed gateway left in the kernel.
fn settle(folder: &Path, path: &Path) -> Result<(), Error> {
    let mut file = File::options().read(true).write(true).open(path).map_err(cannot("open", path))?;
    let length = file.metadata().map_err(cannot("read", path))?.len();
    let whole = line_start(&file, length).map_err(cannot("read", path))?;
    if whole < length {
        let side = path.with_extension(format!("{whole}.torn"));
        let mut copy = || {
            let mut side = folder::private().append(true).open(&side)?;
            file.seek(SeekFrom::Start(whole))?;
            io::copy(&mut file, &mut side)?;
            side.sync_data()
        };
        copy().map_err(cannot("write", &side))?;
        folder::sync(folder)?;
        file.set_len(whole).map_err(cannot("truncate", path))?;
        tracing::warn!(file = %side.display(), bytes = length - whole, "set aside a receipt that a crash left torn");
    }
    file.sync_data().map_err(cannot("sync", path))
}
