//! Unguessable text.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use warden_model::Secret;
use warden_registry::SigningKey;

pub const TOKEN_PREFIX: &str = "wdn_";
pub const TOKEN_LENGTH: usize = TOKEN_PREFIX.len() + 64;

/// 128 bits, in hex.
pub fn id() -> String {
    hex::encode(bytes::<16>())
}

/// A credential. Its prefix lets scanners, and Warden's own masking, recognise it.
pub fn token() -> Secret {
    Secret::new(format!("{TOKEN_PREFIX}{}", hex::encode(bytes::<32>())))
}

pub fn seed() -> Secret {
    Secret::new(format!("{}{}", SigningKey::PREFIX, BASE64_URL_SAFE_NO_PAD.encode(bytes::<32>())))
}

#[expect(clippy::expect_used, reason = "on Linux, getrandom waits for entropy and cannot fail")]
pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}
