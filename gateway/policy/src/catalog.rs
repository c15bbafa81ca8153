//! The agents, servers and actions that exist, and which of them a policy is about.

use std::collections::{BTreeSet, HashMap};

use cedar_policy_core::{
    ast::{ActionConstraint, BinaryOp, EntityType, EntityUID, ExprKind, Literal, PrincipalOrResourceConstraint},
    parser::Loc,
};

use crate::{
    Action, PolicyError,
    error::suggest,
    names::{Names, id},
    policy::Policy,
};

pub struct Catalog<'a> {
    pub actions: &'a [Action<'a>],
    pub names: &'a Names,
    agents: BTreeSet<&'a str>,
    by_name: HashMap<&'a str, usize>,
    by_server: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Catalog<'a> {
    pub fn new(actions: &'a [Action<'a>], agents: &[&'a str], names: &'a Names) -> Self {
        let by_name = actions.iter().enumerate().map(|(index, action)| (action.name, index)).collect();
        let mut by_server: HashMap<_, Vec<_>> = HashMap::new();
        for (index, action) in actions.iter().enumerate() {
            by_server.entry(action.server).or_default().push(index);
        }
        Self { actions, names, agents: agents.iter().copied().collect(), by_name, by_server }
    }

    pub fn action(&self, name: &str) -> Option<&Action<'a>> {
        self.by_name.get(name).map(|&index| &self.actions[index])
    }

    /// The indexes of the actions that the policy's scope can match, once every name in the policy is known to exist.
    pub fn scope(&self, policy: &Policy) -> Result<Vec<usize>, PolicyError> {
        self.check_names(policy)?;
        let template = policy.cedar.template();
        let resource = template.resource_constraint().as_inner();
        check_role(policy, "principal", template.principal_constraint().as_inner(), &self.names.agent)?;
        check_role(policy, "resource", resource, &self.names.server)?;

        let mut scope: Vec<usize> = match template.action_constraint() {
            ActionConstraint::Any => (0..self.actions.len()).collect(),
            constraint => constraint.iter_euids().flat_map(|uid| self.members(id(uid))).copied().collect(),
        };
        scope.sort_unstable();
        scope.dedup();
        if let Some(server) = resource.get_euid() {
            scope.retain(|&index| self.actions[index].server == id(server));
            if scope.is_empty() {
                let message = format!("none of this policy's actions is on `{server}`, so it can never apply");
                return Err(policy.error(
                    server.loc(),
                    message,
                    "write plain `resource`: an action implies its server",
                ));
            }
        }
        Ok(scope)
    }

    fn members(&self, action: &str) -> &[usize] {
        let single = self.by_name.get(action).map(std::slice::from_ref);
        single.or_else(|| self.by_server.get(action).map(Vec::as_slice)).unwrap_or_default()
    }

    fn check_names(&self, policy: &Policy) -> Result<(), PolicyError> {
        for expr in policy.cedar.condition_ref().subexpressions() {
            match expr.expr_kind() {
                ExprKind::Lit(Literal::EntityUID(uid)) => self.check_entity(policy, uid)?,
                ExprKind::Is { entity_type, .. } => self.check_type(policy, entity_type, entity_type.loc())?,
                ExprKind::BinaryApp { op: BinaryOp::Eq, arg1, arg2 } => {
                    [arg1, arg2].into_iter().try_for_each(|side| self.check_not_group(policy, side.expr_kind()))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check_type(&self, policy: &Policy, written: &EntityType, place: Option<&Loc>) -> Result<(), PolicyError> {
        let known = [&self.names.agent, &self.names.action, &self.names.server];
        if known.contains(&written) {
            return Ok(());
        }
        let help = suggest(&written.to_string(), known.map(|known| known.name().basename_as_ref().as_ref()));
        Err(policy.error(place, format!("there is no entity type `{written}`"), help))
    }

    fn check_entity(&self, policy: &Policy, uid: &EntityUID) -> Result<(), PolicyError> {
        self.check_type(policy, uid.entity_type(), uid.loc())?;
        let (name, servers) = (id(uid), self.by_server.keys().copied());
        let (noun, help) = match uid.entity_type() {
            kind if *kind == self.names.agent && !self.agents.contains(name) => {
                ("configured agent", suggest(name, self.agents.iter().copied()))
            }
            kind if *kind == self.names.server && !self.by_server.contains_key(name) => {
                ("pinned server", suggest(name, servers))
            }
            kind if *kind == self.names.action && self.members(name).is_empty() => {
                ("pinned action", suggest(name, self.by_name.keys().copied().chain(servers)))
            }
            _ => return Ok(()),
        };
        Err(policy.error(uid.loc(), format!("there is no {noun} `{}`", name.escape_debug()), help))
    }

    fn check_not_group(&self, policy: &Policy, compared: &ExprKind) -> Result<(), PolicyError> {
        match compared {
            ExprKind::Lit(Literal::EntityUID(uid)) if uid.is_action() && self.by_server.contains_key(id(uid)) => {
                let message = format!("`{uid}` is a server's group of actions, so no action equals it");
                Err(policy.error(uid.loc(), message, format!("write `action in {uid}`")))
            }
            _ => Ok(()),
        }
    }
}

fn check_role(
    policy: &Policy,
    role: &str,
    constraint: &PrincipalOrResourceConstraint,
    expected: &EntityType,
) -> Result<(), PolicyError> {
    match constraint.iter_entity_type_names().find(|written| *written != expected) {
        Some(written) => {
            let message = format!("the {role} is never of type `{written}`");
            Err(policy.error(written.loc(), message, format!("write `{role} == {expected}::\"NAME\"`")))
        }
        None => Ok(()),
    }
}
