//! What the operator accepted of a server when pinning it.

use std::ops::Deref;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use warden_model::{Digest, Installation, json::Document};

use crate::{PublicKey, Purpose, SigningKey};

const FORMAT: u32 = 1;

/// What the server said is kept as it said it, so fields that Warden does not know are pinned too.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub server: String,
    /// What was pinned: a URL's origin, or a command.
    pub source: String,
    /// For a server that Warden spawns.
    pub installation: Option<Installation>,
    /// It speaks only the HTTP+SSE transport of 2024.
    pub http_sse: bool,
    /// One for each era of MCP that the server speaks, newest first.
    pub listings: Vec<Listing>,
}

/// What a server offers in one revision of MCP.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    pub revision: String,
    pub server_info: Box<RawValue>,
    pub capabilities: Box<RawValue>,
    pub instructions: Option<String>,
    pub tools: Vec<Box<RawValue>>,
}

/// Made only by checking a signature.
#[derive(Debug)]
pub struct VerifiedManifest {
    manifest: Manifest,
    digest: Digest,
}

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("it is not a manifest: {0}")]
    Malformed(String),
    #[error("it has format {0}, which only a later Warden can read")]
    Format(u32),
    #[error("its signature does not match: it was changed after it was signed, or another key signed it")]
    Signature,
    #[error("it is the manifest of `{0}`")]
    OtherServer(String),
}

#[derive(Serialize, Deserialize)]
struct Signed<M> {
    format: u32,
    signature: String,
    manifest: M,
}

impl Manifest {
    /// The text of the manifest's file.
    pub fn sign(&self, key: &SigningKey) -> Result<String, ManifestError> {
        let digest = digest_of(&serde_json::to_string(self).map_err(malformed)?)?;
        let signature = key.sign(Purpose::Manifest, digest).to_string();
        Ok(serde_json::to_string_pretty(&Signed { format: FORMAT, signature, manifest: self }).map_err(malformed)?
            + "\n")
    }
}

impl VerifiedManifest {
    pub fn verify(text: &str, server: &str, key: &PublicKey) -> Result<Self, ManifestError> {
        let signed: Signed<&RawValue> = serde_json::from_str(text).map_err(malformed)?;
        if signed.format != FORMAT {
            return Err(ManifestError::Format(signed.format));
        }
        let digest = digest_of(signed.manifest.get())?;
        if !key.signed(Purpose::Manifest, digest, &signed.signature.parse().map_err(malformed)?) {
            return Err(ManifestError::Signature);
        }
        let manifest: Manifest = serde_json::from_str(signed.manifest.get()).map_err(malformed)?;
        if manifest.server != server {
            return Err(ManifestError::OtherServer(manifest.server));
        }
        Ok(Self { manifest, digest })
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }
}

impl Deref for VerifiedManifest {
    type Target = Manifest;

    fn deref(&self) -> &Manifest {
        &self.manifest
    }
}

/// Over the canonical form, so a manifest survives a formatter or another system's line ends.
fn digest_of(text: &str) -> Result<Digest, ManifestError> {
    Ok(Document::parse(text).map_err(malformed)?.root().digest())
}

fn malformed(error: impl ToString) -> ManifestError {
    ManifestError::Malformed(error.to_string())
}

#[cfg(test)]
mod tests {
    use warden_model::Secret;

    use super::*;

    fn key(letter: &str) -> SigningKey {
        SigningKey::from_seed(&Secret::new(letter.repeat(42) + "A")).unwrap()
    }

    fn signed() -> String {
        let raw = |text: &str| RawValue::from_string(text.to_owned()).unwrap();
        let manifest = Manifest {
            server: "crm".into(),
            source: "https://crm.example.com/mcp".into(),
            installation: None,
            http_sse: false,
            listings: vec![Listing {
                revision: "2025-11-25".into(),
                server_info: raw("{}"),
                capabilities: raw("{}"),
                instructions: None,
                tools: vec![raw(r#"{"name":"refund","inputSchema":{"maximum":9007199254740993}}"#)],
            }],
        };
        manifest.sign(&key("a")).unwrap()
    }

    #[test]
    fn verifies_whatever_its_line_ends() {
        let manifest = VerifiedManifest::verify(&signed().replace('\n', "\r\n"), "crm", &key("a").public()).unwrap();
        assert!(manifest.listings[0].tools[0].get().contains("9007199254740993"));
    }

    #[test]
    fn refuses_a_change_another_key_and_another_name() {
        let verify = |text: &str, server, letter| VerifiedManifest::verify(text, server, &key(letter).public());
        assert!(matches!(verify(&signed().replace("740993", "740992"), "crm", "a"), Err(ManifestError::Signature)));
        assert!(matches!(verify(&signed(), "crm", "b"), Err(ManifestError::Signature)));
        assert!(matches!(verify(&signed(), "files", "a"), Err(ManifestError::OtherServer(_))));
    }
}
