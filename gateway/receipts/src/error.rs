use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{Fault, MAX_LINE, Problem, ReceiptId};

const START_AFRESH: &str = "Restore the folder from a copy, or move it aside as evidence and a new log will start";

/// Why a log cannot be opened, or a receipt cannot be kept.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("another gateway is writing receipts to {}. Stop it, or give this one its own `state_dir`", .0.display())]
    InUse(PathBuf),
    #[error("{}: {problem}. `warden receipts verify` finds the first fault. {START_AFRESH}", path.display())]
    Damaged { path: PathBuf, problem: Problem },
    #[error("a receipt would be longer than the limit of {MAX_LINE} bytes")]
    TooLong,
    #[error("it went with, or after, a receipt that could not be written")]
    ChainedOnFailure,
    #[error("receipts may have been lost ({0}). Repair the cause, then restart the gateway")]
    Poisoned(String),
    #[error("the receipt log is closed")]
    Closed,
    #[error("receipt {0} is not in this log")]
    OtherLog(ReceiptId),
    #[error("{0}. Pruning stops here, as it would hide this fault")]
    Unfit(#[from] Fault),
}

/// For `map_err`.
pub(crate) fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.to_owned(), cause }
}
