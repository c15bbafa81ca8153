//! From a file's text to its policies, each knowing where it was written.

use std::sync::Arc;

use cedar_policy_core::{
    ast::{self, Effect, Expr, ExprKind, Var},
    parser::{
        self, Loc,
        err::{ParseError, ParseErrors, ToASTErrorKind},
    },
};
use miette::{Diagnostic, SourceSpan};
use smol_str::SmolStr;

use crate::{
    PolicyError, Ruling,
    consequence::{self, Consequence},
    error::{File, decimal_comparison, suggest},
    names,
};

const MAX_BYTES: usize = 4 << 20;
/// Cedar recurses over an expression, where each `&&` or `||` of a chain is a level.
const MAX_DEPTH: usize = 50;
const DEPTH_HELP: &str = r#"split the policy, or put its alternatives in a set: `["a", "b"].contains(VALUE)`"#;
const ANNOTATIONS: [&str; 2] = ["id", "reason"];

#[derive(Debug)]
pub struct Policy {
    pub cedar: ast::Policy,
    /// The one agent that its scope names, if it names one.
    pub agent: Option<SmolStr>,
    pub consequence: Consequence,
    file: File,
    line: usize,
}

/// In the order written.
pub fn parse(file: &File) -> Result<Vec<Arc<Policy>>, PolicyError> {
    if file.text().len() > MAX_BYTES {
        return Err(file.error(0.into(), "this file is larger than 4 MiB", "split it into several"));
    }
    if let Some(offset) = bracket_too_deep(file.text()) {
        return Err(file.error(
            (offset, 1).into(),
            format!("brackets nest deeper than the limit of {MAX_DEPTH}"),
            DEPTH_HELP,
        ));
    }
    let (_, set) = parser::parse_policyset_and_also_return_policy_text(file.text(), Some(MAX_DEPTH))
        .map_err(|errors| syntax_error(file, &errors))?;
    if let Some(template) = set.templates().next() {
        let help = "name an agent or a server in place of `?principal` or `?resource`";
        return Err(file.error(span(template.loc()), "Warden does not link templates", help));
    }

    let (mut line, mut counted) = (1, 0);
    let policies = set.into_policies().map(|cedar| {
        let start = span(cedar.loc()).offset();
        line += file.newlines_between(counted, start);
        counted = start;
        let agent = cedar.principal_constraint().as_inner().get_euid().map(|uid| names::id(uid).into());
        let mut policy = Policy { cedar, agent, consequence: Consequence::default(), file: file.clone(), line };
        policy.consequence = policy.read_annotations()?;
        Ok(Arc::new(policy))
    });
    policies.collect()
}

pub fn syntax_error(file: &File, errors: &ParseErrors) -> PolicyError {
    let label = errors.labels().and_then(|mut labels| labels.next());
    let span = label.as_ref().map_or(0.into(), |label| *label.inner());
    let help = fraction_help(file.text(), span)
        .or_else(|| depth_help(errors.first()))
        .or_else(|| errors.help().map(|help| help.to_string()))
        .or_else(|| label?.label().map(str::to_owned))
        .unwrap_or_else(|| "a policy looks like `forbid (principal, action, resource) when { CONDITION };`".into());
    file.error(span, errors.to_string(), help)
}

impl Policy {
    pub fn is_permit(&self) -> bool {
        self.cedar.effect() == Effect::Permit
    }

    /// Whether its scope alone decides, and is the same for every agent.
    pub fn is_unconditional(&self) -> bool {
        self.agent.is_none() && self.cedar.non_scope_constraints().is_none()
    }

