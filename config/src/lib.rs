//! `warden.yaml` as types.

mod settings;

pub use settings::*;
