//! What a decision was about, and the receipt that says so.

use std::{borrow::Cow, path::PathBuf, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;
use warden_model::{
    Digest, Grant, Label, Layers, Mode, Verdict,
    json::{Document, Json, ObjectWriter},
};
use warden_pipeline::{Decision, Finding, Strikes, classification::Assessment, judge::HoldRecord, trust::Trust};
use warden_receipts::{Log, Masked, Queued, ReceiptId, Secrets, mask};
use warden_wire::{Governed, Method};

use super::{Unreceipted, unreceipted};
use crate::{
    caller::Caller,
    catalog::{Catalog, Server, Tool},
    judge::Review,
    semantics::Reading,
    telemetry,
};

/// How much of a call's arguments, and of a name that nothing is known by, a receipt holds, in bytes.
const ARGUMENTS_LIMIT: usize = 2048;
const NAME_LIMIT: usize = 256;
const EVIDENCE_LIMIT: usize = 8192;

/// What a decision was about, and what it rested on.
pub struct Case<'a> {
    pub catalog: &'a Catalog,
    pub caller: &'a Caller,
    pub method: Governed,
    /// As the client named it.
    pub subject: &'a str,
    pub arguments: Json<'a>,
    /// As the client sent them, if a policy changed them.
    pub original: Option<Json<'a>>,
    /// For a tool that the agent runs itself, where relative paths start.
    pub own_folder: Option<&'a str>,
    pub server: Option<&'a Server>,
    pub tool: Option<&'a Tool>,
    pub seen: Label,
    pub drift: Option<Reading>,
    /// The text that drift is measured from, if the call has yet to be counted.
    pub uncounted: Option<Cow<'a, str>>,
    pub layers: Layers,
    pub continues: Option<ReceiptId>,
    /// The call has been judged before, and is held.
    pub is_repeat: bool,
    pub review: Option<Box<Review>>,
}

#[derive(Clone)]
pub struct Refusal {
    pub hold: Option<Arc<HoldRecord>>,
    pub verdict: Verdict,
    pub finding: Finding,
    pub receipt: ReceiptId,
}

impl Refusal {
    pub fn hold_id(&self) -> Option<&str> {
        self.hold.as_ref().map(|record| record.hold.id.as_str())
    }
}

