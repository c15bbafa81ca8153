//! The signed, chained log of decisions. `docs/receipt-format.md` describes what is on disk.

mod backwards;
mod chain;
mod checkpoint;
mod error;
mod folder;
mod forwards;
mod line;
mod log;
mod mask;
mod proof;
mod prune;
mod verify;

pub use backwards::{Mark, MarkError, Stretch, read_backwards};
pub use chain::{ReceiptId, id_in, time_in};
pub use checkpoint::latest_checkpoint;
pub use error::Error;
pub use folder::{missing_at_start, segments};
pub use forwards::read_forwards;
pub use line::MAX_LINE;
pub use log::{Log, Queued, Written};
pub use mask::{Masked, Secrets, mask, mask_leased};
pub use prune::{Bounds, Kept, Pruned, prune};
pub use verify::{Fault, Problem, Summary, verify};
