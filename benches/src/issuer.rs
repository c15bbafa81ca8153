//! Stands for an identity provider.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::{Value, json};

use crate::Result;

/// Where the upstream publishes the key.
pub const KEYS_PATH: &str = "/keys";
const ISSUER: &str = "https://login.example.com";
const AUDIENCE: &str = "https://warden.example.com";

pub fn keys() -> Result<Value> {
    let x = BASE64.encode(key()?.public_key());
    Ok(json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "kid": "only", "x": x}]}))
}

/// The `jwt` block that lets [`token`] sign in as `agent`.
pub fn config(keys_url: &str, agent: &str) -> Value {
    json!([{"issuer": ISSUER, "audience": AUDIENCE, "jwks_url": keys_url, "agents": {"load": agent}}])
}

pub fn token() -> Result<String> {
    let expires = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() + 3600;
    let header = json!({"alg": "EdDSA", "kid": "only"});
    let claims = json!({"iss": ISSUER, "aud": AUDIENCE, "sub": "load", "exp": expires});
    let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    Ok(format!("{signed}.{}", BASE64.encode(key()?.sign(signed.as_bytes()))))
}

fn key() -> Result<Ed25519KeyPair> {
    Ok(Ed25519KeyPair::from_seed_unchecked(&[1; 32])?)
}
