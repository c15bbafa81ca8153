//! A receipt of any kind, read in place. Its signature is for `warden receipts verify` to check.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use warden_model::Verdict;

/// It is decoded only when asked for, and a type that is not the expected one reads as nothing.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub struct Member<'a>(#[serde(borrow)] Option<&'a RawValue>);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Receipt<'a> {
    #[serde(borrow)]
    pub id: Member<'a>,
    pub time: Member<'a>,
    pub kind: Member<'a>,
    pub event: Member<'a>,
    pub verdict: Member<'a>,
    pub agent: Member<'a>,
    pub user: Member<'a>,
    pub issuer: Member<'a>,
    pub task: Member<'a>,
    pub root_task: Member<'a>,
    pub trace_id: Member<'a>,
    pub method: Member<'a>,
    server: Member<'a>,
    action: Member<'a>,
    requested: Member<'a>,
    source: Member<'a>,
    pub risk: Member<'a>,
    pub arguments: Member<'a>,
    pub hold: Member<'a>,
    findings: Member<'a>,
    pub decision: Member<'a>,
    pub outcome: Member<'a>,
    pub violations: Member<'a>,
    found: Member<'a>,
    pub signal: Member<'a>,
    pub severity: Member<'a>,
    pub plane: Member<'a>,
    pub producer: Member<'a>,
    reason: Member<'a>,
}

#[derive(Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub reason: String,
    pub rule: Option<String>,
    pub enforced: bool,
}

#[derive(Deserialize)]
pub struct Violation {
    pub attempt: String,
    pub target: String,
    pub killed: bool,
}

/// What Perception found that is aimed at the model.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Found {
    steering: Vec<String>,
    hidden: Vec<String>,
}

impl<'a> Member<'a> {
    pub fn json(self) -> &'a str {
        self.0.map_or("", RawValue::get)
    }

    pub fn text(self) -> Cow<'a, str> {
        match self.json().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(escaped) if escaped.contains('\\') => self.parse::<String>().unwrap_or_default().into(),
            plain => plain.unwrap_or_default().into(),
        }
    }

    pub fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }
}

impl<'a> Receipt<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        serde_json::from_str(line).ok().filter(|receipt: &Self| !receipt.id.text().is_empty())
    }

    pub fn is_outcome(&self) -> bool {
        self.kind.text() == "outcome"
    }

    /// What was called, or asked for, or read from.
    pub fn subject(&self) -> Cow<'a, str> {
        let named = [self.action, self.requested, self.source].into_iter().find(|member| member.0.is_some());
        named.unwrap_or_default().text()
    }

    /// A hold's receipts name it only in their action.
    pub fn server(&self) -> Cow<'a, str> {
        match self.server.0 {
            Some(_) => self.server.text(),
            None => self.action.text().split('/').next().unwrap_or_default().to_owned().into(),
        }
    }

    /// The one word that says how it went.
    pub fn result(&self) -> Cow<'a, str> {
        let words = [self.event, self.verdict, self.outcome, self.severity].map(Member::text);
        words.into_iter().find(|word| !word.is_empty()).unwrap_or_default()
    }

    /// The finding that decided the verdict, or else the strictest of those that were not enforced.
    pub fn chief_finding(&self) -> Option<Finding> {
        self.findings.parse::<Vec<Finding>>()?.into_iter().rev().max_by_key(|it| (it.enforced, it.verdict))
    }

    pub fn violations(&self) -> Vec<Violation> {
        self.violations.parse().unwrap_or_default()
    }

    /// The kinds of steering and hidden text in a server's message.
    pub fn steering(&self) -> Vec<String> {
        let Found { steering, hidden } = self.found.parse().unwrap_or_default();
        [steering, hidden].concat()
    }

    /// What was wrong, if anything.
    pub fn reason(&self) -> String {
        let spell = |it: Violation| format!("{} {}{}", it.attempt, it.target, if it.killed { " (killed)" } else { "" });
        let mut reasons: Vec<_> = self.violations().into_iter().map(spell).chain(self.steering()).collect();
        reasons.extend(self.chief_finding().map(|finding| finding.reason));
        reasons.extend(self.reason.parse::<String>());
        reasons.join(", ")
    }

    /// `text` is in lower case.
    pub fn mentions(&self, text: &str) -> bool {
        let names = [self.id, self.task, self.hold, self.agent, self.user, self.trace_id, self.signal, self.reason];
        let quoted = [self.arguments, self.findings, self.violations].map(|member| Cow::Borrowed(member.json()));
        let mut fields = names.into_iter().map(Member::text).chain([self.subject()]).chain(quoted);
        fields.any(|field| field.to_lowercase().contains(text))
    }
}
