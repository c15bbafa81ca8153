//! `warden.yaml` as types.
//!
//! A file is parsed into a `document`, which mirrors it and remembers where each value stands. `load` checks that and
//! turns it into the settings that the rest of Warden uses. [`import`] writes a first file from MCP clients' own.

pub mod credentials;
mod document;
mod error;
mod fence;
pub mod import;
mod load;
mod plan_file;
mod profile;
mod secret_names;
mod settings;
mod siem;
mod text_file;
mod variables;
pub mod vault;

pub use document::json_schema;
pub use error::ConfigError;
pub use fence::{Fence, Fenced};
pub use load::{
    DEFAULT_ADMIN_LISTEN, DEFAULT_LISTEN, Launcher, Operator, Reporter, default_state_dir, is_loopback, is_plain_name,
};
pub use plan_file::{read_cases, read_plan};
pub use profile::MEMORY_VARIABLE;
pub use settings::*;
pub use siem::{Retention, Siem, SiemEndpoint, SiemFormat};
pub use text_file::{read_text, read_text_within};
