//! Deletes the oldest segments, and leaves a signed statement of the last receipt that went.

use std::{
    fs::{self, File},
    path::Path,
};

use jiff::Timestamp;
use warden_registry::{PublicKey, SigningKey};

use crate::{
    Error, Fault,
    chain::{Head, time_in},
    checkpoint::{self, Statement},
    error::cannot,
    folder,
    line::{Kind, Link, Signer},
    log::last_line,
    verify::verify_segment,
};

/// A segment goes only if every receipt in it may.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub older_than: Timestamp,
    /// The last receipt that has been sent on, if the others must wait for that.
    pub sent: Option<u64>,
    pub is_dry_run: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Pruned {
    pub files: usize,
    pub bytes: u64,
    /// The number of the last receipt in those files.
    pub through: u64,
    pub kept: Kept,
}

/// Why the oldest segment that is left did not go.
#[derive(Debug, PartialEq, Eq)]
pub enum Kept {
    /// It has the latest receipt, which the next is chained on.
    Latest,
    Recent,
    Unsent,
}

/// Safe beside a gateway. `keys` are those that the log has had, newest first, and `key` is the newest.
///
/// Each segment is verified before it goes, so that pruning never hides a fault.
pub fn prune(folder: &Path, key: SigningKey, keys: &[PublicKey], bounds: Bounds) -> Result<Pruned, Error> {
    let _turn = take_turn(folder)?;
    let (newest, signer) = ([key.public()], Signer::new(key));
    let own = checkpoint::path(folder);
    let reached = checkpoint::read(&own, &newest).map_err(|problem| Fault::in_file(&own, problem))?;
    let mut gone = checkpoint::read_pruned(folder, &newest)?;
    let mut pruned = Pruned { files: 0, bytes: 0, through: 0, kept: Kept::Latest };
    let mut segments = folder::segments(folder).map_err(cannot("list", folder))?;
    segments.pop();
    for segment in &segments {
        let Some((last, time)) = last_receipt(segment, keys)? else { continue };
        checkpoint::agrees(reached, last).map_err(|problem| Fault::in_file(segment, problem))?;
        if last.id.sequence >= reached.id.sequence {
            break;
        } else if time.is_none_or(|time| time >= bounds.older_than) {
            return Ok(Pruned { kept: Kept::Recent, ..pruned });
        } else if bounds.sent.is_some_and(|sent| sent < last.id.sequence) {
            return Ok(Pruned { kept: Kept::Unsent, ..pruned });
        }
        verify_segment(folder, segment, keys, gone, last)?;
        // An earlier run may have been cut short between its statement and its deletion.
        if gone.is_none_or(|gone| gone.id.sequence < last.id.sequence) {
            gone = Some(last);
            if !bounds.is_dry_run {
                state(folder, &signer, last)?;
            }
        }
        pruned.bytes += segment.metadata().map_err(cannot("read", segment))?.len();
        (pruned.files, pruned.through) = (pruned.files + 1, last.id.sequence);
        if !bounds.is_dry_run {
            delete(folder, segment)?;
        }
    }
    Ok(pruned)
}

/// Has a new key repeat the statement, as a retired one must not be able to make one.
pub(crate) fn restate(folder: &Path, signer: &Signer, trusted: &[PublicKey]) -> Result<(), Error> {
    let _turn = take_turn(folder)?;
    // One that does not hold stays as it is, for `verify` to report.
    let gone = checkpoint::read_pruned(folder, trusted).ok().flatten();
    gone.map_or(Ok(()), |gone| state(folder, signer, gone))
}

/// Waits for verifiers, and for others who prune.
fn take_turn(folder: &Path) -> Result<File, Error> {
    File::open(folder).and_then(|turn| turn.lock().map(|()| turn)).map_err(cannot("lock", folder))
}

fn last_receipt(segment: &Path, keys: &[PublicKey]) -> Result<Option<(Head, Option<Timestamp>)>, Error> {
    let Some(line) = last_line(segment).map_err(cannot("read", segment))? else { return Ok(None) };
    let link = Link::verify(Kind::Receipt, &line, keys).map_err(|problem| Fault::in_file(segment, problem))?;
    Ok(Some((link.head, time_in(&line))))
}

fn state(folder: &Path, signer: &Signer, gone: Head) -> Result<(), Error> {
    Statement::Pruned.write(folder, signer, gone)?;
    folder::sync(folder)
}

/// With any torn lines that were set aside from it.
fn delete(folder: &Path, segment: &Path) -> Result<(), Error> {
    for entry in fs::read_dir(folder).map_err(cannot("list", folder))? {
        let path = entry.map_err(cannot("list", folder))?.path();
        if path.extension().is_some_and(|it| it == "torn") && path.file_prefix() == segment.file_prefix() {
            fs::remove_file(&path).map_err(cannot("delete", &path))?;
        }
    }
    fs::remove_file(segment).map_err(cannot("delete", segment))?;
    folder::sync(folder)
}
