//! Each test gives a tool one argument, `x`, and forbids the calls that meet a condition.

use Outcome::{Allowed, Forbidden, Unjudged};
use warden_policy::{Policies, PolicyError, Ruling};

use crate::site::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Allowed,
    Forbidden,
    Unjudged,
}

const OMITTED: &str = "";
const DEFINITIONS: &str = r##"{
    "a/b": {"type": "integer", "default": 7},
    "Loop": {"$ref": "#/$defs/Loop"},
    "Node": {"type": "object", "properties": {"id": {"type": "integer"}, "next": {"$ref": "#/$defs/Node"}}}
}"##;

fn forbid(schema: &str, condition: &str) -> Result<Policies, PolicyError> {
    let policy = format!("forbid (principal, action, resource) when {{ {} }};", condition.replace('$', "context.args"));
    load_files(&[&policy], &[("s/t", schema)])
}

fn with_x(x: &str) -> String {
    format!(r#"{{"type": "object", "properties": {{"x": {x}}}, "$defs": {DEFINITIONS}}}"#)
}

fn outcome(ruling: Ruling) -> Outcome {
    match ruling {
        Ruling::Allow => Allowed,
        Ruling::Deny { reason, .. } if reason.contains("cannot judge") => Unjudged,
        _ => Forbidden,
    }
}

#[track_caller]
fn check(x: &str, condition: &str, cases: &[(&str, Outcome)]) {
    let policies = forbid(&with_x(x), condition).unwrap();
    for &(value, expected) in cases {
        let args = if value == OMITTED { "{}".into() } else { format!(r#"{{"unread": 1e999, "x": {value}}}"#) };
        assert_eq!(outcome(call(&policies, "s/t", &args)), expected, "{condition} on {args}");
    }
}

#[test]
fn integers_are_exact_in_any_spelling() {
    let integer = r#"{"type": "integer"}"#;
    let thousands = ["1000", "1000.0", "1e3", "1E+3", "0.001e6", "10000e-1", "1000.000000000000000000000000"];
    check(integer, "$ has x && $.x == 1000", &thousands.map(|value| (value, Forbidden)));
    let others =
        ["-1000", "0", "-0.0", "0e99999999999999999999", "9223372036854775807", "-9223372036854775808", OMITTED];
    check(integer, "$ has x && $.x == 1000", &others.map(|value| (value, Allowed)));
    let unfit = ["1000.5", "9223372036854775808", "1e19", "1e-1", "1e99999999999999999999", "\"1000\"", "null", "[]"];
    check(integer, "$ has x && $.x == 1000", &unfit.map(|value| (value, Unjudged)));
    check(
        integer,
        "$ has x && $.x > 9007199254740992",
        &[("9007199254740993", Forbidden), ("9007199254740992", Allowed)],
    );
}

#[test]
fn numbers_are_decimals_and_are_never_rounded() {
    let number = r#"{"type": "number"}"#;
    let cases =
        [("100", Allowed), ("100.0001", Forbidden), ("1.5e2", Forbidden), ("100.00001", Unjudged), ("1e15", Unjudged)];
    check(number, r#"$ has x && $.x.greaterThan(decimal("100.0"))"#, &cases);
    check(
        number,
        r#"$ has x && $.x == decimal("-0.05")"#,
        &[("-5e-2", Forbidden), ("0.05", Allowed), ("-0.5", Allowed)],
    );
}

#[test]
fn has_never_hides_a_value_that_does_not_fit() {
    check(r#"{"type": "integer"}"#, "$ has x", &[("1", Forbidden), ("1e30", Unjudged), (OMITTED, Allowed)]);
    check(r#"{"type": "integer"}"#, "!($ has x)", &[("1", Allowed), ("\"1\"", Unjudged), (OMITTED, Forbidden)]);
    let nested = r#"{"properties": {"y": {"type": "integer"}, "z": {"type": "integer"}}}"#;
    let cases =
        [(r#"{"y": 2}"#, Forbidden), (r#"{"y": 1e30}"#, Unjudged), ("3", Unjudged), (r#"{"z": 1e30}"#, Allowed)];
    check(nested, "$ has x.y && $.x.y > 1", &cases);
    check(nested, "$ has x.y", &cases);
    check(nested, "context has args.x.y", &cases);
    check(nested, "{alias: $}.alias has x.y", &[(OMITTED, Allowed), (r#"{"y": 1e30}"#, Unjudged)]);
    check(&format!(r#"{{"type": "array", "items": {nested}}}"#), "$ has x", &[(r#"[{"y": 1e30}]"#, Unjudged)]);
}

#[test]
fn has_never_hides_a_key_that_this_tool_does_not_declare() {
    let policies =
        load("forbid (principal, action, resource) when { context.args has path && context.args.path == \"a\" };");
    assert_eq!(outcome(call(&policies, REFUND, r#"{"amount": 1}"#)), Allowed);
    assert_eq!(outcome(call(&policies, REFUND, r#"{"path": "a"}"#)), Unjudged);

    let tools = [("s/a", with_x(r#"{"properties": {"y": {"type": "integer"}}}"#)), ("s/b", "{}".into())];
    let policy = "forbid (principal, action, resource) when { context.args has x.y };";
    let policies = load_files(&[policy], &tools.each_ref().map(|(name, schema)| (*name, schema.as_str()))).unwrap();
    assert_eq!(outcome(call(&policies, "s/b", "{}")), Allowed);
    assert_eq!(outcome(call(&policies, "s/b", r#"{"x": {"y": 1}}"#)), Unjudged);
}

#[test]
fn a_missing_required_argument_denies() {
    for condition in ["$.x == 1", "!($ has x)"] {
        let policies = forbid(r#"{"properties": {"x": {"type": "integer"}}, "required": ["x"]}"#, condition).unwrap();
        assert_eq!(outcome(call(&policies, "s/t", r#"{"x": 2}"#)), Allowed);
        assert_eq!(outcome(policies.rules("s/t").evaluate(&FACTS)), Unjudged);
        for args in ["{}", "null", "[1]"] {
            assert_eq!(outcome(call(&policies, "s/t", args)), Unjudged);
        }
    }
}

#[test]
fn null_is_absent_where_the_schema_allows_it() {
    for schema in [
        r#"{"type": ["string", "null"]}"#,
        r#"{"anyOf": [{"type": "string"}, {"type": "null"}], "default": null}"#,
        r#"{"oneOf": [{"const": "a"}, {"enum": ["b", null]}]}"#,
        r#"{"type": "string", "nullable": true}"#,
    ] {
        let cases = [("\"a\"", Forbidden), ("\"b\"", Allowed), ("null", Allowed), (OMITTED, Allowed), ("1", Unjudged)];
        check(schema, r#"$ has x && $.x == "a""#, &cases);
    }
}

#[test]
fn an_omitted_argument_is_its_default() {
    check(
        r#"{"type": "boolean", "default": true}"#,
        "$.x",
        &[(OMITTED, Forbidden), ("false", Allowed), ("null", Unjudged)],
    );
    check(r##"{"$ref": "#/$defs/a~1b"}"##, "$.x == 7", &[(OMITTED, Forbidden)]);
    check(r##"{"allOf": [{"$ref": "#/$defs/a~1b"}], "default": 8}"##, "$.x == 8", &[(OMITTED, Forbidden)]);
    check(r#"{"type": "integer", "default": 1e30}"#, "$.x > 1", &[(OMITTED, Unjudged), ("1", Allowed)]);
    // A server reads an explicit null as "none", and not as the default.
    let limit = r#"{"type": ["integer", "null"], "default": 10}"#;
    check(limit, "!($ has x && $.x <= 10)", &[(OMITTED, Allowed), ("null", Forbidden)]);
}

#[test]
fn arrays_are_sets() {
    let cases = [(r#"["b", "a"]"#, Forbidden), ("[]", Allowed), (r#"["b", 1]"#, Unjudged), ("\"a\"", Unjudged)];
    check(r#"{"type": "array", "items": {"type": "string"}}"#, r#"$ has x && $.x.contains("a")"#, &cases);
    let records = r#"{"type": "array", "items": {"properties": {"n": {"type": "integer"}}, "required": ["n"]}}"#;
    let cases = [(r#"[{"n": 1}]"#, Forbidden), (r#"[{"n": 2}]"#, Allowed), (r#"[{"n": 1, "m": 0}]"#, Unjudged)];
    check(records, "$ has x && $.x.contains({n: 1})", &cases);
}

#[test]
fn any_key_can_be_read() {
    let cases = [(r#"{"dry-run": true}"#, Forbidden), (r#"{"dry-run": false, "other": 1}"#, Allowed)];
    let condition = r#"$ has x && $.x has "dry-run" && $.x["dry-run"]"#;
    check(r#"{"properties": {"dry-run": {"type": "boolean"}}}"#, condition, &cases);
    check(r#"{"type": "object", "additionalProperties": {"type": "boolean"}}"#, condition, &cases);
}

#[test]
fn a_recursive_schema_is_followed_as_far_as_it_is_read() {
    let cases = [(r#"{"next": {"next": {"id": 3}}}"#, Forbidden), (r#"{"next": {"id": 3}}"#, Allowed)];
    check(r##"{"$ref": "#/$defs/Node"}"##, "$ has x.next.next.id && $.x.next.next.id == 3", &cases);
}

#[test]
fn what_has_no_type_can_be_tested_for_but_not_read() {
    for (schema, why) in [
        (r#"{"type": ["string", "integer"]}"#, "more than one type"),
        ("{}", "does not give every part of it a type"),
        (r#"{"type": "array", "items": [{"type": "string"}]}"#, "does not give every part of it a type"),
        (r#"{"$ref": "https://example.com/s.json"}"#, "`$ref`"),
        (r##"{"$ref": "#/$defs/Loop"}"##, "refers to itself"),
        (r##"{"type": "array", "items": {"$ref": "#/$defs/Node"}}"##, "refers to itself"),
    ] {
        check(schema, "$ has x", &[("1", Forbidden), ("null", Allowed), (OMITTED, Allowed)]);
        for condition in ["$.x == 1", "$ has x && $.x == 1", "$ == {}"] {
            let error = forbid(&with_x(schema), condition).unwrap_err().to_string();
            assert!(error.contains("of `s/t` has no Cedar type") && error.contains(why), "{schema}: {error}");
        }
    }
}

#[test]
fn a_schema_that_doubles_at_each_level_is_cut_short() {
    let level = |n: usize| {
        let next = format!(r##"{{"$ref": "#/$defs/{}"}}"##, n + 1);
        format!(r#""{n}": {{"properties": {{"a": {next}, "b": {next}}}}},"#)
    };
    let levels: String = (0..28).map(level).collect();
    let schema = format!(r##"{{"$ref": "#/$defs/0", "$defs": {{{levels} "28": {{"type": "string"}}}}}}"##);
    assert!(forbid(&schema, "$ has a.b.a").is_ok());
    assert!(forbid(&schema, "$ has a && $.a == {}").unwrap_err().to_string().contains("more than 2,000 parts"));
}
