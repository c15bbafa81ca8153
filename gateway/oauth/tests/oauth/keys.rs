use std::sync::Arc;

use jiff::{Timestamp, ToSpan as _};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use warden_config::Issuer;
use warden_oauth::{Destination::Gateway, Rejection, Verifier};

use crate::{OPENID, alice, eventually, issuer, provider::Provider};

/// A provider, a verifier that has seen a token from it, that token, and when.
async fn signed_in() -> (Provider, Verifier, String, Timestamp) {
    let provider = Provider::start().await;
    let verifier = Verifier::new(&[issuer(&provider.url)]).unwrap();
    let (token, now) = (alice(&provider, &[]).await, Timestamp::now());
    verifier.verify(&token, Gateway, now).await.unwrap();
    (provider, verifier, token, now)
}

/// What a verifier that has just started makes of `token`.
async fn afresh(settings: Issuer, token: &str) -> Result<(), Rejection> {
    Verifier::new(&[settings]).unwrap().verify(token, Gateway, Timestamp::now()).await.map(drop)
}

async fn publish(provider: &Provider, path: &str, body: Value) {
    provider.control("override", json!({"path": path, "status": 200, "body": body})).await;
}

#[tokio::test]
async fn a_new_key_is_fetched_once_for_all_who_wait() {
    let (provider, verifier, old, now) = signed_in().await;
    provider.control("rotate", json!({})).await;
    let (verifier, new) = (Arc::new(verifier), alice(&provider, &[]).await);

    let mut callers = JoinSet::new();
    for _ in 0..50 {
        let (verifier, new) = (Arc::clone(&verifier), new.clone());
        callers.spawn(async move { verifier.verify(&new, Gateway, now).await.unwrap() });
    }
    callers.join_all().await;
    verifier.verify(&old, Gateway, now).await.unwrap();
    assert_eq!(provider.requests("/jwks").await, 2);
}

#[tokio::test]
async fn unknown_keys_cannot_flood_the_issuer() {
    let (provider, verifier, _, now) = signed_in().await;
    for second in 0..10 {
        let token = alice(&provider, &[("header", &json!({"kid": format!("unknown-{second}")}).to_string())]).await;
        assert!(matches!(verifier.verify(&token, Gateway, now + second.seconds()).await, Err(Rejection::Invalid(_))));
    }
    assert_eq!(provider.requests("/jwks").await, 1 + 2);
}

#[tokio::test]
async fn a_withdrawn_key_stops_working_after_a_background_refresh() {
    let (provider, verifier, token, now) = signed_in().await;
    provider.control("revoke", json!({})).await;
    verifier.verify(&token, Gateway, now + 4.minutes()).await.unwrap();
    assert_eq!(provider.requests("/jwks").await, 1);

    let later = now + 5.minutes();
    verifier.verify(&token, Gateway, later).await.expect("the caller does not wait for the refresh");
    eventually(async || matches!(verifier.verify(&token, Gateway, later).await, Err(Rejection::Invalid(_)))).await;
    verifier.verify(&alice(&provider, &[]).await, Gateway, later).await.unwrap();
}

#[tokio::test]
async fn a_quiet_gateway_does_not_honour_a_withdrawn_key_even_once() {
    let (provider, verifier, token, now) = signed_in().await;
    provider.control("revoke", json!({})).await;
    assert!(matches!(verifier.verify(&token, Gateway, now + 10.minutes()).await, Err(Rejection::Invalid(_))));
}

#[tokio::test]
async fn known_keys_outlast_an_outage_by_an_hour() {
    let (provider, verifier, token, now) = signed_in().await;
    let unseen = alice(&provider, &[]).await;
    provider.control("rotate", json!({})).await;
    let rotated = alice(&provider, &[]).await;
    provider.stop().await;

    verifier.verify(&token, Gateway, now + 30.minutes()).await.unwrap();
    verifier.verify(&unseen, Gateway, now + 59.minutes()).await.unwrap();
    assert!(matches!(verifier.verify(&rotated, Gateway, now + 59.minutes()).await, Err(Rejection::Unavailable(_))));
    assert!(matches!(verifier.verify(&token, Gateway, now + 60.minutes()).await, Err(Rejection::Unavailable(_))));
}

