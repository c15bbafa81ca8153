use std::borrow::Cow;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use warden_model::{Secret, json::Document};
use warden_receipts::{Masked, Secrets, mask};

fn known(values: &[&str]) -> Secrets {
    Secrets::new(&values.iter().copied().map(Secret::new).collect::<Vec<_>>())
}

fn masked(json: &str, known: &Secrets, limit: usize) -> Masked {
    let masked = mask(Document::parse(json).unwrap().root(), known, limit);
    assert!(Document::parse(masked.json.as_str()).is_ok() && !masked.json.contains('\n'), "{}", masked.json);
    assert!(masked.json.len().saturating_sub(32) <= limit, "{} bytes for {limit}", masked.json.len());
    masked
}

/// `§` stands for the random part of a secret.
const SHAPES: &[(&str, &str)] = &[
    ("use wdn_task_§ now", "use [masked] now"),
    ("eyJ§.eyJ§.§ ok", "[masked] ok"),
    ("id AKIA§", "id [masked]"),
    ("AIza§", "[masked]"),
    ("git clone https://ghp_§@example.com/a", "git clone https://[masked]@example.com/a"),
    ("github_pat_§ glpat-§ xoxb-§", "[masked] [masked] [masked]"),
    ("sk-ant-§ sk_live_§ npm_§ hvs.§", "[masked] [masked] [masked] [masked]"),
    ("send bearer § along", "send bearer [masked] along"),
    ("curl -H 'Authorization: Basic §' x", "curl -H 'Authorization: [masked]' x"),
    ("Cookie: a=§; b=§\nHost: x", "Cookie: [masked]\nHost: x"),
    ("curl -u me:§ x", "curl -u me:[masked] x"),
    ("postgres://me:§@§@db:5432/app", "postgres://me:[masked]@db:5432/app"),
    ("redis://:§@cache", "redis://:[masked]@cache"),
    ("/a?q=1&access_token=§&page=2", "/a?q=1&access_token=[masked]&page=2"),
    ("/a?X-Amz-Signature=§#top", "/a?X-Amz-Signature=[masked]#top"),
    ("export DB_PASSWORD=§é&§ HOME=/root", "export DB_PASSWORD=[masked] HOME=/root"),
    ("AWS_SECRET_ACCESS_KEY = '§ §' # mine", "AWS_SECRET_ACCESS_KEY = '[masked]' # mine"),
    (r#"{"apiKey": "§\"§", "n": 1}"#, r#"{"apiKey": "[masked]", "n": 1}"#),
    ("login --db-password § --verbose", "login --db-password [masked] --verbose"),
    ("token=§,password=\"§ §\"", "token=[masked]\"[masked]\""),
    (
        "-----BEGIN RSA PRIVATE KEY-----\n§\n§\n-----END RSA PRIVATE KEY-----\nok",
        "-----BEGIN RSA PRIVATE KEY-----[masked]-----END RSA PRIVATE KEY-----\nok",
    ),
    ("secret: -----BEGIN PRIVATE KEY-----\n§", "secret: [masked] PRIVATE KEY-----[masked]"),
];

#[test]
fn secrets_in_text_are_masked() {
    for (text, expected) in SHAPES {
        assert_eq!(Secrets::default().mask_text(&text.replace('§', &"Q7".repeat(18))), *expected);
    }
}

#[test]
fn ordinary_text_is_borrowed_unchanged() {
    for text in [
        "the bearer of this token has a password",
        "http://localhost:8080/a@b?page=2",
        "max_tokens=100 task-runner-for-the-nightly-build",
        "if token == other { Token::new() }",
        "-----BEGIN PUBLIC KEY-----\nabc",
        "short",
    ] {
        assert!(matches!(known(&["short"]).mask_text(text), Cow::Borrowed(_)), "{text}");
    }
}

#[test]
fn values_are_masked_by_their_names() {
    let with = |secret: Value| {
        json!({
            "Password": secret, "x-api-key": secret, "clientSecret": secret, "nested": [{"auth": secret}],
            "argv": ["--token", secret, "kept"], "env": [{"value": secret, "name": "DB_PASS"}],
            "max_tokens": 5, "author": "kept", "use_token": true, "other": {"name": "HOME", "value": "kept"},
        })
    };
    for secret in [json!("a"), json!(1234), json!({"a": ["b"]})] {
        let masked = masked(&format!("{:#}", with(secret)), &known(&[]), 1000);
        assert_eq!((masked.json, masked.truncated), (with(json!("[masked]")).to_string(), false));
    }
}

#[test]
fn known_values_are_masked_in_keys_numbers_and_escapes() {
    let known = known(&["open sesame", "12345678"]);
    let masked = masked(r#"{"open sesame": ["\u006fpen sesame!", 12345678, 1.50], "pass\u0077ord": 1}"#, &known, 200);
    assert_eq!(masked.json, r#"{"[masked]":["[masked]!","[masked]",1.50],"password":"[masked]"}"#);
}

#[test]
fn thousands_of_values_that_start_alike_are_each_found() {
    let values: Vec<_> = (0..5000).map(|n| Secret::new(format!("company-key-{n}"))).collect();
    let known = Secrets::new(&values);
    assert!(values.iter().all(|value| known.mask_text(&format!("<{}>", value.expose())) == "<[masked]>"));
    assert_eq!(known.mask_text("company-key-x"), "company-key-x");
}

#[test]
fn no_cut_leaves_the_start_of_a_secret() {
    let long = "Q7".repeat(400);
    let exact = format!("{long}!");
    let texts = SHAPES.iter().map(|(text, _)| (text.replace('§', &long), known(&[])));
    for (text, known) in texts.chain([(format!("say {exact}"), known(&[&exact]))]) {
        for json in [json!([text]), json!({&text: 1})] {
            for limit in 0..70 {
                let masked = masked(&json.to_string(), &known, limit);
                assert!(masked.truncated && !masked.json.contains('Q'), "{}", masked.json);
            }
        }
    }
}

#[test]
fn huge_arguments_keep_their_start() {
    for unit in ["a", "é", r"\n", r"\u0000", r"\ud83d\ude00", r"\\", r"é\u0041"] {
        for limit in 40..52 {
            let masked = masked(&format!(r#"{{"text":"start{}","b":1}}"#, unit.repeat(5000)), &known(&[]), limit);
            assert!(masked.truncated && masked.json.starts_with(r#"{"text":"start"#) && masked.json.ends_with("…\"}"));
        }
    }
    for json in ["9".repeat(5000), "[".repeat(128) + &"]".repeat(128), json!(vec![0; 5000]).to_string()] {
        assert!(masked(&json, &known(&[]), 100).truncated);
    }
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![any::<bool>().prop_map(Value::from), any::<i64>().prop_map(Value::from), text()];
    leaf.prop_recursive(4, 32, 5, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec(("[a-cé\"]{0,9}", inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

fn text() -> impl Strategy<Value = Value> {
    "[a-c é😀\"\\\\\n\x01]{0,40}".prop_map(Value::from)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn harmless_arguments_are_whole_unless_marked_truncated(value in values(), limit in 0..400_usize) {
        let (pretty, compact) = (format!("{value:#}"), value.to_string());
        let cut = masked(&pretty, &known(&[]), limit);
        prop_assert_eq!(cut.truncated, cut.json != compact);
        prop_assert!(limit < compact.len() || !cut.truncated);
        prop_assert_eq!(masked(&pretty, &known(&[]), usize::MAX).json, compact);
    }

    #[test]
    fn known_values_are_masked_as_a_naive_search_would(
        values in prop::collection::vec("[xy]{8,11}", 0..40),
        text in "[xy]{0,60}",
    ) {
        let covers = |start: usize, at: usize| values.iter().any(|v| text[start..].starts_with(v) && at < start + v.len());
        let visible = text.char_indices().filter(|&(at, _)| !(0..=at).any(|start| covers(start, at)));
        let known = known(&values.iter().map(String::as_str).collect::<Vec<_>>());
        prop_assert_eq!(known.mask_text(&text).replace("[masked]", ""), visible.map(|(_, c)| c).collect::<String>());
    }
}
