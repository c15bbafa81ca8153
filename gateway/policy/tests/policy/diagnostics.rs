use miette::Diagnostic;
use warden_policy::Ruling;

use crate::site::*;

/// Loads `policy` as line 2 of a file, and expects an error that points at `blamed`.
#[track_caller]
fn refused(policy: &str, blamed: &str, message: &str, advice: &str) {
    let error = try_load(&[&format!("\u{feff}// é\r\n{policy}")]).unwrap_err();
    let span = *error.labels().unwrap().next().unwrap().inner();
    let shown = error.source_code().unwrap().read_span(&span, 0, 0).unwrap();
    let (text, help) = (error.to_string(), help(&error));
    assert_eq!((shown.name(), shown.line()), (Some("team.cedar"), 1));
    assert_eq!(str::from_utf8(shown.data()).unwrap(), blamed, "{text}");
    assert!(text.starts_with("team.cedar:2: ") && text.contains(message) && !text.contains("policy0"), "{text}");
    assert!(help.contains(advice) && !help.contains("policy0"), "{text}: {help}");
}

fn scoped(scope: &str) -> String {
    format!("forbid ({scope});")
}

fn when(group: &str, condition: &str) -> String {
    format!("forbid (principal, action in Action::\"{group}\", resource) when {{ {condition} }};")
}

#[test]
fn syntax() {
    refused("forbid (principal, action, resource) when { 1 + };", "}", "unexpected token", "expected");
    refused("deny (principal, action, resource);", "deny", "invalid policy effect", "forbid");
    refused("@resaon(\"x\") forbid (principal, action, resource);", "@resaon(\"x\")", "no annotation", "`reason`?");
    let template = scoped("principal == ?principal, action, resource");
    refused(&template, &template, "templates", "name an agent");
}

