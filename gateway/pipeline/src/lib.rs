//! The stages that judge a call. They are functions of plain data, with no I/O, clock or randomness.
//!
//! [`prepare`] runs the checks that need only the call, and [`Prepared::examine`] those that need the task's dossier.
//! Each names the signals that the rest need. The gateway fetches those and calls [`Prepared::decide`]. A store then
//! commits the decision's [`Charge`]s atomically.

mod action;
pub mod admittance;
pub mod classification;
mod decision;
pub mod grant;
pub mod interrogation;
pub mod judge;
pub mod owed;
pub mod plan;
mod prepared;
mod rules;
pub mod second_opinion;
pub mod trust;
pub mod watchtower;

use warden_model::{Scope, Stages, json::Json};

pub use action::{Action, Definition};
use admittance::Offer;
pub use decision::{Cause, Decision, Finding};
pub use prepared::{DriftNeed, Prepared, Signals, Task, prepare, prepare_marking};
pub use rules::{
    amend,
    history::Counts,
    limits::{Charge, Counter, Counters, afford, spend},
    quota::Quota,
    strikes::Strikes,
    successes,
};
pub use warden_policy::Amendment;

/// Who is calling, and what they may use.
#[derive(Clone, Copy)]
pub struct Authority<'a> {
    pub agent: &'a str,
    pub user: Option<User<'a>>,
    /// The id of the task that this one descends from, or its own.
    pub root_task: &'a str,
    pub grant: &'a Scope,
    /// The identity cards that its task stands on. The task's scope is within them all.
    pub cards: &'a [warden_registry::SignedCard],
    pub task_scope: Option<&'a Scope>,
    pub stages: Stages,
}

#[derive(Clone, Copy)]
pub struct User<'a> {
    pub issuer: &'a str,
    pub name: &'a str,
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub authority: Authority<'a>,
    pub action: &'a Action,
    /// In their final form.
    pub arguments: Json<'a>,
    /// What [`amend`] gave.
    pub amendment: Option<&'a Amendment>,
    pub counts: &'a dyn Counts,
    pub offer: Offer,
    /// This is a later round of a call that has been counted already.
    pub continues: bool,
}

#[cfg(test)]
mod tests;
