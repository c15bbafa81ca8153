//! One signed line: a receipt or a checkpoint.
//!
//! The members that depend on the chain come last. So a writer hashes the rest before it takes the chain's lock,
//! and a reader finds them without parsing JSON.

use std::fmt::Write;

use jiff::Timestamp;
use sha2::{Digest as _, Sha256};
use warden_model::{Digest, json::ObjectWriter};
use warden_registry::{PublicKey, Purpose, Signature, SigningKey};

use crate::{
    Error, Problem, ReceiptId,
    chain::Head,
    proof::{self, LARGEST_BATCH, LONGEST_PROOF, Tree},
};

/// The most bytes in a line, with its newline.
pub const MAX_LINE: usize = 1 << 20;

const FORMAT: &str = "1";
/// Enough for `id`, `prev`, `proof`, `signature` and the end of the line.
const TRAILER: usize = 256 + LONGEST_PROOF;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Receipt,
    Checkpoint,
}

pub(crate) struct Signer {
    key: SigningKey,
    public: String,
}

/// A line that has no place in the chain yet.
pub(crate) struct Draft {
    kind: Kind,
    text: String,
    hasher: Sha256,
}

/// A line that lacks only its signature.
pub(crate) struct Linked {
    text: String,
    pub head: Head,
}

/// What a line says of its place in the chain.
pub(crate) struct Link {
    pub head: Head,
    /// A receipt's `prev`, or a checkpoint's `hash`.
    pub target: Digest,
    /// How many rotations ago its key was in force.
    pub key_age: usize,
}

/// A line that has been taken apart, and not yet checked.
pub(crate) struct Claim<'a> {
    pub id: ReceiptId,
    signed: &'a str,
    key: PublicKey,
    target: Digest,
    proof: Option<&'a str>,
    signature: Signature,
}

/// Checks lines, and a signature that several in a row share only once.
pub(crate) struct Verifier<'a> {
    /// The newest is first.
    keys: &'a [PublicKey],
    last_good: Option<(Kind, PublicKey, Digest, Signature)>,
}

impl Kind {
    fn purpose(self) -> Purpose {
        match self {
            Self::Receipt => Purpose::Receipt,
            Self::Checkpoint => Purpose::Checkpoint,
        }
    }

    fn target_name(self) -> &'static str {
        match self {
            Self::Receipt => "prev",
            Self::Checkpoint => "hash",
        }
    }
}

impl Signer {
    pub fn new(key: SigningKey) -> Self {
        Self { public: key.public().to_string(), key }
    }

    pub fn draft(&self, kind: Kind, now: Timestamp, fill: impl FnOnce(&mut ObjectWriter<'_>)) -> Result<Draft, Error> {
        let mut text = ObjectWriter::build(1280, |members| {
            let _ = write!(members.raw("format", FORMAT).key("time"), "\"{now:.6}\"");
            fill(members);
            members.string("key", &self.public);
        });
        // The object stays open for the trailer.
        text.pop();
        if text.len() + TRAILER > MAX_LINE {
            return Err(Error::TooLong);
        }
        // In JSON that was copied from a message, a line break can only be white space.
        if memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some() {
            text = text.replace(['\n', '\r'], " ");
        }
        Ok(Draft { kind, hasher: Sha256::new_with_prefix(&text), text })
    }

    /// The finished lines, each with its newline.
    pub fn sign(&self, kind: Kind, lines: &[Linked]) -> String {
        let mut text = String::with_capacity(lines.iter().map(|line| line.text.len() + TRAILER).sum());
        for batch in lines.chunks(LARGEST_BATCH) {
            let tree = Tree::new(batch.iter().map(|line| line.head.hash));
            let signature = self.key.sign(kind.purpose(), tree.root()).to_string();
            for (leaf, line) in batch.iter().enumerate() {
                text.push_str(&line.text);
                if batch.len() > 1 {
                    text.push_str(r#","proof":""#);
                    tree.write_proof(leaf, &mut text);
                    text.push('"');
                }
                text.extend([r#","signature":""#, &signature, "\"}\n"]);
            }
        }
        text
    }
}

impl Draft {
    pub fn link(self, id: ReceiptId, target: Digest) -> Linked {
        let Self { kind, mut text, hasher } = self;
        let hashed = text.len();
        let _ = write!(text, r#","id":"{id}","{}":"{target}""#, kind.target_name());
        let hash = Digest(hasher.chain_update(&text[hashed..]).finalize().into());
        Linked { text, head: Head { id, hash } }
    }
}

impl Link {
    /// `line` includes its newline. The newest of `keys` is first.
    pub fn verify(kind: Kind, line: &[u8], keys: &[PublicKey]) -> Result<Self, Problem> {
        Verifier::new(keys).verify(kind, line)
    }
}

impl<'a> Verifier<'a> {
    pub fn new(keys: &'a [PublicKey]) -> Self {
        Self { keys, last_good: None }
    }

    pub fn verify(&mut self, kind: Kind, line: &[u8]) -> Result<Link, Problem> {
        let claim = Claim::parse(kind, line).ok_or(Problem::Changed)?;
        let hash = Digest::of(claim.signed);
        let root = claim.proof.map_or(Some(hash), |steps| proof::root(hash, steps)).ok_or(Problem::Changed)?;
        let signed = Some((kind, claim.key, root, claim.signature));
        if self.last_good != signed && !claim.key.signed(kind.purpose(), root, &claim.signature) {
            return Err(Problem::Changed);
        }
        self.last_good = signed;
        let key_age = self.keys.iter().position(|key| *key == claim.key).ok_or(Problem::OtherKey(claim.key))?;
        let format = claim.signed.strip_prefix(r#"{"format":"#).and_then(|rest| rest.split(',').next());
        if format != Some(FORMAT) {
            return Err(Problem::NewerFormat);
        }
        Ok(Link { head: Head { id: claim.id, hash }, target: claim.target, key_age })
    }
}

impl<'a> Claim<'a> {
    pub fn parse(kind: Kind, line: &'a [u8]) -> Option<Self> {
        let mut rest = str::from_utf8(line).ok()?.strip_suffix("}\n")?;
        let signature = pop_member(&mut rest, "signature")?.parse().ok()?;
        let proof = pop_member(&mut rest, "proof");
        let signed = rest;
        let target = pop_member(&mut rest, kind.target_name())?.parse().ok()?;
        let id = ReceiptId::parse(pop_member(&mut rest, "id")?)?;
        let key = pop_member(&mut rest, "key")?.parse().ok()?;
        Some(Self { id, signed, key, target, proof, signature })
    }
}

/// Takes `,"name":"value"` off the end of `text`.
fn pop_member<'a>(text: &mut &'a str, name: &str) -> Option<&'a str> {
    let (rest, value) = text.strip_suffix('"')?.rsplit_once('"')?;
    *text = rest.strip_suffix("\":")?.strip_suffix(name)?.strip_suffix(",\"")?;
    Some(value)
}
