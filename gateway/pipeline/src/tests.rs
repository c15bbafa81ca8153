use warden_model::{Integrity, Label, Mode, Risk, ToolId, Verdict, json::Document};
use warden_policy::{Policies, Source};

use super::*;

const TOOL: &str = r##"{"name":"write","inputSchema":{"type":"object","required":["path"],
  "properties":{"path":{"type":"string"},"headers":{"type":"object"},"edits":{"type":"array","items":{"$ref":"#/$defs/edit"}}},
  "$defs":{"edit":{"type":"object","properties":{"old":{"type":"string"}}}}}}"##;

const POLICY: &str = r#"forbid (principal, action == Action::"files/write", resource)
  when { context.args.path like "*.env" || context.integrity == "external" };"#;

fn definition(text: &str) -> Definition {
    Definition::new(Document::parse(text).unwrap()).unwrap()
}

fn action() -> Action {
    let definition = definition(TOOL);
    let described = warden_policy::Action {
        server: "files",
        name: "files/write",
        input_schema: definition.input_schema(),
        output_schema: None,
    };
    let policies =
        Policies::load(&[Source { name: "team.cedar".into(), text: POLICY.into() }], &[described], &["coder"]).unwrap();
    Action {
        name: "files/write".into(),
        server: "files".into(),
        tool: Some(ToolId::new("files", "write")),
        definition,
        risk: Risk::Reversible,
        label: Label::default(),
        is_risk_stated: false,
        is_remote: false,
        opens_any_host: false,
        is_own: false,
        needs_approval: false,
        rules: policies.rules("files/write"),
        quotas: Vec::new(),
        reach: None,
    }
}

struct Case {
    grant: &'static str,
    arguments: &'static str,
    offer: Offer,
    stages: Stages,
    seen: Integrity,
}

fn honest() -> Case {
    Case {
        grant: "files/*",
        arguments: r#"{"path":"a"}"#,
        offer: Offer::AsPinned,
        stages: Stages::default(),
        seen: Integrity::Tool,
    }
}

fn judge(case: &Case) -> (Verdict, Vec<Cause>) {
    judge_call(&action(), &Document::parse(case.arguments).unwrap(), case)
}

fn judge_call(action: &Action, arguments: &Document, case: &Case) -> (Verdict, Vec<Cause>) {
    let grant = Scope(vec![case.grant.parse().unwrap()]);
    let authority = Authority {
        agent: "coder",
        user: None,
        root_task: "t",
        grant: &grant,
        cards: &[],
        task_scope: None,
        stages: case.stages,
    };
    let counts = &Counters::new();
    let call = Call {
        authority,
        action,
        arguments: arguments.root(),
        amendment: None,
        counts,
        offer: case.offer,
        continues: false,
    };
    let (mut prepared, seen) = (prepare(call), Label { integrity: case.seen, ..Label::default() });
    prepared.examine(Task {
        dossier: &mut warden_provenance::Dossier::new([0; 16]),
        objective: None,
        seen,
        outputs: &[],
    });
    let decision = prepared.decide(Signals::default());
    (decision.verdict(), decision.findings.iter().map(|finding| finding.cause).collect())
}

