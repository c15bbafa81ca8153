use schemars::JsonSchema;
use serde::Deserialize;
use warden_model::Mode;

use super::{Choice, Entries, Located, Text, or_empty};

/// What looks for anomalies, off the path of calls.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WatchTower {
    /// With `observe`, anomalies get receipts and tighten nothing. Default: `enforce`.
    pub mode: Option<Choice<Mode>>,
    /// How many crossings into more sensitive data are a high anomaly. Default: 3.
    pub crossings: Option<Text>,
    /// How many of Warden's own events may wait. More are dropped, and counted. Default: 65536.
    pub queue: Option<Text>,
    /// Who may send events, by name.
    #[serde(default, deserialize_with = "or_empty")]
    pub producers: Entries<Producer>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Producer {
    /// What `warden watchtower keygen` printed.
    pub key: Text,
    /// The planes that it may report on, such as `cloud`.
    pub planes: Located<Vec<Text>>,
    /// The agents that it may report on.
    pub agents: Located<Vec<Text>>,
    /// The tools whose calls cause what it reports. Anything else is a high anomaly. Default: nothing needs explaining.
    pub explained_by: Option<Vec<Text>>,
    /// How far an event's time may lie outside the call that explains it. Default: `2s`.
    pub slack: Option<Text>,
}
