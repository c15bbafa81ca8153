use std::{sync::Arc, time::Duration};

use jsonwebtoken::dangerous::insecure_decode_claims;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time};
use warden_config::{Grant, OAuth, Resource};
use warden_model::Secret;
use warden_oauth::{Error, Subject, TokenSource};

use crate::{
    AUDIENCE, alice, eventually,
    provider::{CLIENT_ID, CLIENT_SECRET, Provider},
};

const SERVER: &str = "https://crm.test/mcp";

fn settings(provider_url: &str, grant: Grant) -> OAuth {
    OAuth {
        grant,
        token_url: format!("{provider_url}/token").parse().unwrap(),
        client_id: CLIENT_ID.to_owned(),
        client_secret: Secret::new(CLIENT_SECRET),
        scopes: vec!["read".to_owned(), "write".to_owned()],
        audience: None,
        resource: Resource::ServerUrl,
    }
}

fn source(settings: &OAuth) -> TokenSource {
    TokenSource::new(settings, &SERVER.parse().unwrap(), None)
}

async fn start(grant: Grant) -> (Provider, TokenSource) {
    let provider = Provider::start().await;
    let source = source(&settings(&provider.url, grant));
    (provider, source)
}

fn subject<'a>(user: &'a str, token: &'a str) -> Subject<'a> {
    Subject { issuer: "https://login.test", user, agent: "coder", token }
}

fn claims(token: &Secret) -> Value {
    insecure_decode_claims(token.expose()).unwrap()
}

async fn answer(provider: &Provider, status: u16, body: Value) {
    provider.control("override", json!({"path": "/token", "status": status, "body": body})).await;
}

async fn restore(provider: &Provider) {
    provider.control("override", json!({"path": "/token"})).await;
}

async fn skip(seconds: u64) {
    time::pause();
    time::advance(Duration::from_secs(seconds)).await;
    time::resume();
}

#[tokio::test]
async fn all_callers_share_one_request_for_client_credentials() {
    let (provider, source) = start(Grant::ClientCredentials).await;
    let source = Arc::new(source);
    let mut callers = JoinSet::new();
    for _ in 0..50 {
        let source = Arc::clone(&source);
        callers.spawn(async move { source.token(None).await.unwrap() });
    }
    let tokens = callers.join_all().await;
    let token = source.token(Some(subject("alice", "the token of alice"))).await.unwrap();
    assert!(tokens.iter().all(|other| *other == token));
    assert_eq!(provider.requests("/token").await, 1);

    let claims = claims(&token);
    assert_eq!([&claims["sub"], &claims["aud"], &claims["scope"]], [CLIENT_ID, SERVER, "read write"]);
}

#[tokio::test]
async fn the_resource_is_the_servers_url_without_credentials() {
    let provider = Provider::start().await;
    for (url, resource) in [("https://CRM.test", "https://crm.test"), ("https://a:b@crm.test/mcp?key=c#d", SERVER)] {
        let source = TokenSource::new(&settings(&provider.url, Grant::ClientCredentials), &url.parse().unwrap(), None);
        assert_eq!(claims(&source.token(None).await.unwrap())["aud"], resource);
    }
}

#[tokio::test]
async fn each_caller_gets_a_token_of_their_own_in_exchange() {
    let provider = Provider::start().await;
    let source = source(&OAuth { audience: Some("crm".to_owned()), ..settings(&provider.url, Grant::TokenExchange) });
    for user in ["alice", "bob"] {
        let jwt = provider.sign_in(user, AUDIENCE, &[]).await;
        let caller = subject(user, &jwt);
        let token = source.token(Some(caller)).await.unwrap();
        assert_eq!(["sub", "aud", "client_id"].map(|name| claims(&token)[name].clone()), [user, "crm", CLIENT_ID]);

        let refreshed = provider.sign_in(user, AUDIENCE, &[]).await;
        assert_eq!(source.token(Some(subject(user, &refreshed))).await.unwrap(), token);
        for other in [Subject { agent: "reviewer", ..caller }, Subject { issuer: "https://partner.test", ..caller }] {
            assert_ne!(source.token(Some(other)).await.unwrap(), token);
        }
    }
    assert_eq!(claims(&source.gateway_token().await.unwrap())["sub"], CLIENT_ID);
    assert_eq!(source.token(None).await, Err(Error::SignInRequired));
}

#[tokio::test]
async fn a_rejected_token_is_replaced_once() {
    for grant in [Grant::ClientCredentials, Grant::TokenExchange] {
        let (provider, source) = start(grant).await;
        let jwt = alice(&provider, &[]).await;
        let token = async || source.token(Some(subject("alice", &jwt))).await.unwrap();
        let first = token().await;
        source.reject(&first);
        let second = token().await;
        assert_ne!(first, second);
        source.reject(&first);
        assert_eq!(token().await, second);
    }
}

