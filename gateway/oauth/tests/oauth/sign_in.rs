use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use jiff::{Timestamp, ToSpan as _};
use jsonwebtoken::{Algorithm, EncodingKey, crypto};
use serde_json::{Value, json};
use warden_config::Issuer;
use warden_oauth::{Destination::Gateway, Error, Rejection, Verifier};

use crate::{AUDIENCE, alice, issuer, provider::Provider};

async fn refusal(verifier: &Verifier, token: &str) -> String {
    match verifier.verify(token, Gateway, Timestamp::now()).await {
        Err(Rejection::Invalid(message)) => message,
        other => panic!("not refused as invalid: {other:?}"),
    }
}

async fn with_claims(provider: &Provider, claims: Value) -> String {
    alice(provider, &[("claims", &claims.to_string())]).await
}

fn encoded(part: &Value) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(part.to_string())
}

#[tokio::test]
async fn a_good_token_names_its_agent_and_user_with_every_algorithm() {
    let provider = Provider::start().await;
    let verifier = Verifier::new(&[issuer(&provider.url)]).unwrap();
    assert_eq!(provider.get("/test/requests").await, json!({}));

    let expires = Timestamp::from_second(Timestamp::now().as_second() + 600).unwrap();
    let claims = json!({"exp": expires.as_second(), "aud": ["another", AUDIENCE]}).to_string();
    for alg in ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"] {
        for header in ["{}", r#"{"kid": null}"#] {
            let token = alice(&provider, &[("alg", alg), ("claims", &claims), ("header", header)]).await;
            let identity = verifier.verify(&token, Gateway, Timestamp::now()).await.expect(alg);
            assert_eq!((&*identity.issuer, &*identity.agent, &*identity.user), (&*provider.url, "coder", "alice"));
            assert_eq!(identity.expires, expires);
        }
    }
    assert_eq!(provider.requests("/jwks").await, 1);
}

#[tokio::test]
async fn each_wrong_claim_is_refused_for_its_own_reason() {
    let provider = Provider::start().await;
    let verifier = Verifier::new(&[issuer(&provider.url)]).unwrap();
    verifier.verify(&with_claims(&provider, json!({})).await, Gateway, Timestamp::now()).await.unwrap();

    let now = Timestamp::now().as_second();
    for (claims, reason) in [
        (json!({"aud": format!("{AUDIENCE}/files")}), "audience must include https://warden.test/mcp"),
        (json!({"aud": format!("another {AUDIENCE}")}), "audience"),
        (json!({"aud": []}), "audience"),
        (json!({"iss": format!("{}/", provider.url)}), "issuer is not listed"),
        (json!({"iss": [provider.url]}), "issuer is not listed"),
        (json!({"iss": null}), "issuer is not listed"),
        (json!({"exp": now - 60}), "expired"),
        (json!({"exp": null}), "`exp` claim is missing"),
        (json!({"exp": "never"}), "`exp` claim"),
        (json!({"exp": 1e300}), "`exp` claim"),
        (json!({"nbf": now + 3600}), "not valid yet"),
        (json!({"nbf": "now"}), "`nbf` claim"),
        (json!({"sub": null}), "no `sub` claim"),
        (json!({"sub": ""}), "`sub` must be printable"),
        (json!({"sub": ["alice"]}), "`sub` must be printable"),
        (json!({"sub": "alice\u{1b}[2J"}), "`sub` must be printable"),
        (json!({"sub": "a".repeat(1025)}), "`sub` must be printable"),
        (json!({"client_id": null}), "no `client_id` claim"),
        (json!({"client_id": "coder"}), "`client_id` is not listed in its issuer's `agents`"),
    ] {
        let message = refusal(&verifier, &with_claims(&provider, claims.clone()).await).await;
        assert!(message.contains(reason), "{claims}: {message}");
    }
}