    /// Every part of its `when` and `unless` clauses.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.cedar.non_scope_constraints().into_iter().flat_map(Expr::subexpressions)
    }

    pub fn mentions(&self, variable: Var) -> bool {
        self.expressions().any(|expr| expr.expr_kind() == &ExprKind::Var(variable))
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        let (_, annotation) = self.cedar.annotations().find(|(key, _)| key.as_ref() == name)?;
        Some(annotation.val.as_str()).filter(|text| !text.is_empty())
    }

    /// `file:line`, then its `@id` in brackets if it has one.
    pub fn name(&self) -> String {
        let id = self.annotation("id").map(|id| format!(" ({id})")).unwrap_or_default();
        format!("{}:{}{id}", self.file.name(), self.line)
    }

    pub fn reason(&self) -> &str {
        self.annotation("reason").unwrap_or(self.consequence.default_reason())
    }

    pub fn deny(&self, reason: impl Into<String>) -> Ruling {
        Ruling::Deny { rule: self.name(), reason: reason.into() }
    }

    /// With no place of its own, the error points at the whole policy.
    pub fn error(&self, place: Option<&Loc>, message: impl Into<String>, help: impl Into<String>) -> PolicyError {
        self.file.error(span(place.or(self.cedar.loc())), message, help)
    }

    fn read_annotations(&self) -> Result<Consequence, PolicyError> {
        let mut consequence = Consequence::default();
        for (key, annotation) in self.cedar.annotations().filter(|(key, _)| !ANNOTATIONS.contains(&key.as_ref())) {
            let read = if !consequence::ANNOTATIONS.contains(&key.as_ref()) {
                let help = suggest(key.as_ref(), ANNOTATIONS.into_iter().chain(consequence::ANNOTATIONS));
                Err((format!("there is no annotation `@{key}`"), help))
            } else if self.is_permit() {
                let help = "put it on a `forbid`, which then does this in place of denying";
                Err((format!("a `permit` cannot have `@{key}`"), help.into()))
            } else {
                consequence.read(key.as_ref(), &annotation.val)
            };
            read.map_err(|(message, help)| self.error(annotation.loc.as_ref(), message, help))?;
        }
        let settled = consequence.settle(self.annotation("verdict").is_some());
        settled.map(|()| consequence).map_err(|(message, help)| self.error(None, message, help))
    }
}

fn span(place: Option<&Loc>) -> SourceSpan {
    place.map_or(0.into(), SourceSpan::from)
}

/// Cedar checks depth only after parsing, which takes over a kilobyte for each open bracket.
fn bracket_too_deep(text: &str) -> Option<usize> {
    let (mut bytes, mut depth) = (text.bytes().enumerate(), 0_usize);
    while let Some((offset, byte)) = bytes.next() {
        match byte {
            b'(' | b'[' | b'{' if depth > MAX_DEPTH => return Some(offset),
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            b'/' => _ = bytes.find(|(_, byte)| matches!(byte, b'\n' | b'\r')),
            b'"' => {
                while bytes.find(|(_, byte)| matches!(byte, b'"' | b'\\'))?.1 == b'\\' {
                    bytes.next();
                }
            }
            _ => {}
        }
    }
    None
}

fn depth_help(error: &ParseError) -> Option<String> {
    matches!(error, ParseError::ToAST(error) if matches!(error.kind(), ToASTErrorKind::ExpressionTooDeep { .. }))
        .then(|| DEPTH_HELP.into())
}

/// Cedar reads `0.5` as a field of `0`, and stops at the `5`.
fn fraction_help(text: &str, token: SourceSpan) -> Option<String> {
    let through_token = text.get(..token.offset() + token.len())?;
    let before_number = through_token.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
    let number = &through_token[before_number.len()..];
    if !number.contains('.') || number.parse::<f64>().is_err() {
        return None;
    }
    let before_number = before_number.trim_end();
    let before_operator = before_number.trim_end_matches(['<', '>', '=', '!']);
    let subject = before_operator.trim_end().rsplit([' ', '\t', '\n', '(', '{']).next()?;
    let spelling = decimal_comparison(subject, &before_number[before_operator.len()..], number)
        .unwrap_or_else(|| format!("decimal(\"{number}\")"));
    Some(format!("Cedar has no bare fractions: write `{spelling}`"))
}
