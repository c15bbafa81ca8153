//! Checks a policy against each action in its scope.

pub mod edits;
mod explain;
pub mod fields;
mod spelling;
mod usage;

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::Arc,
};

use cedar_policy_core::{
    ast::{ExprKind, Literal, Var},
    validator::{
        ValidationError, ValidationMode, ValidatorActionId, ValidatorEntityType, ValidatorSchema,
        typecheck::{PolicyCheck, Typechecker},
        types::{Attributes, OpenTag, RequestEnv, Type},
    },
};

use crate::{
    Action, PolicyError,
    catalog::Catalog,
    context,
    names::{id, uid},
    policy::Policy,
    reads::{Read, Wanted, reads},
    shape::Shape,
};

/// An action's index, and what the policy can read in a call to it.
pub type Application = (usize, Arc<[Read]>);

/// The actions on whose calls the policy can have an effect.
pub fn applications(policy: &Policy, catalog: &Catalog) -> Result<Vec<Application>, PolicyError> {
    let scope = catalog.scope(policy)?;
    let Some(condition) = policy.cedar.non_scope_constraints() else {
        let nothing: Arc<[Read]> = Arc::new([]);
        return Ok(scope.into_iter().map(|index| (index, nothing.clone())).collect());
    };

    let written = reads(condition);
    usage::check(policy, &written, catalog)?;
    let wanted: Wanted = written.iter().collect();
    // Actions differ only in their names and arguments. If the policy looks at neither, one stands for all.
    let by_name = policy.mentions(Var::Action);
    let varies = by_name || wanted.fields.contains_key(context::ARGS);
    let samples = scope.iter().take(if varies { scope.len() } else { 1 }).map(|&index| &catalog.actions[index]);
    let shapes: Vec<_> =
        samples.clone().map(|action| Shape::Record(context::shape(action.input_schema, &wanted))).collect();
    spelling::check(policy, &written, &shapes)?;

    let mut by_type = HashMap::new();
    let mut outcomes = Vec::new();
    for (action, shape) in samples.zip(&shapes) {
        let context = shape.cedar_type(catalog.names).unwrap_or(Type::Never);
        let outcome = match by_type.entry((context, by_name.then_some(action.name))) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let outcome = typecheck(policy, action, &new.key().0, catalog);
                new.insert(outcome.map_err(|errors| explain::mistyped(policy, action, shape, &written, &errors))?)
            }
        };
        let mut reached = outcome.iter().flat_map(|reads| reads.iter());
        if let Some(error) = reached.find_map(|read| explain::untyped(policy, action, shape, read)) {
            return Err(error);
        }
        outcomes.push(outcome.clone());
    }
    let outcomes = scope.into_iter().zip(outcomes.into_iter().cycle());
    Ok(outcomes.filter_map(|(index, reads)| Some((index, reads?))).collect())
}

/// The reads that a call to this action can reach, or `None` if no call can satisfy the policy.
fn typecheck(
    policy: &Policy,
    action: &Action,
    context: &Type,
    catalog: &Catalog,
) -> Result<Option<Arc<[Read]>>, Vec<ValidationError>> {
    let (schema, names) = (schema(policy, action, catalog), catalog.names);
    let request = RequestEnv::DeclaredAction {
        principal: &names.agent,
        action: &uid(&names.action, action.name),
        resource: &names.server,
        context,
        principal_slot: None,
        resource_slot: None,
    };
    // The typed expression lacks the branches that the types rule out.
    let checker = Typechecker::new(&schema, ValidationMode::Strict);
    match checker.typecheck_by_single_request_env(policy.cedar.template(), &request) {
        PolicyCheck::Success(typed) => Ok(Some(reads(&typed).into())),
        PolicyCheck::Irrelevant(errors, typed) if errors.is_empty() => {
            // "Never" holds only for arguments that fit the schema, so the ones it rests on are still examined.
            let reads = reads(&typed);
            let reads_arguments = reads.iter().any(|read| read.starts_at(context::ARGS));
            Ok(reads_arguments.then(|| reads.into()))
        }
        PolicyCheck::Irrelevant(errors, _) | PolicyCheck::Fail(errors) => Err(errors),
    }
}

/// Declares no more than this action and those that the policy names.
fn schema(policy: &Policy, action: &Action, catalog: &Catalog) -> ValidatorSchema {
    let names = catalog.names;
    let named = policy.cedar.condition_ref().subexpressions().filter_map(|expr| match expr.expr_kind() {
        ExprKind::Lit(Literal::EntityUID(uid)) if uid.is_action() => Some(id(uid)),
        _ => None,
    });
    let declared: HashSet<&str> = named.chain([action.name]).collect();
    let mut groups: HashMap<&str, Vec<_>> = HashMap::new();
    for member in declared.iter().filter_map(|name| catalog.action(name)) {
        groups.entry(member.server).or_default().push(uid(&names.action, member.name));
    }

    let actions = declared.iter().map(|name| {
        let (members, context) = (groups.remove(name).unwrap_or_default(), Type::Never);
        ValidatorActionId::new_defined(uid(&names.action, name), [], [], members, context, None)
    });
    let entity_types = [&names.agent, &names.server].map(|name| {
        let attributes = Attributes::with_attributes([]);
        ValidatorEntityType::new_standard(name.clone(), [], attributes, OpenTag::ClosedAttributes, None, None)
    });
    ValidatorSchema::new(entity_types, actions)
}
