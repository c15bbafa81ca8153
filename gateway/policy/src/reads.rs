//! Which parts of `context` a policy looks at.

use std::{collections::BTreeMap, ptr};

use cedar_policy_core::{
    ast::{Expr, ExprKind, Var, is_normalized_ident},
    parser::Loc,
};
use smol_str::SmolStr;

/// The keys that lead from `context` to a value.
pub type Path = Vec<SmolStr>;

#[derive(Debug)]
pub struct Read {
    pub path: Path,
    /// False for `has`, which looks at a value but not at the fields inside it.
    pub whole: bool,
    pub place: Option<Loc>,
}

/// Reads, merged into a tree.
#[derive(Default)]
pub struct Wanted {
    pub whole: bool,
    pub fields: BTreeMap<SmolStr, Wanted>,
}

/// In the order written.
pub fn reads<T>(condition: &Expr<T>) -> Vec<Read> {
    let mut found = Vec::new();
    // The walk goes from `context.args.path` straight to `context.args`, which is a step and no read of its own.
    let mut step: Option<&Expr<T>> = None;
    for expr in condition.subexpressions() {
        let is_step = step.is_some_and(|step| ptr::eq(step, expr));
        let (path, whole) = match expr.expr_kind() {
            ExprKind::HasAttr { expr, attr } => (extended(expr, [attr]), false),
            ExprKind::ExtHasAttr { expr, attrs } => (extended(expr, attrs), false),
            _ => (path_of(expr), true),
        };
        found.extend(path.filter(|_| !is_step).map(|path| Read { path, whole, place: expr.source_loc().cloned() }));
        step = holder(expr);
    }
    found.sort_by_key(|read| read.place.as_ref().map(Loc::start));
    found
}

/// `Some` if the expression is `context` followed by nothing but keys.
pub fn path_of<T>(expr: &Expr<T>) -> Option<Path> {
    match expr.expr_kind() {
        ExprKind::Var(Var::Context) => Some(Path::new()),
        ExprKind::GetAttr { expr, attr } => extended(expr, [attr]),
        _ => None,
    }
}

/// The `x` of `x.key` or `x has key`.
pub fn holder<T>(expr: &Expr<T>) -> Option<&Expr<T>> {
    match expr.expr_kind() {
        ExprKind::GetAttr { expr, .. } | ExprKind::HasAttr { expr, .. } | ExprKind::ExtHasAttr { expr, .. } => {
            Some(expr)
        }
        _ => None,
    }
}

/// The path as a policy would write it.
pub fn spell(path: &[SmolStr]) -> String {
    let keys = path.iter().map(|key| if is_normalized_ident(key) { format!(".{key}") } else { format!("[{key:?}]") });
    keys.fold("context".into(), |text, key| text + &key)
}

impl Read {
    pub fn starts_at(&self, field: &str) -> bool {
        self.path.first().is_some_and(|first| first == field)
    }

    /// Whether this read's answer can depend on the value at `path`.
    pub fn depends_on(&self, path: &[SmolStr]) -> bool {
        self.path.starts_with(path) || self.whole && path.starts_with(&self.path)
    }
}

impl<'a> FromIterator<&'a Read> for Wanted {
    fn from_iter<I: IntoIterator<Item = &'a Read>>(reads: I) -> Self {
        let mut root = Self::default();
        for read in reads {
            let node = read.path.iter().fold(&mut root, |node, key| node.fields.entry(key.clone()).or_default());
            node.whole |= read.whole;
        }
        root
    }
}

fn extended<'a, T>(holder: &Expr<T>, keys: impl IntoIterator<Item = &'a SmolStr>) -> Option<Path> {
    let mut path = path_of(holder)?;
    path.extend(keys.into_iter().cloned());
    Some(path)
}
