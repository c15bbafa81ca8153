//! What the operator accepted of a server when pinning it.

use std::{collections::BTreeMap, ops::Deref, path::PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use warden_model::{Digest, Installation, Risk, json::Document};

use crate::{LaterFormat, PublicKey, Purpose, SandboxCeiling, Signature, Signer, SigningKey};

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
    /// The digests of its program and its script. A package's own is in `installation`.
    pub code: BTreeMap<PathBuf, Digest>,
    pub sandbox: Option<SandboxCeiling>,
    /// By the tool's name.
    pub tiers: BTreeMap<String, Risk>,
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

/// Who signed a manifest for a registry, and when.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Publication {
    publisher: Signer,
    signed: Timestamp,
}

/// What a registry's list must endorse, for as long as a published manifest is in use.
#[derive(Clone, Debug)]
pub struct Claim {
    pub server: String,
    pub digest: Digest,
    pub publisher: Signer,
    pub signed: Timestamp,
    /// Of its worst tool.
    pub tier: Risk,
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
    #[error(transparent)]
    Format(#[from] LaterFormat),
    #[error("no publisher has signed it")]
    Unsigned,
    #[error("its signature does not match: it was changed after it was signed, or another key signed it")]
    Signature,
    #[error("it is the manifest of `{0}`")]
    OtherServer(String),
}

#[derive(Serialize, Deserialize)]
struct Signed<M> {
    format: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    publication: Option<Publication>,
    signature: Option<Signature>,
    manifest: M,
}

impl Manifest {
    /// The text of the manifest's file, for the gateway whose own key this is.
    pub fn sign(&self, key: &SigningKey) -> Result<String, ManifestError> {
        self.file(None, key.sign(Purpose::Manifest, self.digest()?))
    }

    /// The text of the manifest's file, for a registry.
    pub fn publish(&self, name: &str, key: &SigningKey, now: Timestamp) -> Result<String, ManifestError> {
        let publication = Publication { publisher: Signer { name: name.to_owned(), key: key.public() }, signed: now };
        let signature = key.sign(Purpose::Publication, publication.digest_with(self.digest()?));
        self.file(Some(publication), signature)
    }

    fn digest(&self) -> Result<Digest, ManifestError> {
        digest_of(&serde_json::to_string(self).map_err(malformed)?)
    }

    fn file(&self, publication: Option<Publication>, signature: Signature) -> Result<String, ManifestError> {
        let signed = Signed { format: FORMAT, publication, signature: Some(signature), manifest: self };
        Ok(serde_json::to_string_pretty(&signed).map_err(malformed)? + "\n")
    }
}

impl Publication {
    fn digest_with(&self, manifest: Digest) -> Digest {
        crate::key::digest_of(&(manifest, self))
    }
}

impl VerifiedManifest {
    pub fn verify(text: &str, server: &str, key: &PublicKey) -> Result<Self, ManifestError> {
        let (signed, digest) = parse(text)?;
        if !signed.signature.is_some_and(|signature| key.signed(Purpose::Manifest, digest, &signature)) {
            return Err(ManifestError::Signature);
        }
        Self::of(server, signed.manifest, digest)
    }

    /// This shows only who signed it. Whether they may is for the registry's list to say, of its [`Claim`].
    pub fn verify_published(text: &str, server: &str) -> Result<(Self, Claim), ManifestError> {
        let (signed, digest) = parse(text)?;
        let (publication, signature) = signed.publication.zip(signed.signature).ok_or(ManifestError::Unsigned)?;
        if !publication.publisher.key.signed(Purpose::Publication, publication.digest_with(digest), &signature) {
            return Err(ManifestError::Signature);
        }
        let manifest = Self::of(server, signed.manifest, digest)?;
        let Publication { publisher, signed } = publication;
        let tier = manifest.tiers.values().copied().max().unwrap_or(Risk::Read);
        Ok((manifest, Claim { server: server.to_owned(), digest, publisher, signed, tier }))
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    fn of(server: &str, json: &RawValue, digest: Digest) -> Result<Self, ManifestError> {
        let manifest: Manifest = serde_json::from_str(json.get()).map_err(malformed)?;
        if manifest.server != server {
            return Err(ManifestError::OtherServer(manifest.server));
        }
        Ok(Self { manifest, digest })
    }
}

impl Deref for VerifiedManifest {
    type Target = Manifest;

    fn deref(&self) -> &Manifest {
        &self.manifest
    }
}

fn parse(text: &str) -> Result<(Signed<&RawValue>, Digest), ManifestError> {
    LaterFormat::check_json(text, FORMAT)?;
    let signed: Signed<&RawValue> = serde_json::from_str(text).map_err(malformed)?;
    let digest = digest_of(signed.manifest.get())?;
    Ok((signed, digest))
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
        SigningKey::from_seed(&Secret::new(format!("key1.{}A", letter.repeat(42)))).unwrap()
    }

    fn signed() -> String {
        let raw = |text: &str| RawValue::from_string(text.to_owned()).unwrap();
        let manifest = Manifest {
            server: "crm".into(),
            source: "https://crm.example.com/mcp".into(),
            installation: None,
            code: BTreeMap::new(),
            sandbox: None,
            tiers: BTreeMap::new(),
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