#[test]
fn each_guard_refuses_unless_its_stage_is_weakened() {
    assert_eq!(judge(&honest()), (Verdict::Allow, vec![]));
    let admittance: fn(Mode) -> Stages = |admittance| Stages { admittance, ..Stages::default() };
    let interrogation: fn(Mode) -> Stages = |interrogation| Stages { interrogation, ..Stages::default() };
    let rules: fn(Mode) -> Stages = |rules| Stages { rules, ..Stages::default() };
    for (mut case, cause, weakened) in [
        (Case { grant: "files/read", ..honest() }, Cause::OutOfScope, admittance),
        (Case { offer: Offer::Changed, ..honest() }, Cause::ChangedTool, admittance),
        (Case { arguments: r#"{"path":"a","edits":7}"#, ..honest() }, Cause::UnexpectedArguments, interrogation),
        (Case { arguments: r#"{"path":"a","Path":".env"}"#, ..honest() }, Cause::InvalidArguments, interrogation),
        (
            Case { arguments: r#"{"path":"a","edits":[{},{"OLD":1}]}"#, ..honest() },
            Cause::InvalidArguments,
            interrogation,
        ),
        (Case { arguments: r#"{"path":".env"}"#, ..honest() }, Cause::Policy, rules),
        (Case { seen: Integrity::External, ..honest() }, Cause::Policy, rules),
    ] {
        let verdict = if cause == Cause::UnexpectedArguments { Verdict::StepUp } else { Verdict::Deny };
        assert_eq!(judge(&case), (verdict, vec![cause]), "{}", case.arguments);
        case.stages = weakened(Mode::Observe);
        assert_eq!(judge(&case), (Verdict::Allow, vec![cause]));
        case.stages = weakened(Mode::Disabled);
        assert_eq!(judge(&case), (Verdict::Allow, vec![]));
    }
}

#[test]
fn a_free_form_object_may_reuse_a_known_name_in_another_case() {
    assert_eq!(judge(&Case { arguments: r#"{"path":"a","headers":{"Path":"/"}}"#, ..honest() }).0, Verdict::Allow);
}

#[test]
fn a_schema_that_points_elsewhere_is_not_fetched() {
    let tool = definition(r#"{"name":"a","inputSchema":{"$ref":"http://127.0.0.1:1/schema.json"}}"#);
    assert!(tool.schema().is_err());
}

#[test]
fn missing_hints_count_as_the_worst() {
    for (annotations, properties, risk) in [
        ("{}", "{}", Risk::Irreversible),
        (r#"{"destructiveHint":false}"#, "{}", Risk::Irreversible),
        (r#"{"destructiveHint":false,"openWorldHint":false}"#, "{}", Risk::Reversible),
        (r#"{"readOnlyHint":true}"#, r#"{"text":{}}"#, Risk::Read),
        (r#"{"readOnlyHint":true}"#, r#"{"pageUrl":{}}"#, Risk::Reversible),
    ] {
        let tool = definition(&format!(
            r#"{{"name":"a","annotations":{annotations},"inputSchema":{{"properties":{properties}}}}}"#
        ));
        assert_eq!(classification::claimed_risk(&tool), risk, "{annotations} {properties}");
    }
}

#[test]
fn a_case_twin_is_found_behind_any_spelling_of_a_reference() {
    let arguments = Document::parse(r#"{"item":{"path":"a","Path":"b"}}"#).unwrap();
    for reference in ["#/$defs/Box%3CItem%3E", "#box"] {
        let mut action = action();
        action.definition = definition(&format!(
            r#"{{"name":"a","inputSchema":{{"properties":{{"item":{{"$ref":"{reference}"}}}},
              "$defs":{{"Box<Item>":{{"$anchor":"box","properties":{{"path":{{"type":"string"}}}}}}}}}}}}"#
        ));
        assert_eq!(judge_call(&action, &arguments, &honest()), (Verdict::Deny, vec![Cause::InvalidArguments]));
    }
}

#[test]
fn a_grant_never_answers_for_what_is_about_the_call_itself() {
    let offered = |cause: Cause| {
        let grounds = warden_registry::Grounds {
            verdict: Verdict::StepUp,
            risk: Risk::Irreversible,
            objective: None,
            findings: vec![warden_registry::Concern { cause: cause.name(), reason: String::new(), rule: None }],
            factors: Vec::new(),
            reads: Vec::new(),
            writes: Vec::new(),
            hosts: vec!["a.example".into()],
            leaks: Vec::new(),
            reaches_further: false,
            passage: None,
            policy: warden_model::Digest::default(),
        };
        warden_registry::Place::offered_by(&grounds).len()
    };
    assert_eq!([Cause::ApprovalRequired, Cause::UnexpectedArguments, Cause::Injection].map(offered), [0, 0, 1]);
}
