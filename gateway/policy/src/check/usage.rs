//! Parts of `context` that answer truly only when they are asked in one way.

use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal};

use crate::{
    PolicyError,
    catalog::Catalog,
    context::{self, HISTORY, HOSTS, PLACES},
    error::suggest,
    policy::Policy,
    reads::{Read, path_of, spell},
};

pub fn check(policy: &Policy, reads: &[Read], catalog: &Catalog) -> Result<(), PolicyError> {
    let mut asked = Vec::new();
    for expr in policy.expressions() {
        if let ExprKind::BinaryApp {
            op: BinaryOp::Contains | BinaryOp::ContainsAll | BinaryOp::ContainsAny,
            arg1,
            arg2,
        } = expr.expr_kind()
            && let Some(path) = path_of(arg1).filter(|path| path.len() == 2 && PLACES.contains(&path[0].as_str()))
        {
            let patterns =
                if let ExprKind::Set(items) = arg2.expr_kind() { items.iter().collect() } else { vec![&**arg2] };
            patterns.into_iter().try_for_each(|pattern| check_pattern(policy, pattern, path[0] == HOSTS))?;
            asked.push(arg1.source_loc());
        }
    }
    for read in reads {
        let (Some(field), place) = (read.path.first(), read.place.as_ref()) else { continue };
        let refuse = |message: String, help: String| Err(policy.error(place, message, help));
        let is_asked = asked.iter().any(|asked| asked.map(|it| it.span) == place.map(|it| it.span));
        if PLACES.contains(&field.as_str()) && !is_asked {
            let pattern = if field == HOSTS { "*.example.com" } else { "*/.git/*" };
            let help = format!("write `context.{field}.any.contains({pattern:?})`, or `.all` in place of `.any`");
            return refuse(format!("`{}` can only be asked whether a pattern matches", spell(&read.path)), help);
        }
        if field == HISTORY {
            if let Some(name) = read.path.get(1).filter(|name| catalog.action(name).is_none()) {
                let help = suggest(name, catalog.actions.iter().map(|action| action.name));
                return refuse(format!("there is no pinned action `{}`", name.escape_debug()), help);
            }
            if read.path.len() < 3 || !read.whole {
                let help = r#"write `context.history["SERVER/TOOL"].calls > 0`, or `.successes`"#;
                return refuse(format!("`{}` can only be asked for a count", spell(&read.path)), help.into());
            }
        }
        if !policy.consequence.edits.is_empty() && context::MEASURED.contains(&field.as_str()) {
            let message = format!("a policy that changes arguments cannot read `context.{field}`");
            return refuse(message, "it is measured on the changed call; refuse on it in another policy".into());
        }
    }
    Ok(())
}

fn check_pattern(policy: &Policy, pattern: &Expr, is_host: bool) -> Result<(), PolicyError> {
    let refuse = |message: String, help: &str| Err(policy.error(pattern.source_loc(), message, help));
    let ExprKind::Lit(Literal::String(text)) = pattern.expr_kind() else {
        return refuse("a pattern must be written out as a string".into(), "`*` in it matches any text");
    };
    let is_in_host = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "*.-_:".contains(letter);
    // An IPv6 address has two colons or more.
    if is_host && (text.is_empty() || !text.chars().all(is_in_host) || text.matches(':').count() == 1) {
        let help = "write it in lower case and Punycode, with no scheme, port or path, as in `*.example.com`";
        return refuse(format!("no host matches {text:?}"), help);
    }
    let is_untidy = text.split('/').skip(1).any(|part| ["", ".", ".."].contains(&part));
    if !is_host && (!text.starts_with(['/', '*', '~']) || is_untidy) {
        let help = "paths are absolute and have no `..` or final `/`: write `/srv/app/*` or `*/secrets/*`";
        return refuse(format!("no path matches {text:?}"), help);
    }
    Ok(())
}
