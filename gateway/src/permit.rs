//! Receipts, and the permit that only a receipt for an allowed call can yield.

use std::{path::PathBuf, time::Instant};

use jiff::Timestamp;
use serde::Serialize;
use warden_model::{
    Grant, Label, Layers, Risk, Verdict, Violation,
    json::{Document, Json, ObjectWriter},
};
use warden_pipeline::{Decision, Finding, classification::Assessment};
use warden_receipts::{Log, ReceiptId, Secrets, Written, mask};
use warden_wire::{Governed, Message, Method};

use crate::{
    caller::Caller,
    catalog::{Catalog, Server, Tool},
    semantics::Reading,
};

/// How much of a call's arguments, and of a name that nothing is known by, a receipt holds, in bytes.
const ARGUMENTS_LIMIT: usize = 2048;
const NAME_LIMIT: usize = 256;
const EVIDENCE_LIMIT: usize = 8192;

/// The right to forward one call once. It holds the message that was judged.
pub struct Permit<'a> {
    call: Forward<'a>,
    grant: Grant,
    _receipt: Written,
}

/// A call as its server will get it. The arguments are the client's own bytes.
pub struct Forward<'a> {
    pub method: Governed,
    pub request: &'a Message,
    pub warden_task: &'a str,
    pub tool: &'a Tool,
    /// The tool's or prompt's name at its server, or the resource's URI.
    pub subject: &'a str,
    /// A legacy client's wish to have it run as an MCP task.
    pub task: Option<Json<'a>>,
    /// JSON, for a later round of the call.
    pub request_state: Option<&'a str>,
    pub input_responses: Option<&'a str>,
}

/// What a decision was about, and what it rested on.
pub struct Case<'a> {
    pub catalog: &'a Catalog,
    pub caller: &'a Caller,
    pub method: Governed,
    /// As the client named it.
    pub subject: &'a str,
    pub arguments: Json<'a>,
    pub server: Option<&'a Server>,
    pub tool: Option<&'a Tool>,
    pub seen: Label,
    pub drift: Option<Reading>,
    pub layers: Layers,
    pub continues: Option<ReceiptId>,
}

pub struct Refusal {
    pub verdict: Verdict,
    pub finding: Finding,
    pub receipt: ReceiptId,
}

/// The receipt that an allowed call still owes. If the call is dropped, this writes that nobody knows.
pub struct Outcome<'a> {
    log: &'a Log,
    pub decision: ReceiptId,
    started: Instant,
    ending: Ending,
    violations: Vec<Violation>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Ok,
    Error,
    InputRequired,
    /// The server is working on it as an MCP task.
    Deferred,
    NotRun,
    Unknown,
}

#[derive(Debug, thiserror::Error)]
#[error("Warden cannot write a receipt, so it refuses the call; the operator's log has the cause")]
pub struct Unreceipted;

impl<'a> Permit<'a> {
    /// Writes the decision's receipt. An irreversible call waits until that is on disk.
    pub async fn issue(
        log: &'a Log,
        case: &Case<'_>,
        decision: Decision<'_>,
        call: Forward<'a>,
    ) -> Result<Result<(Self, Outcome<'a>), Refusal>, Unreceipted> {
        let receipt = case.record(log, &decision)?;
        if let Some(finding) = decision.refusal() {
            return Ok(Err(Refusal { verdict: decision.verdict(), finding: finding.clone(), receipt: receipt.id() }));
        }
        let mut outcome = Outcome {
            log,
            decision: receipt.id(),
            started: Instant::now(),
            ending: Ending::NotRun,
            violations: Vec::new(),
        };
        if decision.assessment.risk == Risk::Irreversible {
            log.durable(&receipt).await.map_err(unreceipted)?;
        }
        outcome.ending = Ending::Unknown;
        Ok(Ok((Self { call, grant: decision.grant, _receipt: receipt }, outcome)))
    }

    /// What the kernel opens while the call runs.
    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub fn into_call(self) -> Forward<'a> {
        self.call
    }
}

