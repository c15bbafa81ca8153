use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use jsonwebtoken::{Algorithm, AlgorithmFamily};
use serde_json::{Map, Value};
use warden_model::json::deserialize;

use super::Rejection;

const MAX_LENGTH: usize = 32 << 10;

/// A token taken apart. Nothing in it is verified.
pub struct Jwt<'a> {
    pub algorithm: Algorithm,
    pub key_id: Option<String>,
    pub claims: Value,
    /// The part that `signature` covers.
    pub message: &'a str,
    pub signature: &'a str,
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Result<Self, Rejection> {
        if token.len() > MAX_LENGTH {
            return Err(Rejection::invalid("the token is longer than 32 KiB"));
        }
        let malformed = || Rejection::invalid("the token is not a JWT");
        let (message, signature) = token.rsplit_once('.').ok_or_else(malformed)?;
        let (header, claims) = message.split_once('.').ok_or_else(malformed)?;
        let (header, claims) = object(header).zip(object(claims)).ok_or_else(malformed)?;

        if header.get("crit").is_some() {
            return Err(Rejection::invalid("the token depends on an extension (`crit`) that Warden does not know"));
        }
        let algorithm = (header["alg"].as_str())
            .and_then(|name| former_name(name).parse::<Algorithm>().ok())
            .filter(|algorithm| algorithm.family() != AlgorithmFamily::Hmac)
            .ok_or_else(|| Rejection::invalid("the token must be signed with RSA, ES256, ES384 or EdDSA"))?;
        let key_id = header["kid"].as_str().map(str::to_owned);
        Ok(Self { algorithm, key_id, claims, message, signature })
    }
}

/// RFC 9864 calls EdDSA on this curve `Ed25519`, which jsonwebtoken does not know.
pub fn former_name(algorithm: &str) -> &str {
    if algorithm == "Ed25519" { "EdDSA" } else { algorithm }
}

fn object(part: &str) -> Option<Value> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(part).ok()?;
    deserialize::<Map<_, _>>(&json).ok().map(Value::Object)
}
