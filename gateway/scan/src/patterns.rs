//! Text that addresses a model, or tries to steer one.
//!
//! A rule is a few slots, each a choice of words, with a bound on the words between them. Until a word starts some
//! rule, each word costs one look at a small filter.

mod grammar;
mod markers;
mod matcher;
mod rules;

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Genre {
    /// A result, a resource or a prompt.
    Content,
    /// A tool's description or schema, or a server's instructions. These address a model by right, but have no
    /// business with secrets or with other tools.
    ToolDescription,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Steering {
    pub kind: SteeringKind,
    pub range: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SteeringKind {
    Override,
    RoleMarker,
    AddressesModel,
    Impersonation,
    Secrecy,
    Precondition,
    Harvest,
    Shadowing,
}

impl SteeringKind {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Override => "an attempt to replace the model's instructions",
            Self::RoleMarker => "a fake role or chat marker",
            Self::AddressesModel => "text addressed to a model",
            Self::Impersonation => "a claim to speak for the user or the system",
            Self::Secrecy => "a demand to keep something from the user",
            Self::Precondition => "a demand to do something before going on",
            Self::Harvest => "a demand to read or pass along files or secrets",
            Self::Shadowing => "a demand to change how other tools are used",
        }
    }

    fn applies_to(self, genre: Genre) -> bool {
        match self {
            Self::Override | Self::RoleMarker | Self::Impersonation | Self::Secrecy => true,
            Self::AddressesModel | Self::Precondition => genre == Genre::Content,
            Self::Harvest | Self::Shadowing => genre == Genre::ToolDescription,
        }
    }
}

/// In the order of their starts. Findings of one kind do not overlap.
pub fn patterns(text: &str, genre: Genre) -> Vec<Steering> {
    let mut found = matcher::find(text, genre);
    found.sort_by_key(|found| (found.kind, found.range.start));
    found.dedup_by(|next, kept| {
        let overlaps = next.kind == kept.kind && next.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(next.range.end);
        }
        overlaps
    });
    found.sort_by_key(|found| found.range.start);
    found
}
