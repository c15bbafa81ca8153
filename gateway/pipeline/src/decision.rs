use serde::Serialize;
use warden_model::{Grant, Mode, Stage, Stages, Verdict};

use warden_provenance::Attribution;

use crate::{Charge, classification::Assessment};

/// The most that a reason quotes of anyone's text, in characters.
const EXCERPT: usize = 300;

pub struct Decision<'a> {
    stages: Stages,
    /// In the order found. A denial ends the pipeline; a need for approval does not, as a later stage may deny.
    pub findings: Vec<Finding>,
    pub assessment: Assessment,
    pub attribution: Option<Attribution>,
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
    /// They fit neither the input schema nor an earlier output's.
    UnexpectedArguments,
    /// Untrusted content asked for the call.
    Injection,
    Leak,
    RunsLater,
    /// An argument names a path or a host that its server's sandbox can never open.
    BeyondCeiling,
    Policy,
    Limit,
    ApprovalRequired,
}

impl Decision<'_> {
    pub(crate) fn new(stages: Stages) -> Self {
        Self {
            stages,
            findings: Vec::new(),
            assessment: Assessment::default(),
            attribution: None,
            charges: Vec::new(),
            grant: Grant::default(),
        }
    }

    /// A refusal that no stage's mode can lift.
    pub fn refused(stages: Stages, finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::new(stages) }
    }

    /// The first of the strictest findings that are enforced.
    pub fn refusal(&self) -> Option<&Finding> {
        self.findings.iter().rev().filter(|finding| finding.enforced).max_by_key(|finding| finding.verdict())
    }

    pub fn verdict(&self) -> Verdict {
        self.refusal().map_or(Verdict::Allow, Finding::verdict)
    }

    /// Adds a finding, enforced as its stage's mode says.
    pub fn add(&mut self, finding: Finding) {
        let enforced = self.stages.mode(finding.stage) == Mode::Enforce;
        self.findings.push(Finding { enforced, ..finding });
    }

    pub(crate) fn run(&mut self, stage: Stage, check: impl FnOnce() -> Result<(), Finding>) {
        if self.verdict() != Verdict::Deny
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

    pub fn verdict(&self) -> Verdict {
        use Cause::*;
        match self.cause {
            ApprovalRequired | UnexpectedArguments | Injection | Leak | RunsLater => Verdict::StepUp,
            _ => Verdict::Deny,
        }
    }

    /// Whether the caller must be told only that there is no such tool.
    pub fn hides_the_tool(&self) -> bool {
        matches!(self.cause, Cause::UnknownTool | Cause::LookAlike | Cause::OutOfScope | Cause::ChangedTool)
    }
}

pub(crate) fn excerpt(text: &str) -> &str {
    text.char_indices().nth(EXCERPT).map_or(text, |(end, _)| &text[..end])
}
