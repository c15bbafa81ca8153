use warden_model::{Awaited, Verdict, json::Document};
use warden_policy::{Facts, Past, Ruling};

use crate::site::*;

const READ: &str = "files/read_text_file";

fn rule(annotations: &str, action: &str, condition: &str) -> String {
    format!("{annotations} forbid (principal, action == Action::{action:?}, resource) when {{ {condition} }};\n")
}

/// The arguments that would be forwarded, or the reason for a denial.
fn amended(policy: &str, action: &str, args: &str) -> Result<String, String> {
    let (rules, given) = (load(policy).rules(action), Document::parse(args).unwrap());
    let amendment = rules.amend(&Facts { args: Some(given.root()), ..FACTS });
    let last = amendment.as_ref().map_or(&given, |amendment| &amendment.arguments).root();
    match rules.evaluate(&Facts { args: Some(last), ..FACTS }) {
        Ruling::Deny { reason, .. } => Err(reason),
        _ => Ok(last.raw().into()),
    }
}

#[test]
fn the_strictest_rule_wins_and_is_named() {
    let verdicts = ["SUSPEND", "DEFER", "DENY", "STEP_UP"].into_iter().zip([4, 1, 3, 2]);
    let rules = verdicts.map(|(it, n)| {
        rule(&format!("@verdict({it:?})"), REFUND, &format!("context.args has count && context.args.count >= {n}"))
    });
    let policies = load(&rules.collect::<String>());
    for (count, verdict, line) in
        [(1, Verdict::Defer, 2), (2, Verdict::StepUp, 4), (3, Verdict::Deny, 3), (4, Verdict::Suspend, 1)]
    {
        let ruling = call(&policies, REFUND, &format!(r#"{{"count": {count}}}"#));
        let (given, rule, _) = ruling.strictest().unwrap();
        assert_eq!((given, rule), (verdict, format!("team.cedar:{line}").as_str()));
    }
    assert_eq!(call(&policies, REFUND, r#"{"count": 0}"#), Ruling::Allow);
    assert_eq!(call(&policies, REFUND, r#"{"count": 1e30}"#).verdict(), Verdict::Deny);
}

#[test]
fn a_deferral_says_what_it_waits_for_and_clears_with_it() {
    let policies = load(&rule(r#"@verdict("DEFER")"#, REFUND, r#"context.history["files/write_file"].successes == 0"#));
    assert!(policies.rules(WRITE).is_recalled && !policies.rules(REFUND).is_recalled);
    let after = |successes| {
        call_with(&policies, REFUND, "{}", Facts { history: &[Past { action: WRITE, calls: 1, successes }], ..FACTS })
    };
    assert!(matches!(after(0), Ruling::Provided(conditions) if conditions[0].awaits == [Awaited::History]));
    assert_eq!(after(1), Ruling::Allow);
    assert_eq!(call(&policies, REFUND, "{}").verdict(), Verdict::Deny);
}

#[test]
fn a_clamp_is_exact_and_leaves_other_bytes_alone() {
    let policy = rule(r#"@clamp("0.5 <= amount <= 100")"#, REFUND, "true");
    for (given, last) in
        [("100.0", "100.0"), ("100.0001", "100"), ("100.00000000000000000001", "100"), ("1e999", "100"), ("-3", "0.5")]
    {
        let args = |amount| format!(r#"{{"count":9007199254740993,"note":"\u00e9","amount":{amount}}}"#);
        assert_eq!(amended(&policy, REFUND, &args(given)), Ok(args(last)));
    }
    assert!(amended(&policy, REFUND, r#"{"amount":"500"}"#).unwrap_err().contains("is not a number"));
}

#[test]
fn an_omitted_argument_is_clamped_from_its_default() {
    let tools = [(
        "db/query",
        r#"{"properties": {"options": {"type": "object", "properties": {"rows": {"type": "integer", "default": 500}}}}}"#,
    )];
    let rules =
        load_files(&[&rule(r#"@clamp("options.rows <= 9")"#, "db/query", "true")], &tools).unwrap().rules("db/query");
    let amendment = rules.amend(&Facts { args: Some(Document::default().root()), ..FACTS }).unwrap();
    assert_eq!(amendment.arguments.root().raw(), r#"{"options":{"rows":9}}"#);
}

#[test]
fn changes_follow_from_each_other_and_the_final_form_is_judged() {
    let policy = rule(r#"@remove("tail")"#, READ, "context.args has head")
        + &rule(r#"@set("head = 5, path = \"a, b\"")"#, READ, r#"context.args.path == "x""#);
    assert_eq!(amended(&policy, READ, r#"{"path":"x","tail":1}"#).unwrap(), r#"{"head":5,"path":"a, b"}"#);
    let policy = policy + &rule("", READ, r#"context.args.path == "a, b""#);
    assert_eq!(amended(&policy, READ, r#"{"path":"x"}"#).unwrap_err(), "a policy forbids this call");
}

#[test]
fn changes_that_disagree_or_were_not_made_deny() {
    let policy = rule(r#"@set("head = 1")"#, READ, "true");
    assert_eq!(call(&load(&policy), READ, r#"{"path":"x"}"#).verdict(), Verdict::Deny);
    let policy = policy + &rule(r#"@set("head = 2")"#, READ, "true");
    assert!(amended(&policy, READ, r#"{"path":"x"}"#).unwrap_err().contains("disagree about the argument `head`"));
}

#[test]
fn mistakes_stop_the_load() {
    for (annotations, condition, message) in [
        (r#"@verdict("STEPUP")"#, "true", "did you mean `STEP_UP`"),
        (r#"@verdict("ALLOW")"#, "true", "not a verdict that a policy can give"),
        (r#"@verdict("MODIFY")"#, "true", "does not say what to modify"),
        (r#"@verdict("DENY") @remove("count")"#, "true", "cannot also give another verdict"),
        (r#"@redact("secrets") @remove("count")"#, "true", "cannot both"),
        (r#"@redact("secret")"#, "true", "did you mean `secrets`"),
        (r#"@redact_fields("")"#, "true", "not the name of a field"),
        (r#"@remove("cuont")"#, "true", "did you mean `count`"),
        (r#"@remove("amount")"#, "true", "is required"),
        (r#"@set("count = \"x\"")"#, "true", "cannot take this value"),
        (r#"@set("count = x")"#, "true", "a JSON value"),
        (r#"@clamp("count <= 1.5")"#, "true", "is a whole number"),
        (r#"@clamp("9 <= count <= 1")"#, "true", "is not a range"),
        (r#"@clamp("note <= 1")"#, "true", "is not a number"),
        (r#"@remove("count")"#, r#"context.risk == "read""#, "cannot read `context.risk`"),
        ("", r#"context.history["crm/refnud"].calls > 0"#, "did you mean `crm/refund`"),
        ("", r#"context.history["crm/refund"].cals > 0"#, "did you mean `calls`"),
        ("", r#"context.history has "crm/refund""#, "can only be asked for a count"),
    ] {
        let error = try_load(&[&rule(annotations, REFUND, condition)]).unwrap_err();
        assert!(format!("{error} {}", help(&error)).contains(message), "{annotations} {error} {}", help(&error));
    }
    let error = try_load(&[r#"@verdict("DEFER") permit (principal, action, resource);"#]).unwrap_err();
    assert!(error.to_string().contains("a `permit` cannot have `@verdict`"));
}
