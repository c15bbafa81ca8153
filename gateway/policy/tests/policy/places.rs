use std::path::PathBuf;

use warden_model::{DriftLevel, Integrity};
use warden_policy::{Facts, Ruling};

use crate::site::*;

fn policy(condition: &str) -> String {
    format!("forbid (principal, action, resource) when {{ {condition} }};")
}

fn holds(condition: &str, facts: Facts) -> bool {
    match call_with(&load(&policy(condition)), WRITE, "{}", facts) {
        Ruling::Allow => false,
        ruling => {
            assert_eq!(ruling, deny("team.cedar:1", "a policy forbids this call"));
            true
        }
    }
}

#[test]
fn paths_match_patterns() {
    for (question, paths, as_written, as_read) in [
        (r#"any.contains("*/a/keys/*")"#, &["/w/x", "/w/a/keys/k"][..], true, true),
        (r#"any.contains("*/a/keys/*")"#, &["/w/a/keys"], true, true),
        (r#"any.contains("*/a/keys/*")"#, &["/w/a"], true, false),
        (r#"any.contains("*/a/keys/*")"#, &["/w/a/keys2", "/w/a/b", "/w"], false, false),
        (r#"any.contains("*")"#, &[], false, false),
        (r#"any.containsAny(["*.pem", "*.env"])"#, &["/w/.env"], true, true),
        (r#"all.contains("/w/*")"#, &["/w/a", "/w/b/c"], true, true),
        (r#"all.contains("/w/*")"#, &["/w/a", "/work"], false, false),
        (r#"all.contains("/w/*")"#, &["/w"], false, true),
        (r#"all.contains("/w/*")"#, &[], true, true),
    ] {
        let paths: Vec<PathBuf> = paths.iter().map(Into::into).collect();
        let written = holds(&format!("context.writes.{question}"), Facts { writes: &paths, ..FACTS });
        let read = holds(&format!("context.reads.{question}"), Facts { reads: &paths, ..FACTS });
        assert_eq!((written, read), (as_written, as_read), "{question} {paths:?}");
    }
}

#[test]
fn hosts_origin_and_drift_level_are_read() {
    let inside =
        |host: &str| holds(r#"context.hosts.all.contains("*.example.com")"#, Facts { hosts: &[host.into()], ..FACTS });
    assert_eq!(["a.example.com", "example.com", "a.example.com.example.org"].map(inside), [true, false, false]);
    let outside = |origin| holds(r#"context.origin == "external""#, Facts { origin, ..FACTS });
    assert_eq!([Integrity::External, Integrity::Principal].map(outside), [true, false]);
    let adrift = |drift_level| {
        holds(r#"context has drift_level && context.drift_level == "deny""#, Facts { drift_level, ..FACTS })
    };
    assert_eq!([Some(DriftLevel::Deny), Some(DriftLevel::Warn), None].map(adrift), [true, false, false]);
}

#[test]
fn a_question_that_could_never_be_answered_truly_stops_the_load() {
    for (condition, message) in [
        (r#"context.writes.contains("/a")"#, "write `context.writes.any.contains("),
        (r#"context.writes like "/a/*""#, "can only be asked whether a pattern matches"),
        ("context.hosts.any.isEmpty()", "can only be asked"),
        (r#"["/a"].containsAll(context.reads.any)"#, "can only be asked"),
        (r#"context.reads.some.contains("/a")"#, "has no field `some`"),
        ("context has user && context.reads.any.contains(context.user)", "written out as a string"),
        (r#"context.writes.any.contains(".git/*")"#, "paths are absolute"),
        (r#"context.writes.any.contains("/srv/app/")"#, "no path matches"),
        (r#"context.hosts.any.contains("https://example.com")"#, "no scheme, port or path"),
        (r#"context.hosts.any.containsAny(["a.example", "example.com:443"])"#, "no host matches"),
        (r#"context.hosts.any.contains("Example.com")"#, "lower case"),
        (r#"context.origin == "extrenal""#, "did you mean `external`"),
        (r#"context.drift_level == "deny""#, "has drift_level"),
        (r#"context has drift_level && context.drift_level == "high""#, "`on_course`"),
    ] {
        let error = try_load(&[&policy(condition)]).unwrap_err();
        assert!(format!("{error} {}", help(&error)).contains(message), "{condition}: {error} {}", help(&error));
    }
}
