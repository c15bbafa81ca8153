//! MCP on bytes: envelopes, headers, framing and the bridge between eras. It does no I/O.

pub mod blocks;
pub mod bridge;
pub mod envelope;
mod error;
pub mod headers;
pub mod lines;
mod message;
pub mod meta;
mod method;
mod revision;
pub mod sse;
mod trace;

pub use error::{RpcError, TooLarge, code};
pub use message::{Likeness, Malformed, Message, Shape};
pub use method::{Governed, List, LogLevel, Method, Notice, Plain, Question};
pub use revision::{Era, Revision};
pub use trace::TraceParent;
