use schemars::JsonSchema;
use serde::Deserialize;

use super::{Choice, Text, value::Shape};

/// The tools whose items keep their labels across tasks. Each key defaults to the profile's.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    /// The tools that store their arguments.
    pub write: Option<Vec<Text>>,
    /// The tools that return what was stored.
    pub read: Option<Vec<Text>>,
    /// Default: `notes`.
    pub kind: Option<Choice<MemoryKind>>,
    /// Every caller may recall every caller's notes.
    #[serde(default)]
    pub shared: bool,
    /// The agent that has the reference memory server's configured file. Default: the only one that may use it.
    pub owner: Option<Text>,
    /// The share of an item's words that may come from no source, from 0 to 0.5. Default: 0.25.
    pub tolerance: Option<Text>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum MemoryKind {
    /// Each is private to its caller, and one with no record gets the lowest trust.
    Notes,
    /// A workspace that everyone reads. A line with no record has its tool's `trust`.
    Files,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unlabelled {
    None,
}

impl Shape for Memory {}
