//! Checks a policy's changes to arguments against each tool that it covers.

use warden_model::json::Document;

use crate::{
    Action, PolicyError,
    catalog::Catalog,
    context,
    edit::{Change, Edit},
    error::suggest,
    policy::Policy,
    reads::Read,
    shape::{self, Field, Shape},
};

/// For each action, the changes to arguments that it has.
pub fn fit(policy: &Policy, actions: &[usize], catalog: &Catalog) -> Result<Vec<Vec<Edit>>, PolicyError> {
    let mut fitted = vec![Vec::new(); actions.len()];
    for edit in &policy.consequence.edits {
        let (name, mut known, mut is_used) = (edit.keys.join("."), Vec::new(), false);
        let read = Read { path: edit.keys.iter().map(Into::into).collect(), whole: true, place: None };
        for (action, edits) in actions.iter().map(|&index| &catalog.actions[index]).zip(&mut fitted) {
            let arguments = shape::arguments(action.input_schema, &[&read].into_iter().collect());
            match (arguments.follow(&read.path).0, arguments.field(&read.path)) {
                _ if !action.is_tool() => {}
                (Shape::Undeclared(siblings), _) => known.extend(siblings.iter().cloned()),
                (_, None) => {}
                (_, Some(field)) => {
                    edits.push(for_field(edit, field, catalog).map_err(|why| misfit(policy, action, &name, why))?);
                    is_used = true;
                }
            }
        }
        if !is_used {
            let help = suggest(edit.keys.last().map_or("", String::as_str), known.iter().map(String::as_str));
            return Err(policy.error(None, format!("no tool that this policy covers has an argument `{name}`"), help));
        }
    }
    Ok(fitted)
}

fn for_field(edit: &Edit, field: &Field, catalog: &Catalog) -> Result<Edit, &'static str> {
    let fits = |value: &Document| context::fits(field, value.root(), catalog.names);
    match &edit.change {
        Change::Set(value) if !fits(value) => Err("cannot take this value"),
        Change::Remove if !field.optional && field.default.is_none() && !matches!(field.shape, Shape::Untyped(_)) => {
            Err("is required, so it cannot be removed")
        }
        Change::Clamp { .. } if !matches!(field.shape, Shape::Long | Shape::Decimal) => Err("is not a number"),
        Change::Clamp { least, most, .. } if !least.iter().chain(most).all(fits) => Err("is a whole number"),
        Change::Clamp { least, most, .. } => {
            let change = Change::Clamp { least: least.clone(), most: most.clone(), default: field.default.clone() };
            Ok(Edit { keys: edit.keys.clone(), change })
        }
        Change::Set(_) | Change::Remove => Ok(edit.clone()),
    }
}

fn misfit(policy: &Policy, action: &Action, name: &str, why: &str) -> PolicyError {
    let message = format!("`{name}` of `{}` {why}", action.name.escape_debug());
    policy.error(None, message, "compare the annotation with the tool's input schema")
}
