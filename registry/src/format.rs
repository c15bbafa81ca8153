//! The version that leads whatever is stored. It is read before the rest, which a later format may lay out differently.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it has format {0}, which only a later Warden can read")]
pub struct LaterFormat(pub u32);

impl LaterFormat {
    pub fn check(found: u32, known: u32) -> Result<(), Self> {
        if found == known { Ok(()) } else { Err(Self(found)) }
    }

    /// For an object with a `format`. Anything else passes, and is left for its parser to refuse.
    pub fn check_json(json: impl AsRef<[u8]>, known: u32) -> Result<(), Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        serde_json::from_slice(json.as_ref()).map_or(Ok(()), |Versioned { format }| Self::check(format, known))
    }

    /// For a key that starts with `name`, its format and a dot.
    pub(crate) fn check_prefix(key: &str, name: &str, known: u32) -> Result<(), Self> {
        let found = key.strip_prefix(name).and_then(|rest| rest.split_once('.')?.0.parse().ok());
        found.map_or(Ok(()), |found| Self::check(found, known))
    }
}
