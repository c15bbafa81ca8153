//! Sign-in and upstream credentials, against a real OpenID provider. First run `npm ci` in `tests/provider`.
#![cfg(test)]

mod challenges;
mod keys;
mod kubernetes;
mod provider;
mod sign_in;
mod upstream;

use std::time::Duration;

use warden_config::Issuer;

use crate::provider::Provider;

const AUDIENCE: &str = "https://warden.test/mcp";
const OPENID: &str = "/.well-known/openid-configuration";

fn issuer(url: &str) -> Issuer {
    Issuer {
        issuer: url.to_owned(),
        audience: AUDIENCE.to_owned(),
        server: None,
        jwks_url: None,
        ca_file: None,
        jwks_token_file: None,
        agent_claim: "client_id".to_owned(),
        agents: [("coder-app".to_owned(), "coder".to_owned())].into(),
        user_claim: "sub".to_owned(),
        scopes: Vec::new(),
    }
}

/// A token for alice, with more parameters for the provider's `password` grant.
async fn alice(provider: &Provider, parameters: &[(&str, &str)]) -> String {
    provider.sign_in("alice", AUDIENCE, parameters).await
}

/// Waits for work that goes on in the background.
async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("it never happened");
}
