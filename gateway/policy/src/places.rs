//! The paths and hosts of a call, as policies see them.
//!
//! Cedar cannot apply `like` to the members of a set. So each string in the policies is tried as a pattern beforehand,
//! and a policy asks whether its own is among those that matched: `context.writes.any.contains("*/.git/*")`.

use std::{borrow::Cow, collections::BTreeMap, path::PathBuf};

use cedar_policy_core::ast::{self, Expr, ExprKind, Literal, PatternElem, Value};
use smol_str::SmolStr;

use crate::{
    reads::Wanted,
    shape::{Field, Record, Shape},
};

const ANY: &str = "any";
const ALL: &str = "all";

#[derive(Debug, Default)]
pub struct Patterns(BTreeMap<SmolStr, Pattern>);

#[derive(Debug)]
struct Pattern {
    whole: ast::Pattern,
    /// The folders that it names on its way. Moving one moves what the pattern is about.
    folders: Vec<ast::Pattern>,
}

impl Patterns {
    pub fn add_those_in(&mut self, condition: &Expr) {
        for expr in condition.subexpressions() {
            if let ExprKind::Lit(Literal::String(text)) = expr.expr_kind() {
                let starts = text.match_indices('/').map(|(end, _)| &text[..end]);
                let folders = starts.filter(|start| !start.ends_with('*')).map(compile).collect();
                self.0.insert(text.clone(), Pattern { whole: compile(text), folders });
            }
        }
    }

    pub fn hosts(&self, hosts: &[String]) -> Value {
        let matches = |pattern: &Pattern, host: &str| pattern.whole.wildcard_match(host);
        self.matching(&hosts.iter().map(Into::into).collect::<Vec<_>>(), matches, matches)
    }

    /// `/a/*` covers reading the folder `/a`.
    pub fn reads(&self, paths: &[PathBuf]) -> Value {
        let matches = |pattern: &Pattern, path: &str| {
            pattern.whole.wildcard_match(path) || pattern.whole.wildcard_match(&format!("{path}/"))
        };
        self.matching(&texts(paths), matches, matches)
    }

    pub fn writes(&self, paths: &[PathBuf]) -> Value {
        let is_inside = |pattern: &Pattern, path: &str| pattern.whole.wildcard_match(path);
        let touches = |pattern: &Pattern, path: &str| {
            is_inside(pattern, path) || pattern.folders.iter().any(|folder| folder.wildcard_match(path))
        };
        self.matching(&texts(paths), touches, is_inside)
    }

    fn matching(
        &self,
        places: &[Cow<'_, str>],
        for_any: impl Fn(&Pattern, &str) -> bool,
        for_all: impl Fn(&Pattern, &str) -> bool,
    ) -> Value {
        let those = |holds: &dyn Fn(&Pattern) -> bool| {
            Value::set(self.0.iter().filter(|(_, pattern)| holds(pattern)).map(|(text, _)| text.clone().into()), None)
        };
        let any = those(&|pattern| places.iter().any(|place| for_any(pattern, place)));
        let all = those(&|pattern| places.iter().all(|place| for_all(pattern, place)));
        Value::record([(ALL, all), (ANY, any)], None)
    }
}

pub fn shape(wanted: &Wanted) -> Shape {
    let field = |name: &SmolStr| match name.as_str() {
        ANY | ALL => Field::required(Shape::Set(Box::new(Shape::String(None)))),
        _ => Field::optional(Shape::Undeclared(vec![ALL.into(), ANY.into()])),
    };
    Shape::Record(Record {
        fields: wanted.fields.keys().map(|name| (name.clone(), field(name))).collect(),
        whole: false,
    })
}

fn compile(text: &str) -> ast::Pattern {
    text.chars().map(|letter| if letter == '*' { PatternElem::Wildcard } else { PatternElem::Char(letter) }).collect()
}

fn texts(paths: &[PathBuf]) -> Vec<Cow<'_, str>> {
    paths.iter().map(|path| path.to_string_lossy()).collect()
}
