//! One request from a client. While it is served it is the current one, which is all that a hook on its path needs.

use std::{cell::RefCell, pin::Pin, time::Instant};

use futures_util::FutureExt;
use opentelemetry::KeyValue;
use warden_model::Verdict;
use warden_pipeline::{Decision, Finding};
use warden_receipts::ReceiptId;
use warden_wire::{Governed, Message, Method, RpcError};

use super::{
    instruments::INSTRUMENTS,
    logs,
    series::{self, Fault, Series},
    spelt,
    trace::Trace,
};
use crate::{
    catalog::Tool,
    mcp::{Reply, Request},
    permit::Case,
};

tokio::task_local! {
    static CURRENT: RefCell<Operation>;
}

/// It is recorded when it is dropped.
pub(super) struct Operation {
    method: Option<Method>,
    started: Instant,
    is_answered: bool,
    fault: Option<Fault>,
    pub series: Option<&'static Series>,
    pub trace: Option<Box<Trace>>,
}

/// `work` is borrowed, so that a call's future is neither copied nor made larger.
pub fn observe<F: Future<Output = Result<Reply, RpcError>>>(
    request: &Request,
    work: Pin<&mut F>,
) -> impl Future<Output = F::Output> {
    let operation = Operation {
        method: Method::parse(&request.message.method(), request.client.era),
        started: Instant::now(),
        is_answered: false,
        fault: None,
        series: None,
        trace: Trace::begin(request),
    };
    CURRENT.scope(RefCell::new(operation), work.inspect(note_answer))
}

/// Names the tool that the request is for.
pub fn aim(method: Governed, tool: &Tool) {
    let series = Series::of(method, tool);
    with_current(|operation| operation.series = Some(series));
}

/// For a server's response that goes to the client.
pub fn relayed(response: &Message) {
    with_current(|operation| operation.fault = Fault::of(response));
}

/// For a result of Warden's own with `isError`.
pub fn tool_failed() {
    with_current(|operation| operation.fault = Some(Fault::Tool));
}

/// For a decision whose receipt is written.
pub fn decided(case: &Case<'_>, decision: &Decision<'_>, receipt: ReceiptId) {
    let verdict = decision.verdict();
    let describe = || {
        let settled_by = decision.findings.iter().find(|finding| finding.enforced && finding.verdict == verdict);
        let mut attributes = vec![series::verdict(verdict)];
        attributes.extend(settled_by.into_iter().flat_map(grounds));
        attributes
    };
    let server = || case.server.map(|server| KeyValue::new("warden.server", server.name.clone()));
    match case.tool.filter(|_| verdict == Verdict::Allow) {
        Some(tool) => Series::of(case.method, tool).allowed.add(1),
        None => INSTRUMENTS.decisions.add(1, &describe().into_iter().chain(server()).collect::<Vec<_>>()),
    }
    for finding in &decision.findings {
        let [stage, cause] = grounds(finding);
        INSTRUMENTS.findings.add(1, &[stage, cause, KeyValue::new("warden.enforced", finding.enforced)]);
    }

    let in_full = || {
        let mut attributes = describe();
        attributes.push(KeyValue::new("warden.receipt.id", receipt.to_string()));
        attributes.extend(case.tool.map(|_| KeyValue::new("warden.risk", decision.assessment.risk.as_str())));
        attributes
    };
    with_current(|operation| {
        if let Some(recording) = operation.trace.as_mut().and_then(|trace| trace.recording.as_mut()) {
            recording.decided(in_full(), case.catalog.config.stages, decision);
        }
    });
    if !verdict.forwards() {
        logs::event("warden.refusal", "a call was refused or held", || {
            let agent = KeyValue::new("gen_ai.agent.name", case.caller.identity().agent.to_string());
            let tool = case.tool.map(|tool| KeyValue::new("warden.action", tool.action.name.clone()));
            in_full().into_iter().chain(server()).chain(tool).chain([agent]).collect()
        });
    }
}

/// None outside a request.
pub(super) fn with_current<T>(act: impl FnOnce(&mut Operation) -> T) -> Option<T> {
    CURRENT.try_with(|current| current.try_borrow_mut().ok().map(|mut operation| act(&mut operation))).ok()?
}

fn note_answer(answered: &Result<Reply, RpcError>) {
    with_current(|operation| {
        operation.is_answered = true;
        if let Err(error) = answered {
            operation.fault = Some(Fault::Code(error.code));
        }
    });
}

fn grounds(finding: &Finding) -> [KeyValue; 2] {
    [spelt("warden.stage", finding.stage), spelt("warden.cause", finding.cause)]
}

impl Drop for Operation {
    fn drop(&mut self) {
        let (method, series, seconds) = (self.method, self.series, self.started.elapsed().as_secs_f64());
        let fault = if self.is_answered { self.fault } else { Some(Fault::Cancelled) };
        let describe = || {
            let mut attributes = series.map_or_else(|| series::describe(method), |series| series.attributes.clone());
            attributes.push(series::transport(true));
            attributes.extend(fault.into_iter().flat_map(Fault::attributes));
            attributes
        };
        match series.filter(|_| fault.is_none()) {
            Some(series) => series.served.record(seconds),
            None => INSTRUMENTS.served.record(seconds, &describe()),
        }
        if let Some(recording) = self.trace.take().and_then(|trace| trace.recording) {
            recording.end(series::span_name(method, series), describe(), fault.is_some());
        }
    }
}
