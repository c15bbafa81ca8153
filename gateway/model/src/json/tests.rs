use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::Value;

use super::*;

fn parse(text: &str) -> Document {
    Document::parse(text).unwrap()
}

fn to_value(json: Json<'_>) -> Value {
    match json.kind() {
        Kind::String => json.as_str().unwrap().into(),
        Kind::Array => json.items().map(to_value).collect(),
        Kind::Object => json.entries().map(|(key, value)| (key, to_value(value))).collect(),
        _ => serde_json::from_str(json.raw()).unwrap(),
    }
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        ".*".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 32, 5, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec((".{0,4}", inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn reads_what_serde_writes(value in values()) {
        let pretty = parse(&format!("{value:#}"));
        prop_assert_eq!(&to_value(pretty.root()), &value);
        prop_assert_eq!(&to_value(parse(&pretty.root().canonical()).root()), &value);
        prop_assert_eq!(pretty.root().digest(), parse(&value.to_string()).root().digest());
    }

    #[test]
    fn accepts_the_same_texts_as_serde(text in r#"([\[\]{}:,"\\ \n.e-]|0|12|true|null|"a"|\\u00e9){0,9}"#) {
        let theirs = serde_json::from_str::<serde::de::IgnoredAny>(&text);
        prop_assert_eq!(Document::parse(text.as_str()).is_ok(), theirs.is_ok());
    }
}

#[test]
fn integers_above_two_to_the_53_keep_their_own_digests() {
    assert_ne!(parse("9007199254740993").root().digest(), parse("9007199254740992").root().digest());
}

#[test]
fn spelling_and_key_order_do_not_change_the_canonical_form() {
    assert_eq!(
        parse(r#"{ "b": "\u00e9\ud83d\ude00\/", "\u0061": [1.50] }"#).root().canonical(),
        r#"{"a":[1.50],"b":"é😀/"}"#
    );
    for spelling in [r#""\"\\\b\f\n\r\t/""#, r#""\"\\\b\f\n\r\t\/""#, r#""\u0022\\\u0008\f\u000a\r\t/""#] {
        assert_eq!(parse(spelling).root().canonical(), r#""\"\\\b\f\n\r\t/""#);
    }
}

#[test]
fn finds_ambiguities_at_any_depth() {
    let many: String = (0..40).map(|n| format!(r#""k{n}":0,"#)).collect();
    for (text, expected) in [
        (r#"[{"a":1,"\u0061":2}]"#.to_owned(), Ambiguity::DuplicateKey("a".into())),
        (format!(r#"{{{many}"k7":1}}"#), Ambiguity::DuplicateKey("k7".into())),
        (r#"{"a":{"b\u0000":1}}"#.to_owned(), Ambiguity::NulInKey),
        (r#"{"a":["\ud83d\u0041"]}"#.to_owned(), Ambiguity::LoneSurrogate),
    ] {
        assert_eq!(parse(&text).root().ambiguity(), Some(expected), "{text}");
    }
    assert_eq!(parse(r#"{"a":{"a":"\u0000"},"A":1}"#).root().ambiguity(), None);
}

#[test]
fn an_object_that_serde_takes_for_other_json_is_refused() {
    let text = r#"{"path":{"\u0024serde_json::private::RawValue":"\"/etc\""}}"#;
    assert_eq!(serde_json::from_str::<Value>(text).unwrap()["path"], "/etc");
    assert_eq!(parse(text).root().ambiguity(), Some(Ambiguity::ReservedKey));
    assert!(deserialize::<Value>(text.as_bytes()).is_err());
    assert!(deserialize::<Value>(br#"{"note":"$serde_json::private::RawValue"}"#).is_ok());
}

#[test]
fn finds_case_twins_beyond_ascii() {
    for twin in ["Params", "paramſ"] {
        assert!(parse(&format!(r#"{{"{twin}":1}}"#)).root().case_twin(&["params"]).is_some(), "{twin}");
    }
    assert_eq!(parse(r#"{"id":1,"ID":2}"#).root().case_twin(&["id", "ID"]), None);
}

#[test]
fn refuses_nesting_past_the_limit_and_bad_bytes() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(Document::parse(nested(MAX_DEPTH)).is_ok());
    assert_eq!(Document::parse(nested(100_000)).unwrap_err().problem, "nesting deeper than 128 levels");
    assert_eq!(Document::parse(b"\"\xff\"".to_vec()).unwrap_err().problem, "invalid UTF-8");
    assert!(Document::parse("\u{feff}{}").is_err());
}
