//! A signed statement of how far a log has reached, as a chain alone cannot show a cut-off tail.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use warden_model::json::Document;
use warden_registry::PublicKey;

use crate::{
    Error, Fault, MAX_LINE, Problem, ReceiptId,
    chain::{Head, id_in},
    error::cannot,
    folder,
    line::{Kind, Link, Signer},
};

/// Both are lines of one form, and only a signed `kind` tells them apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Statement {
    /// The log has come as far as a receipt.
    Reached,
    /// It was deleted up to a receipt, by someone who has the key.
    Pruned,
}

impl Statement {
    pub fn path(self, folder: &Path) -> PathBuf {
        folder.join(if self == Self::Pruned { "pruned.json" } else { "checkpoint.json" })
    }

    /// Until the folder is synced, a power cut may bring back the statement before.
    pub fn write(self, folder: &Path, signer: &Signer, head: Head) -> Result<(), Error> {
        let draft = signer.draft(Kind::Checkpoint, Timestamp::now(), |members| {
            if self == Self::Pruned {
                members.string("kind", "pruning");
            }
        })?;
        let (line, path) = (signer.sign(Kind::Checkpoint, &[draft.link(head.id, head.hash)]), self.path(folder));
        let draft = path.with_extension("new");
        let replace = || {
            let mut file = folder::private().write(true).truncate(true).open(&draft)?;
            file.write_all(line.as_bytes())?;
            file.sync_data()?;
            fs::rename(&draft, &path)
        };
        replace().map_err(cannot("write", &path))
    }

    fn read(self, path: &Path, keys: &[PublicKey]) -> Result<Head, Problem> {
        let line = read_line(path).map_err(|error| {
            if error.kind() == io::ErrorKind::NotFound { Problem::MissingCheckpoint } else { error.into() }
        })?;
        let is_pruning = memchr::memmem::find(&line, br#","kind":"pruning","#).is_some();
        match Link::verify(Kind::Checkpoint, &line, keys) {
            Ok(link) if is_pruning == (self == Self::Pruned) => Ok(Head { id: link.head.id, hash: link.target }),
            Ok(_) | Err(Problem::Changed) => Err(Problem::ForgedCheckpoint),
            Err(problem) => Err(problem),
        }
    }
}

pub fn path(folder: &Path) -> PathBuf {
    Statement::Reached.path(folder)
}

pub fn read(path: &Path, keys: &[PublicKey]) -> Result<Head, Problem> {
    Statement::Reached.read(path, keys)
}

/// `head` must be on disk already.
pub fn write(folder: &Path, signer: &Signer, head: Head) -> Result<(), Error> {
    Statement::Reached.write(folder, signer, head)
}

/// The last receipt that was pruned, if any was.
pub fn read_pruned(folder: &Path, keys: &[PublicKey]) -> Result<Option<Head>, Fault> {
    let path = Statement::Pruned.path(folder);
    match Statement::Pruned.read(&path, keys) {
        Ok(head) => Ok(Some(head)),
        Err(Problem::MissingCheckpoint) => Ok(None),
        Err(Problem::ForgedCheckpoint | Problem::OtherKey(_)) => Err(Fault::in_file(&path, Problem::ForgedPruning)),
        Err(problem) => Err(Fault::in_file(&path, problem)),
    }
}

/// The last receipt that is on disk for certain, and the line that says so. It is not verified.
pub fn latest_checkpoint(folder: &Path) -> io::Result<(ReceiptId, String)> {
    let line = String::from_utf8_lossy(read_line(&path(folder))?.trim_ascii()).into_owned();
    let id = id_in(line.as_bytes()).and_then(ReceiptId::parse);
    Ok((id.ok_or_else(|| io::Error::other("the checkpoint is damaged"))?, line))
}

/// With its newline. A copy may have lost that, have gained a byte-order mark, or still be in a SIEM's OCSF event.
fn read_line(path: &Path) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    File::open(path)?.take(MAX_LINE as u64).read_to_end(&mut text)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let event = Document::parse(text.to_vec()).ok();
    let inside = event.as_ref().and_then(|event| event.root().get("raw_data")?.as_str());
    Ok([inside.as_ref().map_or(text, |line| line.as_bytes()).trim_ascii(), b"\n"].concat())
}

/// Whether a chain that passes through `head` can be the one that `checkpoint` was made for.
pub fn agrees(checkpoint: Head, head: Head) -> Result<(), Problem> {
    if head.id.log != checkpoint.id.log {
        return Err(Problem::OtherLog { found: head.id, expected: checkpoint.id });
    }
    if head.id == checkpoint.id && head.hash != checkpoint.hash {
        return Err(Problem::Forked);
    }
    Ok(())
}

/// Whether a chain that ends at `head` is long enough.
pub fn reached(checkpoint: Head, head: Head) -> Result<(), Problem> {
    match head.id.sequence {
        end if end >= checkpoint.id.sequence => Ok(()),
        0 => Err(Problem::AllRemoved),
        end => Err(Problem::CutShort { end, checkpoint: checkpoint.id.sequence }),
    }
}
