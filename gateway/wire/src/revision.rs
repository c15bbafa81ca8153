#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Era {
    /// Up to 2025-11-25: a handshake, sessions, and requests in both directions.
    Legacy,
    /// From 2026-07-28: each request stands alone.
    Modern,
}

/// A revision of MCP that Warden speaks. Greater is later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(&'static str);

impl Revision {
    pub const MODERN: Self = Self("2026-07-28");
    pub const LATEST_LEGACY: Self = Self("2025-11-25");
    pub(crate) const WITH_LINKS: Self = Self("2025-06-18");
    pub(crate) const WITH_AUDIO: Self = Self("2025-03-26");
    pub const ALL: [Self; 5] =
        [Self::MODERN, Self::LATEST_LEGACY, Self::WITH_LINKS, Self::WITH_AUDIO, Self("2024-11-05")];

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|revision| revision.0 == text)
    }

    pub fn era(self) -> Era {
        if self >= Self::MODERN { Era::Modern } else { Era::Legacy }
    }

    pub fn as_str(self) -> &'static str {
        self.0
    }

    /// Every revision, as a JSON array.
    pub fn all_as_json() -> String {
        format!("{:?}", Self::ALL.map(Self::as_str))
    }
}
