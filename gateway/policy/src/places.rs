//! The paths and hosts of a call, as policies see them.
//!
//! Cedar cannot apply `like` to the members of a set. So each string in the policies is tried as a pattern beforehand,
//! and a policy asks whether its own is among those that matched: `context.writes.any.contains("*/.git/*")`.

use std::borrow::Cow;

use cedar_policy_core::ast::{Expr, ExprKind, Literal, Pattern, PatternElem, Value};
use smol_str::SmolStr;

use crate::shape::{Field, Record, Shape};

const ANY: &str = "any";
const ALL: &str = "all";

#[derive(Debug, Default)]
pub struct Patterns(Vec<(SmolStr, Pattern)>);

impl Patterns {
    pub fn add_those_in(&mut self, condition: &Expr) {
        for expr in condition.subexpressions() {
            if let ExprKind::Lit(Literal::String(text)) = expr.expr_kind() {
                let element = |letter| if letter == '*' { PatternElem::Wildcard } else { PatternElem::Char(letter) };
                self.0.push((text.clone(), text.chars().map(element).collect()));
            }
        }
    }

    pub fn matching<'a>(&self, places: impl Iterator<Item = Cow<'a, str>>) -> Value {
        let places: Vec<_> = places.collect();
        let those = |holds: &dyn Fn(&Pattern) -> bool| {
            Value::set(self.0.iter().filter(|(_, pattern)| holds(pattern)).map(|(text, _)| text.clone().into()), None)
        };
        let any = those(&|pattern| places.iter().any(|place| pattern.wildcard_match(place)));
        let all = those(&|pattern| places.iter().all(|place| pattern.wildcard_match(place)));
        Value::record([(ALL, all), (ANY, any)], None)
    }
}

pub fn shape(wanted: &crate::reads::Wanted) -> Shape {
    let field = |name: &SmolStr| match name.as_str() {
        ANY | ALL => Field::required(Shape::Set(Box::new(Shape::String(None)))),
        _ => Field::optional(Shape::Undeclared(vec![ALL.into(), ANY.into()])),
    };
    Shape::Record(Record {
        fields: wanted.fields.keys().map(|name| (name.clone(), field(name))).collect(),
        whole: false,
    })
}