#[tokio::test]
async fn a_token_is_renewed_in_the_background_and_used_until_it_expires() {
    let (provider, source) = start(Grant::ClientCredentials).await;
    answer(&provider, 200, json!({"access_token": "first", "token_type": "bearer", "expires_in": "1000"})).await;
    let token = async || source.token(None).await.map(|token| token.expose().to_owned());
    assert_eq!(token().await.unwrap(), "first");

    answer(&provider, 200, json!({"access_token": "second", "expires_in": 1000})).await;
    skip(760).await;
    assert_eq!(token().await.unwrap(), "first");
    eventually(async || token().await.unwrap() == "second").await;
    assert_eq!(source.recent_tokens(None), ["first", "second"].map(Secret::new), "a server may yet quote either");

    answer(&provider, 503, json!({})).await;
    skip(760).await;
    eventually(async || token().await.unwrap() == "second" && provider.requests("/token").await > 2).await;
    provider.stop().await;
    skip(235).await;
    assert!(token().await.is_err());
}

#[tokio::test]
async fn a_failure_is_repeated_for_a_moment_unless_the_caller_signs_in_again() {
    let (provider, source) = start(Grant::TokenExchange).await;
    for _ in 0..5 {
        let outcome = source.token(Some(subject("alice", "not from this provider"))).await;
        assert!(matches!(outcome, Err(Error::Refused { code: "invalid_grant", .. })), "{outcome:?}");
    }
    assert_eq!(provider.requests("/token").await, 1);
    source.token(Some(subject("alice", &alice(&provider, &[]).await))).await.unwrap();

    answer(&provider, 503, json!({})).await;
    assert!(source.gateway_token().await.unwrap_err().to_string().ends_with("/token answered 503 Service Unavailable"));
    restore(&provider).await;
    skip(5).await;
    source.gateway_token().await.unwrap();
}

#[tokio::test]
async fn the_callers_own_token_is_never_returned() {
    let provider = Provider::start().await;
    let (jwt, newer) = (alice(&provider, &[]).await, alice(&provider, &[]).await);
    for echo in [jwt.clone(), format!("wrapped:{jwt}")] {
        answer(&provider, 200, json!({"access_token": echo, "token_type": "Bearer"})).await;
        let shared = source(&settings(&provider.url, Grant::ClientCredentials));
        assert_eq!(shared.token(Some(subject("alice", &jwt))).await, Err(Error::Passthrough));

        let source = source(&settings(&provider.url, Grant::TokenExchange));
        assert_eq!(source.token(Some(subject("alice", &jwt))).await, Err(Error::Passthrough));
        restore(&provider).await;
        assert!(!source.token(Some(subject("alice", &newer))).await.unwrap().expose().contains(&jwt));
    }
}

#[tokio::test]
async fn the_secret_moves_to_the_form_for_a_provider_that_refuses_basic() {
    let (provider, source) = start(Grant::ClientCredentials).await;
    provider.control("override", json!({"path": "/token", "if_authorization": "Basic", "status": 401})).await;
    source.reject(&source.token(None).await.unwrap());
    source.token(None).await.unwrap();
    assert_eq!(provider.requests("/token").await, 2 + 1);
}

#[tokio::test]
async fn bad_answers_become_errors_that_quote_nothing() {
    let provider = Provider::start().await;
    let good = settings(&provider.url, Grant::ClientCredentials);
    let wrong = source(&OAuth { client_secret: Secret::new("wrong"), ..good.clone() }).token(None).await.unwrap_err();
    assert!(wrong.to_string().ends_with("(invalid_client): check `client_id` and `client_secret`"), "{wrong}");

    let refresh_token = "urn:ietf:params:oauth:token-type:refresh_token";
    for (status, body, reason) in [
        (400, json!({"error": "invalid_scope", "error_description": CLIENT_SECRET}), "check `scopes`"),
        (400, json!({"error": CLIENT_SECRET}), "answered 400"),
        (200, json!(CLIENT_SECRET), "did not send an access token"),
        (200, json!({"access_token": ""}), "other than a bearer"),
        (200, json!({"access_token": "a\r\nb: c"}), "other than a bearer"),
        (200, json!({"access_token": "a", "token_type": "DPoP"}), "other than a bearer"),
        (200, json!({"access_token": "a", "issued_token_type": refresh_token}), "other than a bearer"),
    ] {
        answer(&provider, status, body).await;
        let error = source(&good).token(None).await.unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
        assert!(!format!("{error:?}").contains(CLIENT_SECRET));
    }
    answer(&provider, 200, json!({"access_token": "a", "expires_in": u64::MAX})).await;
    assert_eq!(source(&good).token(None).await.unwrap().expose(), "a");
}

#[tokio::test]
async fn the_secret_goes_only_where_the_operator_said() {
    let (provider, source) = start(Grant::ClientCredentials).await;
    provider.control("override", json!({"path": "/token", "status": 307, "headers": {"location": "/moved"}})).await;
    assert!(source.token(None).await.unwrap_err().to_string().contains("answered 307"));
    assert_eq!(provider.requests("/moved").await, 0);
}
