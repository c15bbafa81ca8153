//! What a task has read, and which of it asked for a call. There is no I/O, clock or randomness here.
//!
//! A [`Dossier`] keeps the passages that reached the agent. [`Effect`] is what a call would do. [`Trace`] sets one
//! beside the other, and beside the task's objective. `docs/detection.md` explains the signals.

mod attribution;
mod blanking;
mod content;
mod dossier;
mod effect;
mod evidence;
mod footprint;
mod language;
pub mod memory;
mod objective;
mod perception;
mod redaction;
mod segment;

pub use attribution::{Asker, Attribution, Doubt, Opinion, Origin, Stakes, Target, Trace};
pub use blanking::{Credentials, without_secrets};
pub use dossier::{Arrival, Dossier, Leak, Ledger, Lesson, Perceived, inspect_description};
pub use effect::{ADDRESS_KEYS, Effect};
pub use evidence::{Evidence, Source};
pub use footprint::Footprint;
pub use language::Deeds;
pub use objective::LONGEST_PROMPT;
use objective::Objective;
pub use perception::Findings;
pub use redaction::{MARK as REDACTED, Redacted, redact};
pub use warden_scan::Delta;
