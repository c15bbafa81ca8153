//! The policies of one action, and their ruling on a call.

use std::{collections::HashSet, mem, sync::Arc};

use cedar_policy_core::{
    ast::{Entity, EntityUIDEntry, Request, Var},
    entities::{Entities, NoEntitiesSchema, TCComputation},
    evaluator::{EvaluationError, Evaluator},
    extensions::Extensions,
};

use crate::{
    Action, Facts, Ruling,
    context::{self, Fault},
    names::{Names, uid},
    places::Patterns,
    policy::Policy,
    reads::Read,
    shape::Record,
};

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct Rules(Decider);

/// An action's rules while they are being loaded.
#[derive(Default)]
pub(crate) struct Draft {
    layers: Vec<Layer>,
    /// These two are about the layer that is being loaded.
    clauses: Vec<Clause>,
    always_permitted: bool,
}

#[derive(Clone, Debug)]
enum Decider {
    Allow,
    Constant(Arc<Ruling>),
    Program(Arc<Program>),
}

#[derive(Debug)]
struct Program {
    layers: Vec<Layer>,
    context: Record,
    patterns: Patterns,
    action: EntityUIDEntry,
    server: EntityUIDEntry,
    entities: Entities,
    names: Arc<Names>,
}

#[derive(Debug)]
struct Layer {
    /// In the order written.
    clauses: Vec<Clause>,
    /// `Some` if a call must match a permit. It is named when the caller has no permit of its own to be named.
    first_permit: Option<Arc<Policy>>,
}

#[derive(Debug)]
struct Clause {
    policy: Arc<Policy>,
    reads: Arc<[Read]>,
}

impl Rules {
    pub fn evaluate(&self, facts: &Facts) -> Ruling {
        match &self.0 {
            Decider::Allow => Ruling::Allow,
            Decider::Constant(ruling) => Ruling::clone(ruling),
            Decider::Program(program) => program.run(facts),
        }
    }

    /// Whether [`Facts::drift`] can change the ruling.
    pub fn reads_drift(&self) -> bool {
        self.reads_any(&[context::DRIFT, context::DRIFT_LEVEL])
    }

    pub fn reads_origin(&self) -> bool {
        self.reads_any(&[context::ORIGIN])
    }

    pub fn reads_places(&self) -> bool {
        self.reads_any(&context::PLACES)
    }

    fn reads_any(&self, fields: &[&str]) -> bool {
        matches!(&self.0, Decider::Program(program) if fields.iter().any(|field| program.context.fields.contains_key(*field)))
    }

    pub(crate) fn constant(ruling: Ruling) -> Self {
        Self(if ruling == Ruling::Allow { Decider::Allow } else { Decider::Constant(Arc::new(ruling)) })
    }
}

impl Draft {
    pub fn add(&mut self, policy: &Arc<Policy>, reads: Arc<[Read]>) {
        if policy.is_permit() && policy.is_unconditional() {
            self.always_permitted = true;
        } else {
            self.clauses.push(Clause { policy: policy.clone(), reads });
        }
    }

    /// `first_permit` is the first in the whole layer, whatever its scope.
    pub fn end_layer(&mut self, first_permit: Option<&Arc<Policy>>) {
        let always_permitted = mem::take(&mut self.always_permitted);
        let first_permit = first_permit.filter(|_| !always_permitted).cloned();
        if first_permit.is_some() || !self.clauses.is_empty() {
            self.layers.push(Layer { clauses: mem::take(&mut self.clauses), first_permit });
        }
    }

