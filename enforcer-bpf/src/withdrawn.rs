use serde::{Deserialize, Serialize};

/// What became of a process when its grant was withdrawn. Either way, nothing that it opened under the grant works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Withdrawn {
    Survived,
    Killed,
}