#[test]
fn misspelt_entities() {
    let action = r#"Action::"files/writefile""#;
    refused(
        &scoped(&format!("principal, action == {action}, resource")),
        action,
        "no pinned action",
        "`files/write_file`?",
    );
    refused(&when("refund", "true"), r#"Action::"refund""#, "no pinned action", "`crm/refund`?");
    refused(
        &scoped(r#"principal == Agent::"codr", action, resource"#),
        r#"Agent::"codr""#,
        "no configured agent",
        "`coder`?",
    );
    refused(&when("crm", r#"principal == Agent::"zzz""#), r#"Agent::"zzz""#, "agent", "choose from `coder`, `intern`");
    refused(
        &scoped(r#"principal, action, resource == Server::"file""#),
        r#"Server::"file""#,
        "no pinned server",
        "`files`?",
    );
    refused(
        &scoped(r#"principal == agent::"coder", action, resource"#),
        r#"agent::"coder""#,
        "no entity type",
        "`Agent`?",
    );
    refused(&scoped("principal is User, action, resource"), "User", "no entity type", "`Agent`");
}

#[test]
fn scopes_that_can_never_match() {
    let (group, crm) = (r#"Action::"files""#, r#"Server::"crm""#);
    refused(
        &scoped(&format!("principal, action == {group}, resource")),
        group,
        "group",
        r#"action in Action::"files""#,
    );
    refused(
        &scoped(&format!("principal, action in {group}, resource == {crm}")),
        crm,
        "never apply",
        "plain `resource`",
    );
    refused(&scoped("principal is Server, action, resource"), "Server", "never of type", "principal == Agent::");
}

#[test]
fn misspelt_fields_even_behind_has() {
    refused(&when(WRITE, r#"context.args.pth == "a""#), "context.args.pth", "has no field `pth`", "`path`?");
    refused(&when("files", "context.args has sort_by"), "context.args has sort_by", "no field `sort_by`", "`sortBy`?");
    refused(
        &when("files", "context.args has path.y"),
        "context.args has path.y",
        "`context.args.path` has no field",
        "none",
    );
    refused(&when("files", "context has drfit"), "context has drfit", "`context` has no field", "`drift`?");
    refused(&when("files", "principal has user"), "principal has user", "no attributes", "`context.user`");
    refused(&when("files", "context == {}"), "context", "as a whole", "`context.risk`");
}

#[test]
fn misspelt_values() {
    refused(&when("crm", r#"context.risk == "irreversable""#), r#""irreversable""#, "never holds", "`irreversible`?");
    refused(
        &when("crm", r#""high" != context.risk"#),
        r#""high""#,
        "never holds",
        "`irreversible`, `read`, `reversible`",
    );
    refused(
        &when("crm", r#"["tool", "External"].contains(context.integrity)"#),
        r#""External""#,
        "never",
        "`external`?",
    );
    refused(
        &when("crm", r#"context.sensitivity like "top*""#),
        r#"context.sensitivity like "top*""#,
        "never",
        "`secret`",
    );
    refused(
        &when("files", r#"context.args has sortBy && context.args.sortBy == "nmae""#),
        r#""nmae""#,
        "never",
        "`name`?",
    );
}

#[test]
fn arguments_that_may_be_absent() {
    refused(&when(REFUND, "context.args.count > 1"), "context.args.count", "optional", "context.args has count &&");
    refused(&when("crm", r#"context.user == "a""#), "context.user", "optional", "context has user &&");
    let message = "covers `files/list_allowed_directories`, which has no `context.args.path`";
    refused(
        &when("files", r#"context.args.path == "a""#),
        "context.args.path",
        message,
        r#"context.args has "path" &&"#,
    );
}

#[test]
fn wrong_types() {
    refused(&when(WRITE, "context.args.path == 1"), "context.args.path == 1", "not compatible", "compatible types");
    refused(&when(REFUND, r#"context.args.amount like "1*""#), "context.args.amount", "expected String", "schema");
}

#[test]
fn the_advice_on_comparing_a_number_can_be_pasted() {
    for (written, denied, allowed) in [
        ("context.args.amount > 100", "100.5", "100"),
        ("context.args.amount >= 100", "100", "99.5"),
        ("100 < (context.args.amount)", "100.5", "100"),
        ("context.args.amount <= -1", "-1", "-0.5"),
        ("context.args.amount == 5", "5.0", "5.5"),
        ("context.args.amount != 5", "5.5", "5"),
        ("context.args.amount > 99.95", "99.96", "99.95"),
        ("context.args.amount<-0.5", "-1", "0"),
    ] {
        let help = help(&try_load(&[&when(REFUND, written)]).unwrap_err());
        let policies = load(&when(REFUND, help.split('`').nth(1).expect(&help)));
        assert_ne!(call(&policies, REFUND, &format!(r#"{{"amount": {denied}}}"#)), Ruling::Allow, "{help}");
        assert_eq!(call(&policies, REFUND, &format!(r#"{{"amount": {allowed}}}"#)), Ruling::Allow, "{help}");
    }
}

#[test]
fn the_advice_on_an_untyped_argument_works() {
    let (condition, guard) =
        (r#"context.args has note && context.args.note == "a""#, r#"action != Action::"crm/refund" &&"#);
    refused(&when("crm", condition), condition, "more than one type", guard);
    assert!(try_load(&[&when("crm", &format!("{guard} {condition}"))]).is_ok());
}

#[test]
fn a_servers_text_is_escaped() {
    let tools = [("s/t", r#"{"properties": {"\u001b[2J": {"type": "string"}}}"#)];
    let error = load_files(&[&when("s", "context.args has unknown")], &tools).unwrap_err();
    assert_eq!(help(&error), r"choose from `\u{1b}[2J`");
}

#[test]
fn size_and_nesting_are_limited() {
    // Unoptimised, Cedar needs more than a test thread's 2 MiB near the limit.
    std::thread::Builder::new().stack_size(8 << 20).spawn(try_the_limits).unwrap().join().unwrap();
}

fn try_the_limits() {
    let chain = |length| when(WRITE, &vec![r#"context.args.path == "a""#; length].join(" || "));
    assert_eq!(call(&load(&chain(44)), WRITE, r#"{"path": "b"}"#), Ruling::Allow);
    let nested = |depth| when(WRITE, &format!("{}true{}", "(".repeat(depth), ")".repeat(depth)));
    assert_eq!(call(&load(&nested(44)), WRITE, "{}"), deny("team.cedar:1", "a policy forbids this call"));
    for text in [chain(200), nested(200), nested(50_000)] {
        let error = try_load(&[&text]).unwrap_err();
        assert!(error.to_string().contains("limit of 50") && help(&error).contains("split"), "{error}");
    }
    let open = "(".repeat(60);
    load(&format!("// {open}\n{}", when(WRITE, &format!(r#"context.args.path == "\"{open}""#))));
    assert!(try_load(&[&" ".repeat((4 << 20) + 1)]).unwrap_err().to_string().contains("4 MiB"));
}
