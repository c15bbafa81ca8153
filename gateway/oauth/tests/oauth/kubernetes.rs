use std::fs;

use jiff::Timestamp;
use reqwest::Certificate;
use serde_json::json;
use warden_config::Issuer;
use warden_oauth::{Destination::Gateway, Rejection, Verifier};

use crate::{AUDIENCE, OPENID, issuer, provider::Provider};

const ACCOUNT: &str = "system:serviceaccount:agents:coder";

#[tokio::test]
async fn a_service_account_signs_in_with_keys_behind_a_private_root_and_a_token() {
    let folder = tempfile::tempdir().unwrap();
    let [ca_file, tls_file, token_file] = ["ca.crt", "tls.pem", "token"].map(|name| folder.path().join(name));
    let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(&ca_file, tls.cert.pem()).unwrap();
    fs::write(&tls_file, tls.cert.pem() + &tls.signing_key.serialize_pem()).unwrap();
    fs::write(&token_file, "first\n").unwrap();
    let options = ["--tls", tls_file.to_str().unwrap(), "--token-file", token_file.to_str().unwrap()];
    let provider = Provider::start_with(&options, Certificate::from_der(tls.cert.der()).ok()).await;

    let claims = json!({
        "aud": [AUDIENCE],
        "client_id": null,
        "kubernetes.io": {"namespace": "agents", "pod": {"name": "coder-0"}, "serviceaccount": {"name": "coder"}},
    });
    let claims = claims.to_string();
    let projected = async || provider.sign_in(ACCOUNT, AUDIENCE, &[("claims", &claims)]).await;
    let settings = Issuer {
        ca_file: Some(ca_file),
        jwks_token_file: Some(token_file.clone()),
        agent_claim: "sub".to_owned(),
        agents: [(ACCOUNT.to_owned(), "coder".to_owned())].into(),
        user_claim: "/kubernetes.io/pod/name".to_owned(),
        ..issuer(&provider.url)
    };

    for lacking in [Issuer { ca_file: None, ..settings.clone() }, Issuer { jwks_token_file: None, ..settings.clone() }]
    {
        let outcome = Verifier::new(&[lacking]).unwrap().verify(&projected().await, Gateway, Timestamp::now()).await;
        assert!(matches!(outcome, Err(Rejection::Unavailable(_))), "{outcome:?}");
    }

    let verifier = Verifier::new(std::slice::from_ref(&settings)).unwrap();
    let identity = verifier.verify(&projected().await, Gateway, Timestamp::now()).await.unwrap();
    assert_eq!((&*identity.agent, &*identity.user), ("coder", "coder-0"));

    fs::write(&token_file, "second\n").unwrap();
    provider.control("rotate", json!({})).await;
    verifier.verify(&projected().await, Gateway, Timestamp::now()).await.expect("the replaced file is read");

    let plain = Provider::start().await;
    let metadata = json!({"issuer": provider.url, "jwks_uri": format!("{}/jwks", plain.url)});
    provider.control("override", json!({"path": OPENID, "status": 200, "body": metadata})).await;
    let outcome = Verifier::new(&[settings]).unwrap().verify(&projected().await, Gateway, Timestamp::now()).await;
    assert!(matches!(outcome, Err(Rejection::Unavailable(_))), "{outcome:?}");
    assert_eq!(plain.requests("/jwks").await, 0, "the token is not sent over plain HTTP");
}
