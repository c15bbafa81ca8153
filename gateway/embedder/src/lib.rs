//! Sentence embeddings from all-MiniLM-L6-v2, and the operator's own classifier, in process.
//!
//! [`Assets::fetch`] is the only part that uses the network. A program that calls [`Embedder::load`] calls
//! [`opt_out_of_telemetry`] first thing in `main`.

mod assets;
mod classifier;
mod embedder;
mod embedding;
mod engine;
mod error;
mod fetch;
mod network;
mod pinned;
mod telemetry;

pub use assets::Assets;
pub use classifier::Classifier;
pub use embedder::{Embedder, MAX_BYTES, MAX_TOKENS, Urgency};
pub use embedding::Embedding;
pub use error::Error;
pub use fetch::Fetched;
pub use telemetry::opt_out_of_telemetry;
