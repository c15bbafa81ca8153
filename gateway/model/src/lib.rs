//! The words that Warden's parts share.

mod address;
mod allowlist;
mod digest;
mod drift;
mod grant;
mod installation;
pub mod json;
mod label;
mod limit;
pub mod number;
mod path;
mod redaction;
mod risk;
mod scope;
mod secret;
mod stage;
mod template;
mod verdict;
mod violation;

pub use address::is_public;
pub use allowlist::{Allowlist, Endpoint, EndpointError, Isolation, Layers, Network, Resources, Sandbox};
pub use digest::Digest;
pub use drift::{DriftLevel, DriftThresholds};
pub use grant::{Access, Ceiling, Grant, HostPattern, HostPatternError, Hosts};
pub use installation::{Installation, Package};
pub use label::{Integrity, Label, Sensitivity};
pub use limit::{Bound, Limit, Patience, Per};
pub use path::tidy;
pub use redaction::{Redactable, Redaction};
pub use risk::Risk;
pub use scope::{Pattern, PatternError, Scope, ToolId};
pub use secret::Secret;
pub use stage::{Mode, Stage, Stages};
pub use template::{Piece, Template, TemplateError, Templates};
pub use verdict::{Awaited, Verdict};
pub use violation::{Attempt, Culprit, Violation};
