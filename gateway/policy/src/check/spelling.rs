//! Mistakes that Cedar accepts, and that would leave a policy silent for ever: `has` on a key that exists nowhere, or a
//! comparison with a string that the value cannot be.

use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal, Var};

use crate::{
    PolicyError,
    error::suggest,
    policy::Policy,
    reads::{Read, holder, path_of, spell},
    shape::Shape,
};

/// `shapes` are those of the actions in the policy's scope. A name is spelt right if any of them knows it.
pub fn check(policy: &Policy, reads: &[Read], shapes: &[Shape]) -> Result<(), PolicyError> {
    reads.iter().try_for_each(|read| check_keys(policy, read, shapes))?;
    for expr in policy.expressions() {
        if let Some(ExprKind::Var(entity @ (Var::Principal | Var::Action | Var::Resource))) =
            holder(expr).map(Expr::expr_kind)
        {
            let help = "the facts of a call are in `context`, such as `context.user` and `context.risk`";
            return Err(policy.error(expr.source_loc(), format!("`{entity}` has no attributes"), help));
        }
        match expr.expr_kind() {
            ExprKind::BinaryApp {
                op: BinaryOp::Eq | BinaryOp::Contains | BinaryOp::ContainsAll | BinaryOp::ContainsAny,
                arg1,
                arg2,
            } => {
                check_strings(policy, arg1, arg2, shapes)?;
                check_strings(policy, arg2, arg1, shapes)?;
            }
            ExprKind::Like { expr: subject, pattern } => {
                check_possible(policy, subject, shapes, expr, &pattern.to_string(), |choice| {
                    pattern.wildcard_match(choice)
                })?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_keys(policy: &Policy, read: &Read, shapes: &[Shape]) -> Result<(), PolicyError> {
    if read.path.is_empty() {
        let help = "name one of its fields, such as `context.risk`";
        return Err(policy.error(read.place.as_ref(), "`context` cannot be read as a whole", help));
    }
    // The key at which each shape ends the path, with the keys that it has there instead.
    let dead_ends = shapes.iter().map(|shape| match shape.follow(&read.path) {
        (Shape::Undeclared(siblings), taken) => Some((taken - 1, siblings.as_slice())),
        (Shape::Untyped(_), _) => None,
        (_, taken) => (taken < read.path.len()).then_some((taken, &[][..])),
    });
    let Some(dead_ends) = dead_ends.collect::<Option<Vec<_>>>() else { return Ok(()) };
    let Some(furthest) = dead_ends.iter().map(|&(key, _)| key).max() else { return Ok(()) };
    let siblings = dead_ends.iter().filter(|&&(key, _)| key == furthest).flat_map(|&(_, siblings)| siblings);
    let (parent, key) = (spell(&read.path[..furthest]), &read.path[furthest]);
    let message = format!("`{parent}` has no field `{}`", key.escape_debug());
    Err(policy.error(read.place.as_ref(), message, suggest(key, siblings.map(String::as_str))))
}

/// `other` may be one string or a set of them.
fn check_strings(policy: &Policy, subject: &Expr, other: &Expr, shapes: &[Shape]) -> Result<(), PolicyError> {
    let items = match other.expr_kind() {
        ExprKind::Set(items) => items.as_slice(),
        _ => std::slice::from_ref(other),
    };
    items.iter().try_for_each(|item| match item.expr_kind() {
        ExprKind::Lit(Literal::String(text)) => {
            check_possible(policy, subject, shapes, item, text, |choice| choice == text)
        }
        _ => Ok(()),
    })
}

fn check_possible(
    policy: &Policy,
    subject: &Expr,
    shapes: &[Shape],
    blamed: &Expr,
    written: &str,
    matches: impl Fn(&str) -> bool,
) -> Result<(), PolicyError> {
    let Some(path) = path_of(subject) else { return Ok(()) };
    let mut all = Vec::new();
    for (shape, _) in shapes.iter().map(|shape| shape.follow(&path)) {
        match if let Shape::Set(item) = shape { item } else { shape } {
            Shape::String(Some(choices)) => all.extend(choices.iter().map(String::as_str)),
            Shape::Undeclared(_) => {}
            _ => return Ok(()),
        }
    }
    if all.is_empty() || all.iter().any(|choice| matches(choice)) {
        return Ok(());
    }
    let message = format!("`{}` never holds {written:?}", spell(&path));
    Err(policy.error(blamed.source_loc(), message, suggest(written, all)))
}