impl Case<'_> {
    pub fn hold(&self) -> Option<&Arc<HoldRecord>> {
        self.review.as_ref()?.hold.as_ref()
    }

    /// Receipts a call that was refused before the stages could run.
    pub fn refuse(&self, log: &Log, finding: Finding) -> Result<Refusal, Unreceipted> {
        let mut decision = Decision::refused(self.catalog.config.stages, finding.clone());
        decision.assessment.risk = self.tool.map(|tool| tool.action.risk).unwrap_or_default();
        self.count_strike(&mut decision);
        let finding = decision.refusal().cloned().unwrap_or(finding);
        let receipt = self.record(log, &decision)?;
        Ok(Refusal { hold: None, verdict: decision.verdict(), finding, receipt })
    }

    /// One denial too many makes the verdict SUSPEND.
    pub(super) fn count_strike(&self, decision: &mut Decision<'_>) {
        let config = &self.catalog.config;
        let counts = decision.refusal().is_some_and(Strikes::counts) && config.stages.rules != Mode::Disabled;
        let Some(patience) = config.patience.filter(|_| counts) else { return };
        let name = self.tool.map_or(self.subject, |tool| &tool.action.name);
        let call = Digest::of(format!("{} {name}", self.arguments.digest()));
        if let Err(finding) = self.caller.task.family.strike(call, patience) {
            decision.add(finding);
        }
    }

    pub(super) fn record(&self, log: &Log, decision: &Decision<'_>) -> Result<ReceiptId, Unreceipted> {
        let _span = telemetry::receipt_span();
        let receipt = self.queue(log, decision)?.write().map_err(unreceipted)?.id();
        telemetry::decided(self, decision, receipt);
        Ok(receipt)
    }

    pub(super) fn queue<'a>(&self, log: &'a Log, decision: &Decision<'_>) -> Result<Queued<'a>, Unreceipted> {
        log.queue(Timestamp::now(), |receipt| self.describe(receipt, decision)).map_err(unreceipted)
    }

    /// None if that would still show a secret: masking knows one by its shape, and one that is bare, split or encoded has none.
    fn masked(&self, arguments: Json<'_>) -> Option<Masked> {
        let masked = mask(arguments, &self.catalog.secrets, ARGUMENTS_LIMIT);
        let dossier = self.caller.task.family.casefile.dossier();
        let is_clean =
            || Document::parse(masked.json.clone()).is_ok_and(|shown| dossier.leaks(shown.root()).is_empty());
        (!dossier.has_secrets() || is_clean()).then_some(masked)
    }

    fn describe(&self, receipt: &mut ObjectWriter<'_>, decision: &Decision<'_>) {
        let (identity, task, secrets) = (self.caller.identity(), &self.caller.task, &self.catalog.secrets);
        receipt.string("kind", "decision").value("verdict", &decision.verdict());
        identity.name_in(receipt);
        task.name_in(receipt);
        if let Some(chain) = &task.record.cards {
            receipt.value("card_chain", chain);
        }
        receipt.string("method", Method::Governed(self.method).name());
        if let Some(server) = self.server {
            receipt.string("server", &server.name).value("manifest", &server.manifest);
        }
        if let Some(folder) = self.own_folder {
            receipt.string("run_by", "agent");
            if !folder.is_empty() {
                receipt.string("cwd", &secrets.mask_text(folder));
            }
        }
        match self.tool {
            Some(tool) => receipt.string("action", &tool.action.name).string("risk", decision.assessment.risk.as_str()),
            None => {
                let name = secrets.mask_text(&self.subject[..self.subject.floor_char_boundary(ARGUMENTS_LIMIT)]);
                receipt.string("requested", &name[..name.floor_char_boundary(NAME_LIMIT)])
            }
        };
        let masked = decision.assessment.leaks.is_empty().then(|| self.masked(self.arguments)).flatten();
        let is_withheld = masked.is_none();
        describe_arguments(receipt, self.arguments, masked);
        if let Some(original) = self.original {
            // The stages never saw what a policy took out.
            let masked = (!is_withheld).then(|| self.masked(original)).flatten();
            describe_arguments(&mut receipt.object("original"), original, masked);
        }
        if let Some(trust) = decision.trust.filter(|trust| *trust != Trust::NEW) {
            receipt.value("trust", &trust);
        }
        if decision.anomaly != warden_policy::Severity::None {
            receipt.value("anomaly", &decision.anomaly);
        }
        if !decision.history.is_empty() {
            let mut history = receipt.object("history");
            for past in &decision.history {
                history.object(past.action).value("calls", &past.calls).value("successes", &past.successes);
            }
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
        if let Some(opinion) = &decision.second_opinion {
            receipt.value("second_opinion", opinion);
        }
        if let Some(placement) = &decision.plan {
            receipt.value("plan", placement);
        }
        if let Some(drift) = &self.drift {
            receipt.value("drift", drift);
        }
        if let Some(trace) = telemetry::trace_id() {
            receipt.string("trace_id", &trace);
        }
        if let Some(earlier) = self.continues {
            receipt.string("continues", &earlier.to_string());
        }
        if let Some(review) = &self.review {
            review.describe(receipt);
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

fn describe_arguments(described: &mut ObjectWriter<'_>, arguments: Json<'_>, masked: Option<Masked>) {
    described.raw("arguments", masked.as_ref().map_or("{}", |masked| &masked.json));
    described.plain("arguments_digest", arguments.digest());
    if masked.is_none_or(|masked| masked.truncated) {
        described.raw("arguments_truncated", "true");
    }
}

/// For what quotes arguments or results.
fn describe_masked(receipt: &mut ObjectWriter<'_>, key: &str, value: &impl Serialize, secrets: &Secrets) {
    if let Some(document) = serde_json::to_vec(value).ok().and_then(|json| Document::parse(json).ok()) {
        let masked = mask(document.root(), secrets, EVIDENCE_LIMIT);
        receipt.raw(key, &masked.json);
        if masked.truncated {
            receipt.raw(&format!("{key}_truncated"), "true");
        }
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
