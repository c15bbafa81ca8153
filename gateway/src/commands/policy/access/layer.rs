//! What one layer does to a tool, and the answer that several add up to.

use serde::Serialize;
use warden_config::Config;
use warden_model::{Mode, Scope, Stage, ToolId};

use crate::{commands::tasks::spell, terminal::printable};

/// The mildest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Allows,
    /// It would stop the call if its stage were enforced.
    Observes,
    Depends,
    Holds,
    Removes,
}

#[derive(Serialize)]
pub struct Layer {
    #[serde(rename = "layer")]
    name: &'static str,
    effect: Effect,
    reason: String,
}

pub fn print(agent: &str, tool: &ToolId, layers: &[Layer]) {
    let Some(Layer { name, effect, .. }) = layers.iter().rev().max_by_key(|layer| layer.effect) else { return };
    let answer = match effect {
        Effect::Removes => format!("`{agent}` cannot call `{tool}`: the {name} layer removes it."),
        Effect::Holds => format!("`{agent}` can call `{tool}`, but the {name} layer holds each call."),
        Effect::Depends => format!("`{agent}` can call `{tool}`, but the {name} layer may refuse some calls."),
        Effect::Allows | Effect::Observes => format!("`{agent}` can call `{tool}`."),
    };
    println!("{}", printable(&answer));
    for Layer { name, effect, reason } in layers {
        let effect = match effect {
            Effect::Allows => "allows",
            Effect::Observes => "not enforced",
            Effect::Depends => "depends",
            Effect::Holds => "holds",
            Effect::Removes => "removes",
        };
        println!("  {name:<10}{effect:<14}{}", printable(reason));
    }
}

impl Layer {
    pub fn new(name: &'static str, effect: Effect, reason: String) -> Self {
        Self { name, effect, reason }
    }

    pub fn of_scope(name: &'static str, holder: &str, scope: &Scope, tool: &ToolId, config: &Config) -> Self {
        let layer = match scope.0.iter().find(|pattern| pattern.matches(tool)) {
            Some(pattern) => Self::new(name, Effect::Allows, format!("{holder} has {pattern}")),
            None => Self::new(name, Effect::Removes, format!("{holder} has only: {}", spell(scope))),
        };
        layer.within(Stage::Admittance, config)
    }

    pub fn within(self, stage: Stage, config: &Config) -> Self {
        let is_enforced = config.stages.mode(stage) == Mode::Enforce;
        Self { effect: if is_enforced { self.effect } else { self.effect.min(Effect::Observes) }, ..self }
    }
}
