use serde_json::{Value, json};
use warden_config::Issuer;
use warden_oauth::{Rejection, Verifier};

use crate::{AUDIENCE, issuer};

const METADATA: &str = "https://warden.test/.well-known/oauth-protected-resource/mcp";

fn verifier() -> Verifier {
    let scoped = |url, scope: &str| Issuer { scopes: vec![scope.to_owned()], ..issuer(url) };
    Verifier::new(&[scoped("https://login.test", "mcp"), scoped("https://partner.test", "tools")]).unwrap()
}

#[test]
fn metadata_lists_the_issuers_and_the_scopes_of_the_first() {
    let metadata: Value = serde_json::from_str(&verifier().resource_metadata(AUDIENCE).unwrap()).unwrap();
    let expected = json!({
        "resource": AUDIENCE,
        "authorization_servers": ["https://login.test", "https://partner.test"],
        "bearer_methods_supported": ["header"],
        "scopes_supported": ["mcp"],
    });
    assert_eq!(metadata, expected);
}

#[test]
fn every_challenge_points_to_the_metadata() {
    let verifier = verifier();
    for (rejection, rest) in [
        (None, r#"scope="mcp""#),
        (
            Some(Rejection::Invalid("a\"b\\c\r\né".to_owned())),
            r#"scope="mcp", error="invalid_token", error_description="a?b?c???""#,
        ),
        (
            Some(Rejection::InsufficientScope(vec!["a".to_owned(), "b".to_owned()])),
            r#"scope="a b", error="insufficient_scope", error_description="the token needs these scopes: a b""#,
        ),
    ] {
        let expected = format!(r#"Bearer resource_metadata="{METADATA}", {rest}"#);
        assert_eq!(verifier.challenge(AUDIENCE, METADATA, rejection.as_ref()), expected);
    }
}

#[test]
fn without_issuers_clients_are_not_sent_to_sign_in() {
    let verifier = Verifier::new(&[]).unwrap();
    assert_eq!(verifier.resource_metadata(AUDIENCE), None);
    assert_eq!(verifier.challenge(AUDIENCE, METADATA, None), r#"Bearer realm="warden""#);
}
