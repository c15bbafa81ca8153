use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use warden_registry::PublicKey;

use crate::ReceiptId;

/// The first thing that is wrong with a log, and where.
#[derive(Debug, thiserror::Error)]
pub struct Fault {
    /// A segment, a checkpoint or the folder.
    pub file: PathBuf,
    /// From 1. For removed receipts, where the first of them should be.
    pub line: Option<u64>,
    pub problem: Problem,
}

/// Plain numbers are sequence numbers.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("changed: this is not a line that was signed")]
    Changed,
    #[error("changed: this receipt is signed, but belongs to another history of this log")]
    Forked,
    #[error("removed: {} missing here", missing(*first, *last))]
    Removed { first: u64, last: u64 },
    #[error("removed: the log is shorter than its checkpoint, and {} missing from its end", missing(end + 1, *checkpoint))]
    CutShort { end: u64, checkpoint: u64 },
    #[error("removed: the checkpoint counts receipts, and all of them are missing")]
    AllRemoved,
    #[error("removed: there are no receipts and no checkpoint, unless no gateway has served from here yet")]
    NoLog,
    #[error("reordered: receipt {found} stands before receipt {expected}")]
    Reordered { found: u64, expected: u64 },
    #[error("repeated: receipt {0} has appeared before")]
    Repeated(u64),
    #[error("other key: signed by {0}, which is not this gateway's key")]
    OtherKey(PublicKey),
    #[error("retired key: a later key had taken over from the one that signed this, or the keys are not newest first")]
    RetiredKey,
    #[error("other log: {found} is not from the same log as {expected}")]
    OtherLog { found: ReceiptId, expected: ReceiptId },
    #[error("torn: this line has no end. If a crash left it so, the gateway sets it aside when it next starts")]
    Torn,
    #[error("missing checkpoint: without it, receipts could have been cut from the end unseen")]
    MissingCheckpoint,
    #[error("forged checkpoint: this is not a checkpoint that was signed")]
    ForgedCheckpoint,
    #[error("forged pruning: this is not a statement of pruning that the newest key signed")]
    ForgedPruning,
    #[error(
        "pruned: this checkpoint is of receipt {checkpoint}, and the log now starts at {first}. \
         Give a later checkpoint, or put the pruned files back"
    )]
    BeforeStart { checkpoint: u64, first: u64 },
    #[error("newer format: this needs a later release of Warden")]
    NewerFormat,
    #[error("unreadable: {0}")]
    Unreadable(io::Error),
}

impl Fault {
    pub(crate) fn in_file(file: &Path, problem: Problem) -> Self {
        Self { file: file.to_owned(), line: None, problem }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Whoever tampered with the folder may have chosen the name.
        write!(f, "{}", self.file.to_string_lossy().escape_debug())?;
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        write!(f, ": {}", self.problem)
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error)
    }
}

fn missing(first: u64, last: u64) -> String {
    if first == last { format!("receipt {first} is") } else { format!("receipts {first} to {last} are") }
}