    pub fn finish(self, action: &Action, names: &Arc<Names>) -> Rules {
        let clauses = || self.layers.iter().flat_map(|layer| &layer.clauses);
        if clauses().next().is_none() {
            let unpermitted = self.layers.iter().find_map(|layer| layer.first_permit.as_deref());
            return Rules::constant(unpermitted.map_or(Ruling::Allow, not_permitted));
        }
        let is_constant = clauses().all(|Clause { policy, reads }| {
            reads.is_empty() && policy.agent.is_none() && !policy.mentions(Var::Principal)
        });
        let context = context::shape(action.input_schema, &clauses().flat_map(|clause| clause.reads.iter()).collect());
        let mut patterns = Patterns::default();
        let reads_places = |clause: &&Clause| {
            clause.reads.iter().any(|read| context::PLACES.iter().any(|field| read.starts_at(field)))
        };
        clauses().filter(reads_places).for_each(|clause| patterns.add_those_in(&clause.policy.cedar.condition()));

        let action_uid = uid(&names.action, action.name);
        let group = HashSet::from([uid(&names.action, action.server)]);
        let entity = Entity::new_with_attr_partial_value(action_uid.clone(), [], HashSet::new(), group, []);
        let closure = TCComputation::AssumeAlreadyComputed;
        let entities = match Entities::from_entities([entity], None::<&NoEntitiesSchema>, closure, Extensions::none()) {
            Ok(entities) => entities,
            Err(error) => return Rules::constant(Ruling::Deny { rule: action.name.into(), reason: error.to_string() }),
        };
        let (action, server) = (action_uid.into(), uid(&names.server, action.server).into());
        let program =
            Program { layers: self.layers, context, patterns, action, server, entities, names: names.clone() };

        if is_constant {
            return Rules::constant(program.run(&Facts::default()));
        }
        Rules(Decider::Program(Arc::new(program)))
    }
}

impl Program {
    fn run(&self, facts: &Facts) -> Ruling {
        let (context, faults) = context::value(&self.context, facts, &self.patterns, &self.names);
        let agent = uid(&self.names.agent, facts.agent).into();
        let request = Request::new_unchecked(agent, self.action.clone(), self.server.clone(), Some(context));
        let evaluator = Evaluator::new(request, &self.entities, Extensions::all_available());
        self.layers.iter().find_map(|layer| layer.denial(facts.agent, &evaluator, &faults)).unwrap_or(Ruling::Allow)
    }
}

impl Layer {
    /// Cedar's own authoriser skips a policy that fails, even a `forbid`. Here a failure denies.
    fn denial(&self, agent: &str, evaluator: &Evaluator, faults: &[Fault]) -> Option<Ruling> {
        let (mut permitted, mut missed) = (false, None);
        for Clause { policy, reads } in &self.clauses {
            if policy.agent.as_ref().is_some_and(|only| only != agent) {
                continue;
            }
            if let Some(fault) = faults.iter().find(|fault| reads.iter().any(|read| read.depends_on(&fault.path))) {
                return Some(policy.deny(format!("a policy cannot judge this call: {fault}")));
            }
            match evaluator.evaluate(&policy.cedar) {
                Err(error) => return Some(policy.deny(format!("a policy cannot judge this call: {}", cause(&error)))),
                Ok(true) if policy.is_permit() => permitted = true,
                Ok(true) => {
                    return Some(policy.deny(policy.annotation("reason").unwrap_or("a policy forbids this call")));
                }
                Ok(false) if policy.is_permit() => missed = missed.or(Some(policy)),
                Ok(false) => {}
            }
        }
        let first_permit = self.first_permit.as_ref().filter(|_| !permitted)?;
        let Some(missed) = missed else { return Some(not_permitted(first_permit)) };
        Some(missed.annotation("reason").map_or_else(|| not_permitted(missed), |reason| missed.deny(reason)))
    }
}

fn not_permitted(permit: &Policy) -> Ruling {
    permit.deny("no policy permits this call")
}

/// Cedar's own messages quote values, which may be secrets.
fn cause(error: &EvaluationError) -> &'static str {
    match error {
        EvaluationError::IntegerOverflow(_) => "its arithmetic overflows",
        EvaluationError::FailedExtensionFunctionExecution(_) => "a decimal, address or time in it is not valid",
        EvaluationError::RecursionLimit(_) => "its condition nests too deeply",
        _ => "its condition failed to evaluate",
    }
}
