//! Cedar policies over pinned tools, with no I/O, clock or randomness.
//!
//! [`Policies::load`] checks each policy against the input schema of every action in its scope, and leaves each
//! action with its own [`Rules`]. So the cost of a call depends only on the policies that can apply to it.

mod catalog;
mod check;
mod consequence;
mod context;
mod edit;
mod error;
mod names;
mod places;
mod policy;
mod program;
mod reads;
mod rules;
mod severity;
mod shape;
mod standing;
mod trust;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use warden_model::{
    Awaited, DriftLevel, Integrity, Label, Redaction, Risk, Verdict,
    json::{Document, Json},
};

use crate::{catalog::Catalog, error::File, names::Names, rules::Draft};
pub use crate::{
    error::PolicyError, program::Outlook, rules::Rules, severity::Severity, standing::Standing, trust::Trust,
};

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
    pub output_schema: Option<Json<'a>>,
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
    pub trust: Trust,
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
    /// One for each of [`Rules::recalls`].
    pub history: &'a [Past<'a>],
    pub plan: Standing,
    /// The worst that WatchTower holds against the task.
    pub anomaly: Severity,
    /// The arguments are meant to stay as they came, whatever [`Rules::amend`] would make of them.
    pub is_unamended: bool,
}

/// What a task has done with one action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Past<'a> {
    pub action: &'a str,
    /// Those that were forwarded.
    pub calls: u64,
    pub successes: u64,
}

/// A call's arguments as policies have changed them.
#[derive(Debug)]
pub struct Amendment {
    pub arguments: Document,
    /// The policies that changed something.
    pub conditions: Vec<Condition>,
}

/// A matching `forbid` that lets a call through changed, or after a wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub verdict: Verdict,
    pub rule: String,
    pub reason: String,
    pub awaits: Vec<Awaited>,
    pub redaction: Redaction,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Ruling {
    Allow,
    /// All of them, in the order written.
    Provided(Vec<Condition>),
    /// `rule` is `file:line`, then the policy's `@id` in brackets if it has one. `reason` holds no argument's value.
    Deny {
        rule: String,
        reason: String,
    },
    Suspend {
        rule: String,
        reason: String,
    },
}

impl Ruling {
    /// The strictest verdict, with the first rule that gives it and that rule's reason.
    pub fn strictest(&self) -> Option<(Verdict, &str, &str)> {
        match self {
            Self::Allow => None,
            Self::Provided(conditions) => {
                let first = conditions.iter().rev().max_by_key(|condition| condition.verdict)?;
                Some((first.verdict, &first.rule, &first.reason))
            }
            Self::Deny { rule, reason } => Some((Verdict::Deny, rule, reason)),
            Self::Suspend { rule, reason } => Some((Verdict::Suspend, rule, reason)),
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.strictest().map_or(Verdict::Allow, |(verdict, ..)| verdict)
    }
}

impl Action<'_> {
    fn is_tool(&self) -> bool {
        self.name.strip_prefix(self.server).is_some_and(|rest| rest.starts_with('/'))
    }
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
                    let (covered, reads): (Vec<_>, Vec<_>) =
                        check::applications(&policy, &catalog)?.into_iter().unzip();
                    check::fields::check(&policy, &covered, &catalog)?;
                    let edits = check::edits::fit(&policy, &covered, &catalog)?;
                    for ((action, reads), edits) in covered.into_iter().zip(reads).zip(edits) {
                        drafts[action].add(&policy, reads, edits);
                    }
                    first_permit = first_permit.or(policy.is_permit().then_some(policy));
                }
            }
            drafts.iter_mut().for_each(|draft| draft.end_layer(first_permit.as_ref()));
        }

        let rules =
            actions.iter().zip(drafts).map(|(action, draft)| (action.name.into(), draft.finish(action, &names)));
        let mut by_action: HashMap<String, Rules> = rules.collect();
        let recalled: HashSet<String> = by_action.values().flat_map(Rules::recalls).map(Into::into).collect();
        by_action.iter_mut().for_each(|(name, rules)| rules.is_recalled = recalled.contains(name));
        Ok(Self { by_action })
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