#[tokio::test]
async fn a_token_that_the_issuer_did_not_sign_is_refused() {
    let provider = Provider::start().await;
    let verifier = Verifier::new(&[issuer(&provider.url)]).unwrap();
    let good = alice(&provider, &[]).await;
    verifier.verify(&good, Gateway, Timestamp::now()).await.unwrap();
    let [header, claims, signature] = good.split('.').collect::<Vec<_>>().try_into().unwrap();

    for alg in ["none", "None", ""] {
        let unsigned = format!("{}.{claims}.", encoded(&json!({"alg": alg})));
        assert!(refusal(&verifier, &unsigned).await.contains("must be signed with"));
    }

    let public_key = &provider.get("/jwks").await["keys"][0];
    let message = format!("{}.{claims}", encoded(&json!({"alg": "HS256", "kid": public_key["kid"]})));
    let modulus = BASE64_URL_SAFE_NO_PAD.decode(public_key["n"].as_str().unwrap()).unwrap();
    let mac = crypto::sign(message.as_bytes(), &EncodingKey::from_secret(&modulus).unwrap(), Algorithm::HS256).unwrap();
    assert!(refusal(&verifier, &format!("{message}.{mac}")).await.contains("must be signed with"));

    let bob = provider.sign_in("bob", AUDIENCE, &[]).await;
    let spliced = format!("{header}.{}.{signature}", bob.split('.').nth(1).unwrap());
    for forged in [spliced, format!("{header}.{claims}."), format!("{good}=")] {
        assert!(refusal(&verifier, &forged).await.contains("not signed by"));
    }

    let critical = alice(&provider, &[("header", r#"{"crit": ["b64"], "b64": true}"#)]).await;
    assert!(refusal(&verifier, &critical).await.contains("`crit`"));
}

#[tokio::test]
async fn text_that_is_no_jwt_is_refused() {
    let verifier = Verifier::new(&[]).unwrap();
    let header = encoded(&json!({"alg": "RS256"}));
    let deep = BASE64_URL_SAFE_NO_PAD.encode(r#"{"a":"#.repeat(4000));
    // serde_json would read the string as JSON, with a fresh limit on depth.
    let reserved = encoded(&json!({"a": {"$serde_json::private::RawValue": "[]"}}));
    let parts = [deep, reserved, encoded(&json!([]))].map(|claims| format!("{header}.{claims}.x"));
    for text in ["", ".", "..", "é.é.é", "a.b.c.d.e", &parts[0], &parts[1], &parts[2]] {
        assert_eq!(refusal(&verifier, text).await, "the token is not a JWT");
    }
    assert_eq!(refusal(&verifier, &"a".repeat(40_000)).await, "the token is longer than 32 KiB");
}

#[tokio::test]
async fn one_issuer_cannot_sign_for_another() {
    let (first, second) = tokio::join!(Provider::start(), Provider::start());
    let verifier = Verifier::new(&[issuer(&first.url), issuer(&second.url)]).unwrap();
    for provider in [&first, &second] {
        assert_eq!(
            verifier.verify(&alice(provider, &[]).await, Gateway, Timestamp::now()).await.unwrap().issuer,
            provider.url
        );
    }
    let crossed = with_claims(&second, json!({"iss": first.url})).await;
    assert!(refusal(&verifier, &crossed).await.contains("not signed by"));
}

#[tokio::test]
async fn each_audience_of_an_issuer_has_its_own_agents() {
    let provider = Provider::start().await;
    let agents = [("coder-app".to_owned(), "builder".to_owned())].into();
    let builds = Issuer { audience: "builds".to_owned(), agents, ..issuer(&provider.url) };
    let verifier = Verifier::new(&[issuer(&provider.url), builds]).unwrap();
    for (audience, agent) in [(AUDIENCE, "coder"), ("builds", "builder")] {
        let token = with_claims(&provider, json!({"aud": audience})).await;
        assert_eq!(verifier.verify(&token, Gateway, Timestamp::now()).await.unwrap().agent, agent);
    }
    let metadata: Value = serde_json::from_str(&verifier.resource_metadata(AUDIENCE).unwrap()).unwrap();
    assert_eq!(metadata["authorization_servers"], json!([provider.url]));
}

#[tokio::test]
async fn a_cached_token_is_good_only_between_its_times() {
    let provider = Provider::start().await;
    let verifier = Verifier::new(&[issuer(&provider.url)]).unwrap();
    let start = Timestamp::from_second(1_800_000_000).unwrap();
    let token = with_claims(&provider, json!({"nbf": start.as_second(), "exp": start.as_second() + 60})).await;

    let first = verifier.verify(&token, Gateway, start).await.unwrap();
    for (offset, good) in [(-31, false), (-30, true), (89, true), (90, false)] {
        let repeat = verifier.verify(&token, Gateway, start + offset.seconds()).await;
        assert_eq!(repeat.is_ok(), good, "at {offset} s");
        assert!(repeat.iter().all(|identity| std::sync::Arc::ptr_eq(identity, &first)));
    }
}

#[tokio::test]
async fn every_configured_scope_is_needed() {
    let provider = Provider::start().await;
    let scopes = vec!["mcp".to_owned(), "tools:call".to_owned()];
    let verifier = Verifier::new(&[Issuer { scopes: scopes.clone(), ..issuer(&provider.url) }]).unwrap();
    for (claims, enough) in [
        (json!({"scope": "tools:call openid mcp"}), true),
        (json!({"scp": "mcp tools:call"}), true),
        (json!({"scp": ["mcp", "tools:call"]}), true),
        (json!({"scope": "mcp tools:caller"}), false),
        (json!({}), false),
    ] {
        let outcome = verifier.verify(&with_claims(&provider, claims.clone()).await, Gateway, Timestamp::now()).await;
        assert_eq!(outcome.err(), (!enough).then(|| Rejection::InsufficientScope(scopes.clone())), "{claims}");
    }
}

#[tokio::test]
async fn an_unverified_email_names_nobody() {
    let provider = Provider::start().await;
    let verifier = Verifier::new(&[Issuer { user_claim: "email".to_owned(), ..issuer(&provider.url) }]).unwrap();
    for (flag, good) in [(json!(true), true), (json!(null), true), (json!(false), false), (json!("false"), false)] {
        let token = with_claims(&provider, json!({"email": "alice@example.com", "email_verified": flag})).await;
        assert_eq!(verifier.verify(&token, Gateway, Timestamp::now()).await.is_ok(), good, "{flag}");
    }
}

#[test]
fn settings_that_cannot_work_stop_the_start() {
    let error = |issuers: &[Issuer]| Verifier::new(issuers).err();
    let good = issuer("https://login.test");
    assert_eq!(error(std::slice::from_ref(&good)), None);
    assert_eq!(error(&[issuer("cluster")]), Some(Error::NoJwksUrl("cluster".to_owned())));
    assert_eq!(error(&[Issuer { jwks_url: "https://login.test/keys".parse().ok(), ..issuer("cluster") }]), None);

    let empty = tempfile::NamedTempFile::new().unwrap();
    let message = error(&[Issuer { ca_file: Some(empty.path().to_owned()), ..good }]).unwrap().to_string();
    assert!(message.ends_with("`ca_file` must hold certificates in PEM"), "{message}");
}
