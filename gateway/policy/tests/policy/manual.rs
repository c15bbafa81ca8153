use warden_model::{Integrity, Label, Risk};
use warden_policy::{Facts, Ruling};

use crate::site::*;

#[test]
fn every_policy_in_the_manual_loads_and_stops_what_it_says() {
    let blocks = include_str!("../../../../docs/policy.md").split("```cedar").skip(1);
    let blocks: Vec<_> = blocks.map(|rest| rest.split_once("```").unwrap().0).collect();
    let tainted = Label { integrity: Integrity::External, ..Label::default() };
    let stopped = [
        (WRITE, r#"{"path": "app/.env"}"#, FACTS),
        (REFUND, r#"{"amount": 100.01}"#, FACTS),
        (WRITE, r#"{"path": "app/.git/config"}"#, FACTS),
        (REFUND, "{}", Facts { risk: Risk::Irreversible, seen: tainted, ..FACTS }),
        (WRITE, "{}", Facts { drift: Some(0.9), ..FACTS }),
        (REFUND, "{}", Facts { user: Some("guest@example.org"), ..FACTS }),
    ];
    assert_eq!(blocks.len(), stopped.len());

    for (block, (action, args, facts)) in blocks.into_iter().zip(stopped) {
        let policies = load(block);
        let ruling = call_with(&policies, action, args, facts);
        assert!(
            matches!(&ruling, Ruling::Deny { reason, .. } if !reason.contains("cannot judge")),
            "{block}{ruling:?}"
        );
        let ordinary = Facts { user: Some("staff@example.com"), drift: Some(0.1), ..FACTS };
        assert_eq!(call_with(&policies, action, r#"{"path": "a.txt", "amount": 100}"#, ordinary), Ruling::Allow);
    }
}
