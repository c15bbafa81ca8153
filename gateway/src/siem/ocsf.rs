//! Receipts and checkpoints as events of the Open Cybersecurity Schema Framework.
//!
//! A caller chooses the keys of its arguments, so those stay inside the string `raw_data`. As members they could
//! exhaust an index's fields, or clash with a type that it has settled on, and have later events refused.

use jiff::Timestamp;
use serde_json::json;
use warden_model::{Verdict, json::ObjectWriter};
use warden_receipts::{ReceiptId, time_in};

use crate::{
    receipts::Receipt,
    terminal::{printable, visible},
};

const VERSION: &str = "1.8.0";
const PRODUCT: &str =
    concat!(r#"{"name":"Warden","vendor_name":"Warden","version":""#, env!("CARGO_PKG_VERSION"), "\"}");
/// In bytes. They bound an event, as one that is too large for the SIEM would hold up all behind it.
const LONGEST_LINE: usize = 96 << 10;
const LONGEST_TEXT: usize = 2048;

/// A number of the schema's, and its caption.
type Code = (u32, &'static str);

/// With its category.
const BASE_EVENT: [Code; 2] = [(0, "Base Event"), (0, "Uncategorized")];
const DETECTION_FINDING: [Code; 2] = [(2004, "Detection Finding"), (2, "Findings")];
const API_ACTIVITY: [Code; 2] = [(6003, "API Activity"), (6, "Application Activity")];
const OTHER: u32 = 99;

const INFORMATIONAL: Code = (1, "Informational");
const LOW: Code = (2, "Low");
const MEDIUM: Code = (3, "Medium");
const HIGH: Code = (4, "High");

pub struct Event {
    pub uid: String,
    pub time: Timestamp,
    /// One line, with nothing that a terminal obeys or that a log shipper could take for its end.
    pub json: String,
}

/// An empty text is left out.
trait Members {
    fn text(&mut self, key: &str, text: &str) -> &mut Self;
    fn code(&mut self, key: &str, code: (u32, &str)) -> &mut Self;
    fn named(&mut self, key: &str, name: &str) -> &mut Self;
}

impl Event {
    /// `host` may be empty.
    pub fn of_receipt(receipt: &Receipt<'_>, line: &str, host: &str) -> Self {
        let (task, root_task) = (receipt.task.text(), receipt.root_task.text());
        let family = if root_task.is_empty() { &task } else { &root_task };
        Self::new(receipt.id.text().into_owned(), line, host, family, |event| {
            let kind = receipt.kind.text();
            match (&*kind, receipt.verdict.parse()) {
                ("decision", Some(verdict)) => describe_decision(event, receipt, verdict),
                _ => match threat(receipt) {
                    Some((name, severity)) => describe_finding(event, receipt, &name, severity),
                    None => {
                        classify(event, BASE_EVENT, (OTHER, &kind), INFORMATIONAL);
                        event.text("status_code", &receipt.result());
                    }
                },
            }
            describe_actor(event, receipt);
            let mut unmapped = event.object("unmapped");
            unmapped.text("kind", &kind).text("method", &receipt.method.text()).text("risk", &receipt.risk.text());
            unmapped.text("hold", &receipt.hold.text()).text("decision", &receipt.decision.text());
            unmapped.text("outcome", &receipt.outcome.text()).text("producer", &receipt.producer.text());
            unmapped.text("trace_id", &receipt.trace_id.text());
        })
    }

    pub fn of_checkpoint(reached: ReceiptId, line: &str, host: &str) -> Self {
        Self::new(format!("checkpoint-{reached}"), line, host, "", |event| {
            classify(event, BASE_EVENT, (OTHER, "checkpoint"), INFORMATIONAL);
            event.text("message", &format!("The log has reached receipt {reached}"));
        })
    }

    fn new(uid: String, line: &str, host: &str, family: &str, describe: impl FnOnce(&mut ObjectWriter<'_>)) -> Self {
        let (time, is_whole) = (time_in(line.as_bytes()).unwrap_or_default(), visible(line).len() <= LONGEST_LINE);
        let json = ObjectWriter::build(2048, |event| {
            event.value("time", &time.as_millisecond());
            describe(event);
            if !host.is_empty() {
                event.object("device").raw("type_id", "0").text("name", host);
            }
            if is_whole {
                event.string("raw_data", line);
            }
            let mut metadata = event.object("metadata");
            metadata.string("version", VERSION).raw("product", PRODUCT);
            metadata.raw("profiles", r#"["host","security_control"]"#).text("uid", &uid);
            metadata.text("log_name", uid.rsplit('-').nth(1).unwrap_or_default()).text("correlation_uid", family);
            if !is_whole {
                metadata.raw("is_truncated", "true");
            }
        });
        Self { uid, time, json: visible(&json) }
    }
}

fn classify(event: &mut ObjectWriter<'_>, [class, category]: [Code; 2], activity: (u32, &str), severity: Code) {
    event.value("class_uid", &class.0).string("class_name", class.1);
    event.value("category_uid", &category.0).string("category_name", category.1);
    event.value("activity_id", &activity.0).text("activity_name", activity.1);
    event.value("type_uid", &(class.0 * 100 + activity.0)).code("severity", severity);
}

fn describe_decision(event: &mut ObjectWriter<'_>, receipt: &Receipt<'_>, verdict: Verdict) {
    let (finding, subject, agent) = (receipt.chief_finding(), receipt.subject(), receipt.agent.text());
    let (success, failure, held, denied) = ((1, "Success"), (2, "Failure"), (OTHER, "Held"), (2, "Denied"));
    let (action, disposition, status, severity) = match verdict {
        Verdict::Allow => {
            ((1, "Allowed"), (1, "Allowed"), success, if finding.is_some() { LOW } else { INFORMATIONAL })
        }
        Verdict::Modify => ((4, "Modified"), (11, "Corrected"), success, LOW),
        Verdict::Defer => (denied, (14, "Delayed"), held, LOW),
        Verdict::StepUp => (denied, (23, "Challenge"), held, LOW),
        Verdict::Deny | Verdict::DeferExpired => (denied, (2, "Blocked"), failure, MEDIUM),
        Verdict::Suspend => (denied, (24, "Access Revoked"), failure, HIGH),
    };
    // A tier does not say whether a call creates, updates or deletes.
    let activity = if receipt.risk.text() == "read" { (2, "Read") } else { (OTHER, "Call") };
    classify(event, API_ACTIVITY, activity, severity);
    event.text("message", &printable(&format!("{} {subject} for {agent}", verdict.as_str())));
    event.code("action", action).code("disposition", disposition).code("status", status);
    event.string("status_code", verdict.as_str());
    if let Some(finding) = finding {
        event.text("status_detail", &printable(&finding.reason)).named("policy", &finding.rule.unwrap_or_default());
    }
    event.named("src_endpoint", &agent);
    let mut api = event.object("api");
    api.string("operation", cut(&subject)).named("service", &receipt.server());
    api.object("request").text("uid", &receipt.id.text());
}

/// The name and severity of what a receipt has detected, if anything.
fn threat(receipt: &Receipt<'_>) -> Option<(String, Code)> {
    if receipt.kind.text() == "anomaly" {
        let severity = [LOW, MEDIUM, HIGH].into_iter().find(|it| it.1.eq_ignore_ascii_case(&receipt.severity.text()));
        return Some((receipt.signal.text().into_owned(), severity.unwrap_or((0, "Unknown"))));
    }
    if receipt.kind.text() == "leak" {
        return Some(("leak".into(), MEDIUM));
    }
    match receipt.violations().iter().map(|violation| violation.killed).max() {
        Some(was_killed) => Some(("sandbox_violation".into(), if was_killed { HIGH } else { MEDIUM })),
        None => (!receipt.steering().is_empty()).then(|| ("steering".into(), LOW)),
    }
}

fn describe_finding(event: &mut ObjectWriter<'_>, receipt: &Receipt<'_>, name: &str, severity: Code) {
    let (reason, decision) = (printable(&receipt.reason()), receipt.decision.text());
    classify(event, DETECTION_FINDING, (1, "Create"), severity);
    event.text("message", &reason).code("status", (1, "New")).value("is_alert", &(severity != LOW));
    if let Some(place) = [receipt.server(), receipt.subject()].iter().find(|place| !place.is_empty()) {
        event.value("resources", &json!([{"name": cut(place)}]));
    }
    let mut info = event.object("finding_info");
    info.text("uid", &receipt.id.text()).text("title", name).text("desc", &reason).value("types", &[cut(name)]);
    if let Some(plane) = receipt.plane.parse::<String>() {
        info.value("data_sources", &[cut(&plane)]);
    }
    if !decision.is_empty() {
        info.value("related_events", &json!([{"uid": cut(&decision)}]));
    }
}

fn describe_actor(event: &mut ObjectWriter<'_>, receipt: &Receipt<'_>) {
    let (agent, task) = (receipt.agent.text(), receipt.task.text());
    if agent.is_empty() && task.is_empty() {
        return;
    }
    let mut actor = event.object("actor");
    actor.text("app_name", &agent).named("user", &receipt.user.text()).named("idp", &receipt.issuer.text());
    if !task.is_empty() {
        actor.object("session").text("uid", &task);
    }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_TEXT)]
}

impl Members for ObjectWriter<'_> {
    fn text(&mut self, key: &str, text: &str) -> &mut Self {
        if text.is_empty() { self } else { self.string(key, cut(text)) }
    }

    fn code(&mut self, key: &str, (number, caption): (u32, &str)) -> &mut Self {
        self.value(&format!("{key}_id"), &number).string(key, caption)
    }

    fn named(&mut self, key: &str, name: &str) -> &mut Self {
        if !name.is_empty() {
            self.object(key).text("name", name);
        }
        self
    }
}
