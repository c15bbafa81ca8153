//! The words that Warden's parts share.

mod allowlist;
mod digest;
mod installation;
pub mod json;
mod label;
mod limit;
mod risk;
mod scope;
mod secret;
mod stage;
mod verdict;

pub use allowlist::{Allowlist, Endpoint, EndpointError, Layers, Network, Sandbox};
pub use digest::Digest;
pub use installation::{Installation, Package};
pub use label::{Integrity, Label, Sensitivity};
pub use limit::{Limit, Per};
pub use risk::Risk;
pub use scope::{Pattern, PatternError, Scope, ToolId};
pub use secret::Secret;
pub use stage::{Mode, Stage, Stages};
pub use verdict::Verdict;
