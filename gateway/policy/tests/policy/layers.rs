use warden_model::{Label, Sensitivity};
use warden_policy::{Facts, PolicyError, Rules, Ruling};

use crate::site::*;

const FORBIDDEN: &str = "a policy forbids this call";
const UNPERMITTED: &str = "no policy permits this call";

#[test]
fn the_default_allows_known_actions_only() {
    let policies = try_load(&[]).unwrap();
    assert_eq!(policies.rules(WRITE).evaluate(&FACTS), Ruling::Allow);
    assert_ne!(policies.rules("files/unknown").evaluate(&FACTS), Ruling::Allow);
    assert_ne!(policies.rules("files").evaluate(&FACTS), Ruling::Allow);
    assert!(load_files(&["// nothing yet"], &[]).is_ok());
}

#[test]
fn rules_and_errors_cross_threads() {
    fn shared<T: Send + Sync + 'static>(_: &T) {}
    shared::<PolicyError>(&try_load(&["?"]).unwrap_err());
    let rules: Rules = load(r#"forbid (principal == Agent::"coder", action, resource);"#).rules(WRITE);
    shared(&rules);
    assert_eq!(std::thread::spawn(move || rules.evaluate(&FACTS)).join().unwrap(), deny("team.cedar:1", FORBIDDEN));
}

#[test]
fn the_first_forbid_is_named_by_file_line_and_id() {
    let first = "\u{feff}// ünïcode\r\n\r\n@id(\"env\") @reason(\"No.\")\r\nforbid (principal, action == Action::\"files/write_file\", resource)\r\nwhen { context.args.path like \"*.env\" };\r\n";
    let second = "\n".to_owned() + &"forbid (principal, action, resource == Server::\"files\");\n".repeat(12);
    let policies = try_load(&[first, &second]).unwrap();
    assert_eq!(call(&policies, WRITE, r#"{"path": "a.\u0065nv"}"#), deny("team.cedar:3 (env)", "No."));
    assert_eq!(call(&policies, WRITE, r#"{"path": "a.txt"}"#), deny("more.cedar:2", FORBIDDEN));
    assert_eq!(call(&policies, "files:resources/read", "{}"), deny("more.cedar:2", FORBIDDEN));
    assert_eq!(call(&policies, REFUND, "{}"), Ruling::Allow);
}

#[test]
fn one_permit_closes_everything_else() {
    let policies = load(
        r#"@reason("Not for this.") permit (principal == Agent::"coder", action in Action::"files", resource);
           @reason("Give no count.") permit (principal, action == Action::"crm/refund", resource) unless { context.args has count };"#,
    );
    assert_eq!(call(&policies, WRITE, "{}"), Ruling::Allow);
    assert_eq!(
        call_with(&policies, WRITE, "{}", Facts { agent: "intern", ..FACTS }),
        deny("team.cedar:1", UNPERMITTED)
    );
    assert_eq!(call(&policies, REFUND, "{}"), Ruling::Allow);
    assert_eq!(call(&policies, REFUND, r#"{"count": 1}"#), deny("team.cedar:2", "Give no count."));

    let policies = load(r#"permit (principal, action in Action::"crm", resource);"#);
    assert_eq!(call(&policies, REFUND, "{}"), Ruling::Allow);
    assert_eq!(call(&policies, WRITE, "{}"), deny("team.cedar:1", UNPERMITTED));
}

#[test]
fn an_evaluation_error_denies_whatever_the_effect() {
    for effect in ["forbid", "permit"] {
        let policies = load(&format!(
            "permit (principal, action, resource);
             {effect} (principal, action, resource) when {{ context.args has count && context.args.count * 2 < 0 }};"
        ));
        assert_eq!(call(&policies, REFUND, r#"{"count": 4}"#), Ruling::Allow);
        assert_eq!(
            call(&policies, REFUND, r#"{"count": 9223372036854775807}"#),
            deny("team.cedar:2", "a policy cannot judge this call: its arithmetic overflows")
        );
    }
}

#[test]
fn a_reason_never_quotes_an_argument() {
    let policies = load(
        r#"forbid (principal, action == Action::"files/write_file", resource) when { context.args == {path: "a", content: "b"} };"#,
    );
    for args in [r#"{"path": "a", "content": "c", "hunter2": 1}"#, r#"{"path": ["hunter2"], "content": "c"}"#] {
        let Ruling::Deny { reason, .. } = call(&policies, WRITE, args) else { panic!("allowed {args}") };
        assert!(reason.contains("cannot judge") && !reason.contains("hunter2"), "{reason}");
    }
    assert_eq!(call(&policies, WRITE, r#"{"path": "a", "content": "c"}"#), Ruling::Allow);
}

#[test]
fn another_agents_policy_does_not_read_this_agents_call() {
    let policies = load(
        r#"forbid (principal == Agent::"intern", action in Action::"crm", resource) when { context.args.amount == decimal("1.0") };"#,
    );
    let args = r#"{"amount": 0.00001}"#;
    assert_eq!(call(&policies, REFUND, args), Ruling::Allow);
    assert_ne!(call_with(&policies, REFUND, args, Facts { agent: "intern", ..FACTS }), Ruling::Allow);
}

#[test]
fn conditions_can_name_actions_agents_and_servers() {
    let policies = load(
        r#"forbid (principal, action, resource) when { action == Action::"files/write_file" && context.args.content == "x" };
           forbid (principal, action, resource) when { action in Action::"crm" && principal != Agent::"coder" };
           forbid (principal, action, resource) when { resource == Server::"crm" && context.sensitivity == "secret" };"#,
    );
    let (intern, secret) =
        (Facts { agent: "intern", ..FACTS }, Label { sensitivity: Sensitivity::Secret, ..FACTS.seen });
    assert_eq!(call(&policies, WRITE, r#"{"content": "x"}"#), deny("team.cedar:1", FORBIDDEN));
    assert_eq!(call_with(&policies, WRITE, r#"{"content": "y"}"#, Facts { seen: secret, ..intern }), Ruling::Allow);
    assert_eq!(call(&policies, REFUND, r#"{"content": "x"}"#), Ruling::Allow);
    assert_eq!(call_with(&policies, REFUND, "{}", intern), deny("team.cedar:2", FORBIDDEN));
    assert_eq!(call_with(&policies, REFUND, "{}", Facts { seen: secret, ..FACTS }), deny("team.cedar:3", FORBIDDEN));
}

#[test]
fn drift_is_asked_for_only_where_it_is_read() {
    let policies = load(
        r#"forbid (principal, action, resource)
           when { action in Action::"crm" && context has drift && context.drift.greaterThan(decimal("0.5")) };"#,
    );
    let rules = policies.rules(REFUND);
    assert!(rules.reads_drift() && !policies.rules(WRITE).reads_drift());
    for (drift, allowed) in
        [(None, true), (Some(0.50001), true), (Some(-0.7), true), (Some(0.5001), false), (Some(f32::NAN), false)]
    {
        assert_eq!(rules.evaluate(&Facts { drift, ..FACTS }) == Ruling::Allow, allowed, "{drift:?}");
    }
}

#[test]
fn a_thousand_policies_each_reach_their_own_tool() {
    let schema = r#"{"properties": {"n": {"type": "integer"}}, "required": ["n"]}"#;
    let names: Vec<_> = (0..500).map(|tool| format!("big/t{tool}")).collect();
    let tools: Vec<_> = names.iter().map(|name| (name.as_str(), schema)).collect();
    let policy = |n| {
        format!("forbid (principal, action == Action::\"big/t{}\", resource) when {{ context.args.n == {n} }};", n / 2)
    };
    let policies = load_files(&[&(0..1000).map(policy).collect::<Vec<_>>().join("\n")], &tools).unwrap();
    assert_eq!(call(&policies, "big/t400", r#"{"n": 801}"#), deny("team.cedar:802", FORBIDDEN));
    assert_eq!(call(&policies, "big/t400", r#"{"n": 802}"#), Ruling::Allow);
}
