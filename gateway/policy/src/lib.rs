//! Cedar policies over pinned tools, with no I/O, clock or randomness.
//!
//! [`Policies::load`] checks each policy against the input schema of every action in its scope, and leaves each
//! action with its own [`Rules`]. So the cost of a call depends only on the policies that can apply to it.

mod catalog;
mod check;
mod context;
mod error;
mod names;
mod places;
mod policy;
mod reads;
mod rules;
mod shape;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use warden_model::{DriftLevel, Integrity, Label, Risk, json::Json};

use crate::{catalog::Catalog, error::File, names::Names, rules::Draft};
pub use crate::{error::PolicyError, rules::Rules};

const DEFAULT_NAME: &str = "default.cedar";
const DEFAULT_TEXT: &str = include_str!("../../../config/default.cedar");

/// A policy file.
#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

/// Something that an agent can ask of a server. It is `in` the action that bears the server's name.
#[derive(Clone, Copy, Debug)]
pub struct Action<'a> {
    pub server: &'a str,
    /// The whole Cedar id, such as `files/write_file`.
    pub name: &'a str,
    pub input_schema: Json<'a>,
}

/// The default policy and the operator's, checked and sorted by action.
#[derive(Debug)]
pub struct Policies {
    by_action: HashMap<String, Rules>,
}

/// What a policy can know about one call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    pub agent: &'a str,
    pub user: Option<&'a str>,
    pub args: Option<Json<'a>>,
    pub risk: Risk,
    /// The worst of what the task has seen.
    pub seen: Label,
    /// Needed only if [`Rules::reads_drift`].
    pub drift: Option<f32>,
    pub drift_level: Option<DriftLevel>,
    /// The weakest source that asked for the call or gave it a target. Needed only if [`Rules::reads_origin`].
    pub origin: Integrity,
    /// These three are needed only if [`Rules::reads_places`].
    pub reads: &'a [PathBuf],
    pub writes: &'a [PathBuf],
    pub hosts: &'a [String],
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Ruling {
    Allow,
    /// `rule` is `file:line`, then the policy's `@id` in brackets if it has one. `reason` holds no argument's value.
    Deny {
        rule: String,
        reason: String,
    },
}

impl Policies {
    /// Stops at the first mistake.
    pub fn load(sources: &[Source], actions: &[Action], agents: &[&str]) -> Result<Self, PolicyError> {
        let default = File::new(DEFAULT_NAME, DEFAULT_TEXT);
        let names = Arc::new(Names::new().map_err(|error| policy::syntax_error(&default, &error))?);
        let catalog = Catalog::new(actions, agents, &names);
        let mut drafts: Vec<Draft> = actions.iter().map(|_| Draft::default()).collect();

        for layer in [vec![default], sources.iter().map(|source| File::new(&source.name, &source.text)).collect()] {
            let mut first_permit = None;
            for file in &layer {
                for policy in policy::parse(file)? {
                    for (action, reads) in check::applications(&policy, &catalog)? {
                        drafts[action].add(&policy, reads);
                    }
                    first_permit = first_permit.or(policy.is_permit().then_some(policy));
                }
            }
            drafts.iter_mut().for_each(|draft| draft.end_layer(first_permit.as_ref()));
        }

        let rules =
            actions.iter().zip(drafts).map(|(action, draft)| (action.name.into(), draft.finish(action, &names)));
        Ok(Self { by_action: rules.collect() })
    }

    /// The rules of an action that was not given to [`Self::load`] deny everything.
    pub fn rules(&self, action_name: &str) -> Rules {
        self.by_action.get(action_name).cloned().unwrap_or_else(|| {
            Rules::constant(Ruling::Deny {
                rule: format!("{DEFAULT_NAME}:1"),
                reason: "no policy was loaded for this action".into(),
            })
        })
    }
}
