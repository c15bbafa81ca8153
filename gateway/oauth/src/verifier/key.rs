use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, crypto,
    jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse},
};
use serde::Deserialize as _;
use serde_json::Value;
use warden_model::Digest;

use super::jwt::{Jwt, former_name};

/// A token without a `kid` fits many keys, and each try costs a signature check.
const MAX_TRIES: usize = 8;

/// A public key that an issuer signs with.
pub struct Key {
    pub fingerprint: Digest,
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    material: DecodingKey,
}

impl Key {
    /// `None` for a key that is symmetric, malformed, of an unknown type or not meant for signatures.
    pub fn parse(json: &Value) -> Option<Self> {
        let mut renamed = json.clone();
        if let Some(Value::String(algorithm)) = renamed.get_mut("alg") {
            *algorithm = former_name(algorithm).to_owned();
        }
        let jwk = Jwk::deserialize(&renamed).ok()?;
        let declared = &jwk.common;
        if declared.public_key_use.as_ref().is_some_and(|purpose| *purpose != PublicKeyUse::Signature)
            || declared.key_operations.as_ref().is_some_and(|allowed| !allowed.contains(&KeyOperations::Verify))
        {
            return None;
        }
        let mut algorithms = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => AlgorithmFamily::Rsa.algorithms().to_vec(),
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => vec![Algorithm::ES256],
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => vec![Algorithm::ES384],
            AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => vec![Algorithm::EdDSA],
            _ => return None,
        };
        algorithms.retain(|&algorithm| declared.key_algorithm.is_none_or(|only| only == algorithm.into()));
        Some(Self {
            fingerprint: Digest::of(json.to_string()),
            id: declared.key_id.clone(),
            algorithms,
            material: DecodingKey::from_jwk(&jwk).ok()?,
        })
    }

    /// The fingerprint of the one among `keys` that signed `jwt`.
    pub fn find_signer(keys: &[Self], jwt: &Jwt<'_>) -> Option<Digest> {
        (keys.iter())
            .filter(|key| key.algorithms.contains(&jwt.algorithm))
            .filter(|key| jwt.key_id.is_none() || key.id.is_none() || jwt.key_id == key.id)
            .take(MAX_TRIES)
            .find(|key| {
                crypto::verify(jwt.signature, jwt.message.as_bytes(), &key.material, jwt.algorithm).unwrap_or(false)
            })
            .map(|key| key.fingerprint)
    }
}
