use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Admittance,
    Interrogation,
    Classification,
    Rules,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The stage's findings refuse calls.
    #[default]
    Enforce,
    /// The stage runs and its findings go in the receipt, but it refuses nothing.
    Observe,
    /// The stage does not run.
    Disabled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Stages {
    pub admittance: Mode,
    pub interrogation: Mode,
    pub classification: Mode,
    pub rules: Mode,
}

impl Stages {
    pub fn mode(self, stage: Stage) -> Mode {
        match stage {
            Stage::Admittance => self.admittance,
            Stage::Interrogation => self.interrogation,
            Stage::Classification => self.classification,
            Stage::Rules => self.rules,
        }
    }
}