#[tokio::test]
async fn a_provider_that_is_down_at_the_start_is_tried_again_after_a_pause() {
    let provider = Provider::start().await;
    let verifier = Verifier::new(&[issuer(&provider.url)]).unwrap();
    let (token, now) = (alice(&provider, &[]).await, Timestamp::now());
    provider.control("override", json!({"path": "/jwks", "status": 503})).await;
    assert!(matches!(verifier.verify(&token, Gateway, now).await, Err(Rejection::Unavailable(_))));

    provider.control("override", json!({"path": "/jwks"})).await;
    assert!(matches!(verifier.verify(&token, Gateway, now + 4.seconds()).await, Err(Rejection::Unavailable(_))));
    verifier.verify(&token, Gateway, now + 5.seconds()).await.unwrap();
    assert_eq!(provider.requests("/jwks").await, 2);
}

#[tokio::test]
async fn metadata_is_found_in_both_places_and_must_name_its_issuer() {
    let provider = Provider::start().await;
    let tenant = format!("{}/tenant/", provider.url);
    let token = alice(&provider, &[("claims", &json!({"iss": tenant}).to_string())]).await;
    let jwks_uri = format!("{}/jwks", provider.url);

    for path in [&format!("/tenant{OPENID}"), "/.well-known/oauth-authorization-server/tenant"] {
        publish(&provider, path, json!({"issuer": tenant, "jwks_uri": jwks_uri})).await;
        afresh(issuer(&tenant), &token).await.expect(path);
        publish(&provider, path, json!({"issuer": provider.url, "jwks_uri": jwks_uri})).await;
        assert!(matches!(afresh(issuer(&tenant), &token).await, Err(Rejection::Unavailable(_))), "{path}");
    }
    afresh(Issuer { jwks_url: jwks_uri.parse().ok(), ..issuer(&tenant) }, &token).await.unwrap();
}

#[tokio::test]
async fn a_key_verifies_only_what_it_is_published_for() {
    let provider = Provider::start().await;
    let token = alice(&provider, &[]).await;
    let key = provider.get("/jwks").await["keys"][0].clone();

    for (member, value, usable) in [
        ("alg", json!("RS256"), true),
        ("alg", json!("PS256"), false),
        ("use", json!("enc"), false),
        ("key_ops", json!(["verify"]), true),
        ("key_ops", json!(["encrypt"]), false),
    ] {
        let mut key = key.clone();
        key[member] = value;
        let keys = json!([{"kty": "AKP", "pub": "AA"}, {"kty": "oct", "k": "AA"}, {"kty": "RSA", "n": "!"}, 7, key]);
        publish(&provider, "/jwks", json!({"keys": keys})).await;
        assert_eq!(afresh(issuer(&provider.url), &token).await.is_ok(), usable, "{key}");
    }
}

#[tokio::test]
async fn keys_behind_a_redirect_or_in_a_huge_answer_are_not_read() {
    let provider = Provider::start().await;
    let token = alice(&provider, &[]).await;
    let mut keys = provider.get("/jwks").await;
    let outcome = async || afresh(issuer(&provider.url), &token).await;

    for (padding, fits) in [(1 << 19, true), (1 << 20, false)] {
        keys["padding"] = json!(" ".repeat(padding));
        publish(&provider, "/jwks", keys.clone()).await;
        assert_eq!(outcome().await.is_ok(), fits);
    }
    provider.control("override", json!({"path": "/jwks", "status": 302, "headers": {"location": "/moved"}})).await;
    assert!(matches!(outcome().await, Err(Rejection::Unavailable(_))));
    assert_eq!(provider.requests("/moved").await, 0);
}
