//! Cedar's type errors, in terms of tools and their arguments.

use cedar_policy_core::{
    ast::{BinaryOp, Expr, ExprKind, Literal},
    parser::Loc,
    validator::ValidationError,
};
use miette::Diagnostic;

use crate::{
    Action, PolicyError,
    error::decimal_comparison,
    policy::Policy,
    reads::{Read, path_of, spell},
    shape::Shape,
};

/// The error to give if `read` leads to something that has no Cedar type.
pub fn untyped(policy: &Policy, action: &Action, context: &Shape, read: &Read) -> Option<PolicyError> {
    let (Shape::Untyped(why), taken) = context.follow(&read.path) else { return None };
    let (value, action) = (spell(&read.path[..taken]), action.name);
    let help = format!("only test for it with `has`, or start the condition with `action != Action::{action:?} &&`");
    let message = format!("`{value}` of `{}` has no Cedar type: {why}", action.escape_debug());
    Some(policy.error(read.place.as_ref(), message, help))
}

pub fn mistyped(
    policy: &Policy,
    action: &Action,
    context: &Shape,
    reads: &[Read],
    errors: &[ValidationError],
) -> PolicyError {
    let general = "check the types of both sides against the tool's input schema";
    let Some(error) = errors.first() else { return policy.error(None, "this policy does not typecheck", general) };
    let span = error.labels().and_then(|mut labels| labels.next()).map(|label| *label.inner());
    let place = policy.cedar.loc().zip(span).map(|(policy, span)| policy.span(span));
    let is_here = |candidate: Option<&Loc>| {
        candidate.zip(place.as_ref()).is_some_and(|(a, b)| a.start() < b.end() && b.start() < a.end())
    };

    let specific = match error {
        ValidationError::UnsafeAttributeAccess(_) => {
            reads.iter().filter(|read| is_here(read.place.as_ref())).find_map(|read| {
                untyped(policy, action, context, read).or_else(|| undeclared(policy, action, context, read))
            })
        }
        ValidationError::UnexpectedType(_) | ValidationError::IncompatibleTypes(_) => policy
            .expressions()
            .filter(|expr| is_here(expr.source_loc()))
            .find_map(|expr| compared_decimal(policy, context, expr)),
        _ => None,
    };
    specific.unwrap_or_else(|| {
        // Cedar's own name for the policy means nothing to its author.
        let anonymous = |text: String| text.replace(&format!("for policy `{}`, ", policy.cedar.id()), "");
        let message = format!("{} (for `{}`)", anonymous(error.to_string()), action.name.escape_debug());
        policy.error(place.as_ref(), message, error.help().map_or(general.into(), |help| anonymous(help.to_string())))
    })
}

/// For a key that only some of the actions in scope have.
fn undeclared(policy: &Policy, action: &Action, context: &Shape, read: &Read) -> Option<PolicyError> {
    let (Shape::Undeclared(_), taken) = context.follow(&read.path) else { return None };
    let (key, parent) = read.path[..taken].split_last()?;
    let message =
        format!("this policy covers `{}`, which has no `{}`", action.name.escape_debug(), spell(&read.path[..taken]));
    let help = format!("test for it first with `{} has {key:?} &&`, or name fewer actions", spell(parent));
    Some(policy.error(read.place.as_ref(), message, help))
}

/// For a decimal that is compared with an integer, as in `context.args.amount > 100`.
fn compared_decimal(policy: &Policy, context: &Shape, comparison: &Expr) -> Option<PolicyError> {
    let ExprKind::BinaryApp { op: BinaryOp::Eq | BinaryOp::Less | BinaryOp::LessEq, arg1, arg2 } =
        comparison.expr_kind()
    else {
        return None;
    };
    // Cedar keeps `a > b` as `!(a <= b)`, so the operator is taken from the text.
    let (left, right) = (arg1.source_loc()?, arg2.source_loc()?);
    let operator: String = left.src.get(left.end()..right.start())?.matches(['<', '>', '=', '!']).collect();
    let mirrored = operator.chars().map(|c| match c {
        '<' => '>',
        '>' => '<',
        other => other,
    });
    let (subject, operator, number) = match (arg1.expr_kind(), arg2.expr_kind()) {
        (_, ExprKind::Lit(Literal::Long(number))) => (arg1, operator, number),
        (ExprKind::Lit(Literal::Long(number)), _) => (arg2, mirrored.collect(), number),
        _ => return None,
    };
    let path = path_of(subject).filter(|path| matches!(context.follow(path), (Shape::Decimal, _)))?;
    let spelling = decimal_comparison(&spell(&path), &operator, &format!("{number}.0"))?;
    let message = format!("`{}` can have a fraction, so it is a decimal and not an integer", spell(&path));
    Some(policy.error(comparison.source_loc(), message, format!("write `{spelling}`")))
}