impl Case<'_> {
    /// Receipts a call that was refused before the stages could run.
    pub fn refuse(&self, log: &Log, finding: Finding) -> Result<Refusal, Unreceipted> {
        let mut decision = Decision::refused(self.catalog.config.stages, finding.clone());
        decision.assessment.risk = self.tool.map(|tool| tool.action.risk).unwrap_or_default();
        Ok(Refusal { verdict: decision.verdict(), finding, receipt: self.record(log, &decision)?.id() })
    }

    fn record(&self, log: &Log, decision: &Decision<'_>) -> Result<Written, Unreceipted> {
        log.append(Timestamp::now(), |receipt| self.describe(receipt, decision)).map_err(unreceipted)
    }

    fn describe(&self, receipt: &mut ObjectWriter<'_>, decision: &Decision<'_>) {
        let (identity, task, secrets) = (self.caller.identity(), &self.caller.task, &self.catalog.secrets);
        receipt.string("kind", "decision").value("verdict", &decision.verdict()).string("agent", &identity.agent);
        if let Some(user) = &identity.user {
            receipt.string("user", &user.name).string("issuer", &user.issuer);
        }
        receipt.string("task", &task.record.id);
        if task.record.parent.is_some() {
            receipt.string("root_task", &task.family.id);
        }
        receipt.string("method", Method::Governed(self.method).name());
        if let Some(server) = self.server {
            receipt.string("server", &server.name).value("manifest", &server.manifest);
        }
        match self.tool {
            Some(tool) => receipt.string("action", &tool.action.name).string("risk", decision.assessment.risk.as_str()),
            None => {
                let name = secrets.mask_text(&self.subject[..self.subject.floor_char_boundary(ARGUMENTS_LIMIT)]);
                receipt.string("requested", &name[..name.floor_char_boundary(NAME_LIMIT)])
            }
        };
        // Masking knows a secret by its shape, and one that is split or encoded has none.
        let is_withheld = decision.assessment.holds_sensitive_data;
        let masked = mask(self.arguments, secrets, if is_withheld { 0 } else { ARGUMENTS_LIMIT });
        receipt
            .raw("arguments", if is_withheld { "{}" } else { &masked.json })
            .value("arguments_digest", &self.arguments.digest());
        if masked.truncated || is_withheld {
            receipt.raw("arguments_truncated", "true");
        }
        receipt.value("seen", &self.seen).value("stages", &self.catalog.config.stages);
        receipt.value("layers", &self.layers.names().collect::<Vec<_>>());
        if !decision.grant.is_empty() && decision.refusal().is_none() {
            describe_grant(&mut receipt.object("grant"), &decision.grant, secrets);
        }
        if decision.assessment != Assessment::of_tier(decision.assessment.risk) {
            let footprint = if is_withheld { Default::default() } else { decision.assessment.footprint.clone() };
            describe_masked(receipt, "assessment", &Assessment { footprint, ..decision.assessment.clone() }, secrets);
        }
        if let Some(attribution) = decision.attribution.as_ref().filter(|attribution| !attribution.is_empty()) {
            describe_masked(receipt, "provenance", attribution, secrets);
        }
        if let Some(drift) = &self.drift {
            receipt.value("drift", drift);
        }
        if let Some(earlier) = self.continues {
            receipt.string("continues", &earlier.to_string());
        }
        if !decision.findings.is_empty() {
            let masked = |finding: &Finding| Finding {
                reason: secrets.mask_text(&finding.reason).into_owned(),
                ..finding.clone()
            };
            receipt.value("findings", &decision.findings.iter().map(masked).collect::<Vec<_>>());
        }
    }
}

impl Outcome<'_> {
    pub fn finish(mut self, ending: Ending, violations: &[Violation]) {
        (self.ending, self.violations) = (ending, violations.to_vec());
    }
}

impl Drop for Outcome<'_> {
    fn drop(&mut self) {
        let written = self.log.append(Timestamp::now(), |receipt| {
            receipt
                .string("kind", "outcome")
                .string("decision", &self.decision.to_string())
                .value("outcome", &self.ending);
            receipt.value("microseconds", &self.started.elapsed().as_micros());
            if !self.violations.is_empty() {
                receipt.value("violations", &self.violations);
            }
        });
        // The call has run, so its result goes to the agent all the same.
        if let Err(error) = written {
            tracing::error!("cannot write the outcome of {}: {error}", self.decision);
        }
    }
}

/// For what quotes arguments or results.
fn describe_masked(receipt: &mut ObjectWriter<'_>, key: &str, value: &impl Serialize, secrets: &Secrets) {
    if let Some(document) = serde_json::to_vec(value).ok().and_then(|json| Document::parse(json).ok()) {
        receipt.raw(key, &mask(document.root(), secrets, EVIDENCE_LIMIT).json);
    }
}

fn describe_grant(described: &mut ObjectWriter<'_>, grant: &Grant, secrets: &Secrets) {
    let texts = |paths: &[PathBuf]| paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>();
    let hosts = grant.network.iter().map(ToString::to_string).collect();
    let lists = [
        ("read", texts(&grant.read)),
        ("write", texts(&grant.write)),
        ("exec", texts(&grant.exec)),
        ("network", hosts),
    ];
    for (key, targets) in lists.iter().filter(|(_, targets)| !targets.is_empty()) {
        described.value(key, &targets.iter().map(|target| secrets.mask_text(target)).collect::<Vec<_>>());
    }
}

fn unreceipted(error: warden_receipts::Error) -> Unreceipted {
    tracing::error!("cannot write a receipt: {error}");
    Unreceipted
}
