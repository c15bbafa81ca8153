use serde::Serialize;
use warden_model::{Awaited, Grant, Mode, Redaction, Stage, Stages, Verdict};

use warden_policy::{Past, Severity, Trust};
use warden_provenance::Attribution;

use crate::{Charge, classification::Assessment, plan::Placement, second_opinion::SecondOpinion};

/// The most that a reason quotes of anyone's text, in characters.
const EXCERPT: usize = 300;

pub struct Decision<'a> {
    stages: Stages,
    /// Told of each stage as its turn begins.
    pub(crate) marker: fn(Stage),
    /// In the order found. A denial ends the pipeline; a need for approval does not, as a later stage may deny.
    pub findings: Vec<Finding>,
    pub assessment: Assessment,
    pub attribution: Option<Attribution>,
    /// What the call spends if it goes ahead.
    pub charges: Vec<Charge<'a>>,
    /// What the kernel opens for it.
    pub grant: Grant,
    /// What is kept out of its result.
    pub redaction: Redaction,
    /// What policies read of the task's history.
    pub history: Vec<Past<'a>>,
    /// It runs a command, moves money or changes permissions.
    pub(crate) acts_beyond_footprint: bool,
    /// Whether its arguments hold some that the task has read. None if no stage looked.
    pub(crate) has_sensitive_data: Option<bool>,
    /// The caller's score, if the call got as far as the policies.
    pub trust: Option<Trust>,
    /// What WatchTower held against the task.
    pub anomaly: Severity,
    /// None if the task has no plan.
    pub plan: Option<Placement>,
    pub second_opinion: Option<Box<SecondOpinion>>,
}

/// A reason not to let a call pass as it is.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub stage: Stage,
    pub cause: Cause,
    /// Its cause's own, unless a policy chose it.
    pub verdict: Verdict,
    /// For the model and the operator: what is wrong, and what would change it.
    pub reason: String,
    /// The policy behind it, by file and line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// For a DEFER. If it is empty, only a person can clear it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaits: Vec<Awaited>,
    /// False if its stage only observes, or a reviewer has let the call through.
    pub enforced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    UnknownTool,
    LookAlike,
    OutOfScope,
    ChangedTool,
    /// The registry does not vouch for its server now.
    ShutOut,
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
    /// A tool that the agent runs itself names one of Warden's own files.
    GuardedFile,
    /// A server that can reach any address is sent to one that is not public.
    PrivateHost,
    /// The rules were unsure, and a model did not clear the call.
    SecondOpinion,
    /// An argument names a path or a host that its server's sandbox can never open.
    BeyondCeiling,
    Policy,
    /// A policy that would be milder to a caller with full trust.
    LowTrust,
    /// A policy changed the arguments.
    ChangedArguments,
    /// A policy redacts the result.
    Redaction,
    Limit,
    /// The call comes before one that it must follow, or after one that it must not.
    Sequence,
    /// The call departs from its task's plan.
    Plan,
    /// Another call took its place in the plan, so it must be judged again.
    Overtaken,
    /// A high anomaly stands against its task.
    Anomaly,
    BoundaryTesting,
    /// The caller was suspended earlier.
    Suspended,
    ApprovalRequired,
    /// Its hold was denied, has expired or was used, or there is no room for one.
    Review,
}

impl Cause {
    pub fn name(self) -> String {
        word(&self)
    }
}

impl Decision<'_> {
    pub(crate) fn new(stages: Stages) -> Self {
        Self {
            stages,
            marker: drop,
            findings: Vec::new(),
            assessment: Assessment::default(),
            attribution: None,
            charges: Vec::new(),
            grant: Grant::default(),
            redaction: Redaction::default(),
            history: Vec::new(),
            acts_beyond_footprint: false,
            has_sensitive_data: None,
            trust: None,
            anomaly: Severity::None,
            plan: None,
            second_opinion: None,
        }
    }

    /// A refusal that no stage's mode can lift.
    pub fn refused(stages: Stages, finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::new(stages) }
    }

    /// The finding that keeps the call from being forwarded.
    pub fn refusal(&self) -> Option<&Finding> {
        self.strictest().filter(|finding| !finding.verdict.forwards())
    }

    pub fn verdict(&self) -> Verdict {
        self.strictest().map_or(Verdict::Allow, |finding| finding.verdict)
    }

    /// The first of the strictest findings that are enforced.
    fn strictest(&self) -> Option<&Finding> {
        self.findings.iter().rev().filter(|finding| finding.enforced).max_by_key(|finding| finding.verdict)
    }

    /// Adds a finding, enforced as its stage's mode says.
    pub fn add(&mut self, finding: Finding) {
        let enforced = self.stages.mode(finding.stage) == Mode::Enforce;
        self.findings.push(Finding { enforced, ..finding });
    }

    /// For a call that a reviewer has let through. Its findings stay on record.
    pub fn waive_holds(&mut self) {
        self.findings.iter_mut().filter(|finding| finding.verdict.waits()).for_each(|finding| finding.enforced = false);
    }

    pub(crate) fn enter(&self, stage: Stage) {
        if !self.verdict().is_final() {
            (self.marker)(stage);
        }
    }

    pub(crate) fn run(&mut self, stage: Stage, check: impl FnOnce() -> Result<(), Finding>) {
        self.enter(stage);
        if !self.verdict().is_final()
            && self.stages.mode(stage) != Mode::Disabled
            && let Err(finding) = check()
        {
            self.add(finding);
        }
    }
}

impl Finding {
    pub fn new(stage: Stage, cause: Cause, reason: impl Into<String>) -> Self {
        use Cause::*;
        let verdict = match cause {
            ChangedArguments | Redaction => Verdict::Modify,
            ApprovalRequired | UnexpectedArguments | Injection | Leak | RunsLater | GuardedFile | PrivateHost
            | SecondOpinion | Anomaly => Verdict::StepUp,
            UnknownTool | LookAlike | OutOfScope | ChangedTool | ShutOut | TaskRequired | TaskClosed | Unavailable
            | Mismatch | InvalidArguments | BeyondCeiling | Policy | LowTrust | Limit | Sequence | Plan | Overtaken
            | Review => Verdict::Deny,
            BoundaryTesting | Suspended => Verdict::Suspend,
        };
        Self { stage, cause, verdict, reason: reason.into(), rule: None, awaits: Vec::new(), enforced: true }
    }

    /// Whether the caller must be told only that there is no such tool.
    pub fn hides_the_tool(&self) -> bool {
        matches!(self.cause, Cause::UnknownTool | Cause::LookAlike | Cause::OutOfScope | Cause::ChangedTool)
    }
}

pub(crate) fn excerpt(text: &str) -> &str {
    text.char_indices().nth(EXCERPT).map_or(text, |(end, _)| &text[..end])
}

/// A variant's name, as receipts spell it.
pub(crate) fn word(variant: &impl Serialize) -> String {
    serde_json::to_string(variant).unwrap_or_default().replace('"', "")
}
