use std::path::PathBuf;

use warden_model::{DriftLevel, Integrity, Label, Risk, Verdict, json::Document};
use warden_policy::{Facts, Past};

use crate::site::*;

#[test]
fn every_policy_in_the_manual_loads_and_does_what_it_says() {
    use Verdict::*;
    let blocks = include_str!("../../../../docs/policy.md").split("```cedar").skip(1);
    let blocks: Vec<_> = blocks.map(|rest| rest.split_once("```").unwrap().0).collect();
    let tainted = Label { integrity: Integrity::External, ..Label::default() };
    let paths = ["/srv/app/.git/config", "/etc/motd"].map(PathBuf::from);
    let hosts = ["example.org".to_owned()];
    let written = |successes| [Past { action: WRITE, calls: 1, successes }];
    let (failed, succeeded) = (written(0), written(1));
    let stopped = [
        (WRITE, r#"{"path": "app/.env"}"#, FACTS, Deny),
        (REFUND, r#"{"amount": 100.01}"#, FACTS, StepUp),
        (REFUND, r#"{"amount": 1, "count": 11}"#, FACTS, Modify),
        (REFUND, "{}", Facts { seen: tainted, ..FACTS }, Modify),
        (WRITE, "{}", Facts { writes: &paths[..1], ..FACTS }, Deny),
        (WRITE, "{}", Facts { writes: &paths[1..], ..FACTS }, Deny),
        (WRITE, "{}", Facts { hosts: &hosts, ..FACTS }, Deny),
        (REFUND, "{}", Facts { risk: Risk::Irreversible, origin: Integrity::External, ..FACTS }, StepUp),
        (REFUND, "{}", Facts { risk: Risk::Irreversible, seen: tainted, ..FACTS }, Deny),
        (WRITE, "{}", Facts { drift_level: Some(DriftLevel::Defer), ..FACTS }, Defer),
        (REFUND, "{}", Facts { history: &failed, ..FACTS }, Defer),
        (REFUND, "{}", Facts { user: Some("guest@example.org"), ..FACTS }, Deny),
    ];
    assert_eq!(blocks.len(), stopped.len());

    for (block, (action, args, facts, verdict)) in blocks.into_iter().zip(stopped) {
        let policies = load(block);
        let judge = |args: &str, facts: Facts| {
            let args = Document::parse(args).unwrap();
            let (rules, facts) = (policies.rules(action), Facts { args: Some(args.root()), ..facts });
            let ruling = rules.evaluate(&Facts { is_unamended: true, ..facts });
            assert!(!format!("{ruling:?}").contains("cannot judge"), "{block}{ruling:?}");
            ruling.verdict().max(rules.amend(&facts).map_or(Allow, |_| Modify))
        };
        assert_eq!(judge(args, facts), verdict, "{block}");
        let ordinary = Facts { user: Some("staff@example.com"), history: &succeeded, ..FACTS };
        assert_eq!(judge(r#"{"path": "a.txt", "amount": 100}"#, ordinary), Allow, "{block}");
    }
}
