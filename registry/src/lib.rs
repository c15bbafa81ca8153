//! What is signed, and how it is checked.

mod key;
mod manifest;

pub use key::{KeyError, PublicKey, Purpose, Signature, SigningKey};
pub use manifest::{Listing, Manifest, ManifestError, VerifiedManifest};
