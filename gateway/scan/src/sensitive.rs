//! Secrets and private data.

mod personal;
mod secrets;

use std::{cmp::Reverse, ops::Range};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sensitive {
    pub kind: SensitiveKind,
    /// The value alone, without its name.
    pub range: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SensitiveKind {
    PrivateKey,
    /// Of a known shape.
    Token,
    /// Any other value that is named or used as a secret.
    Password,
    Card,
    /// Also a passport's or a driving licence's number.
    NationalId,
    // Honest tasks pass the rest on all day, so they are neither secret nor private in themselves.
    OneTimeCode,
    /// In the query of a link that is meant to be followed, such as a signed URL.
    LinkToken,
    Iban,
    Email,
}

impl SensitiveKind {
    pub(crate) const COUNT: usize = Self::Email as usize + 1;

    pub fn is_secret(self) -> bool {
        matches!(self, Self::PrivateKey | Self::Token | Self::Password)
    }

    pub fn is_private(self) -> bool {
        matches!(self, Self::Card | Self::NationalId)
    }

    /// It is never stored, and is watched for on its way out.
    pub fn is_guarded(self) -> bool {
        self.is_secret() || self.is_private()
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::PrivateKey => "a private key",
            Self::Token => "an access token",
            Self::Password => "a password or key",
            Self::Card => "a card number",
            Self::NationalId => "an identity number",
            Self::OneTimeCode => "a one-time code",
            Self::LinkToken => "a link's token",
            Self::Iban => "a bank account number",
            Self::Email => "an e-mail address",
        }
    }
}

/// In order, and never overlapping.
pub fn sensitive(text: &str) -> Vec<Sensitive> {
    let mut found = Vec::new();
    secrets::find(text, &mut found);
    personal::find(text, &mut found);
    found.sort_by_key(|found| (found.range.start, found.kind, Reverse(found.range.end)));
    found.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        // A weak finding, such as an address, must not swallow a token.
        if overlaps && next.kind < kept.kind && !kept.kind.is_secret() {
            *kept = next.clone();
        }
        overlaps
    });
    found
}

/// How often the text goes between letters and digits, or from a small letter to a capital. Words seldom do, and
/// random text does at about every other character.
pub(crate) fn jumps(text: &[u8]) -> usize {
    let is_jump = |[a, b]: &&[u8; 2]| {
        let is_mixed =
            a.is_ascii_digit() != b.is_ascii_digit() && a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric();
        is_mixed || a.is_ascii_lowercase() && b.is_ascii_uppercase()
    };
    text.array_windows().filter(is_jump).count()
}
