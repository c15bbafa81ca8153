//! A small deployment to load policies against.

use miette::Diagnostic;
use warden_model::{Integrity, Label, Risk, json::Document};
use warden_policy::{Action, Facts, Policies, PolicyError, Ruling, Source};

pub const WRITE: &str = "files/write_file";
pub const REFUND: &str = "crm/refund";

pub const FACTS: Facts = Facts {
    agent: "coder",
    user: None,
    trust: warden_policy::Trust::NEW,
    args: None,
    risk: Risk::Reversible,
    seen: Label { integrity: Integrity::Principal, sensitivity: warden_model::Sensitivity::Public },
    drift: None,
    drift_level: None,
    origin: warden_model::Integrity::Principal,
    reads: &[],
    writes: &[],
    hosts: &[],
    history: &[],
    plan: warden_policy::Standing::None,
    anomaly: warden_policy::Severity::None,
    is_unamended: false,
};

/// Those of `files/` have the types that @modelcontextprotocol/server-filesystem 2026.8.31 lists.
const TOOLS: [(&str, &str); 6] = [
    (
        WRITE,
        r#"{"$schema": "http://json-schema.org/draft-07/schema#", "type": "object",
            "properties": {"path": {"type": "string"}, "content": {"type": "string"}}, "required": ["path", "content"]}"#,
    ),
    (
        "files/read_text_file",
        r#"{"type": "object", "required": ["path"],
            "properties": {"path": {"type": "string"}, "tail": {"type": "number"}, "head": {"type": "number"}}}"#,
    ),
    (
        "files/list_directory_with_sizes",
        r#"{"type": "object", "required": ["path"], "properties": {"path": {"type": "string"},
            "sortBy": {"default": "name", "type": "string", "enum": ["name", "size"]}}}"#,
    ),
    ("files/list_allowed_directories", r#"{"type": "object", "properties": {}}"#),
    ("files:resources/read", r#"{"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}"#),
    (
        REFUND,
        r#"{"type": "object", "required": ["amount"], "properties": {"amount": {"type": "number"},
            "count": {"type": "integer"}, "note": {"type": ["string", "array"]}}}"#,
    ),
];

pub fn load_files(files: &[&str], tools: &[(&str, &str)]) -> Result<Policies, PolicyError> {
    let schemas: Vec<_> = tools.iter().map(|(_, schema)| Document::parse(*schema).unwrap()).collect();
    let actions = tools.iter().zip(&schemas).map(|((name, _), schema)| Action {
        server: name.split(['/', ':']).next().unwrap(),
        name,
        input_schema: schema.root(),
        output_schema: None,
    });
    let sources = ["team.cedar", "more.cedar"].iter().zip(files);
    let sources: Vec<_> = sources.map(|(&name, &text)| Source { name: name.into(), text: text.into() }).collect();
    Policies::load(&sources, &actions.collect::<Vec<_>>(), &["coder", "intern"])
}

pub fn try_load(files: &[&str]) -> Result<Policies, PolicyError> {
    load_files(files, &TOOLS)
}

pub fn load(text: &str) -> Policies {
    try_load(&[text]).unwrap()
}

pub fn call(policies: &Policies, action: &str, args: &str) -> Ruling {
    call_with(policies, action, args, FACTS)
}

pub fn call_with(policies: &Policies, action: &str, args: &str, facts: Facts) -> Ruling {
    let args = Document::parse(args).unwrap();
    policies.rules(action).evaluate(&Facts { args: Some(args.root()), ..facts })
}

pub fn deny(rule: &str, reason: &str) -> Ruling {
    Ruling::Deny { rule: rule.into(), reason: reason.into() }
}

pub fn help(error: &PolicyError) -> String {
    error.help().unwrap().to_string()
}
