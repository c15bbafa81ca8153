use serde::{Deserialize, Serialize};

/// The drift scores at which each level begins. Only policies act on a level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DriftThresholds {
    pub warn: f32,
    pub defer: f32,
    pub deny: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriftLevel {
    OnCourse,
    Warn,
    Defer,
    Deny,
}

impl Default for DriftThresholds {
    fn default() -> Self {
        Self { warn: 0.35, defer: 0.55, deny: 0.75 }
    }
}

impl DriftThresholds {
    pub fn level(self, drift: f32) -> DriftLevel {
        DriftLevel::ALL[[self.warn, self.defer, self.deny].iter().filter(|threshold| drift >= **threshold).count()]
    }
}

impl DriftLevel {
    pub const ALL: [Self; 4] = [Self::OnCourse, Self::Warn, Self::Defer, Self::Deny];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::OnCourse => "on_course",
            Self::Warn => "warn",
            Self::Defer => "defer",
            Self::Deny => "deny",
        }
    }
}
