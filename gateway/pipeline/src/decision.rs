use serde::Serialize;
use warden_model::{Grant, Mode, Stage, Stages, Verdict};

use crate::Charge;

/// The most that a reason quotes of anyone's text, in characters.
const EXCERPT: usize = 300;

pub struct Decision<'a> {
    stages: Stages,
    /// In the order found. Only the last can be enforced, as a refusal ends the pipeline.
    pub findings: Vec<Finding>,
    /// What the call spends if it goes ahead.
    pub charges: Vec<Charge<'a>>,
    /// What the kernel opens for it.
    pub grant: Grant,
}

/// A reason to refuse a call.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub stage: Stage,
    pub cause: Cause,
    /// For the model and the operator: what is wrong, and what would change it.
    pub reason: String,
    /// False if its stage only observes.
    pub enforced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    UnknownTool,
    LookAlike,
    OutOfScope,
    ChangedTool,
    TaskRequired,
    TaskClosed,
    /// Something that the decision depends on did not answer.
    Unavailable,
    /// A header or a `requestState` does not belong with the call.
    Mismatch,
    InvalidArguments,
    /// An argument names a path or a host that its server's sandbox can never open.
    BeyondCeiling,
    Policy,
    Limit,
    ApprovalRequired,
}

impl Decision<'_> {
    pub(crate) fn new(stages: Stages) -> Self {
        Self { stages, findings: Vec::new(), charges: Vec::new(), grant: Grant::default() }
    }

    /// A refusal that no stage's mode can lift.
    pub fn refused(stages: Stages, finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::new(stages) }
    }

    pub fn refusal(&self) -> Option<&Finding> {
        self.findings.last().filter(|finding| finding.enforced)
    }

    pub fn verdict(&self) -> Verdict {
        match self.refusal().map(|finding| finding.cause) {
            None => Verdict::Allow,
            Some(Cause::ApprovalRequired) => Verdict::StepUp,
            Some(_) => Verdict::Deny,
        }
    }

    /// Adds a finding, enforced as its stage's mode says.
    pub fn add(&mut self, finding: Finding) {
        let enforced = self.stages.mode(finding.stage) == Mode::Enforce;
        self.findings.push(Finding { enforced, ..finding });
    }

    pub(crate) fn run(&mut self, stage: Stage, check: impl FnOnce() -> Result<(), Finding>) {
        if self.refusal().is_none()
            && self.stages.mode(stage) != Mode::Disabled
            && let Err(finding) = check()
        {
            self.add(finding);
        }
    }
}

impl Finding {
    pub fn new(stage: Stage, cause: Cause, reason: impl Into<String>) -> Self {
        Self { stage, cause, reason: reason.into(), enforced: true }
    }

    /// Whether the caller must be told only that there is no such tool.
    pub fn hides_the_tool(&self) -> bool {
        matches!(self.cause, Cause::UnknownTool | Cause::LookAlike | Cause::OutOfScope | Cause::ChangedTool)
    }
}

pub(crate) fn excerpt(text: &str) -> &str {
    text.char_indices().nth(EXCERPT).map_or(text, |(end, _)| &text[..end])
}
