//! A request's place in a trace, and its spans if the trace is sampled.

use std::sync::OnceLock;

use opentelemetry::{
    Context, KeyValue, SpanId, TraceFlags, TraceId,
    trace::{Link, Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, TraceState},
};
use opentelemetry_sdk::trace::{SdkTracer, Span};
use warden_model::{Stages, json::Json};
use warden_pipeline::Decision;
use warden_wire::TraceParent;

use super::{operation::with_current, stages::Laps};
use crate::mcp::Request;

static TRACING: OnceLock<Tracing> = OnceLock::new();

struct Tracing {
    tracer: Option<SdkTracer>,
    propagates: bool,
}

pub(super) struct Trace {
    /// Warden's own span, or the client's if Warden makes none.
    pub context: TraceParent,
    pub recording: Option<Recording>,
}

pub(super) struct Recording {
    span: Span,
    pub laps: Laps,
    /// Of the latest decision, as a held call has several.
    decision: Vec<KeyValue>,
}

/// A span that ends when this is dropped.
#[derive(Default)]
pub struct OpenSpan {
    _span: Option<Box<Span>>,
}

pub(super) fn configure(tracer: Option<SdkTracer>, propagates: bool) {
    TRACING.get_or_init(|| Tracing { tracer, propagates });
}

/// Times a step of the current request, if its trace is sampled.
pub fn span(name: &'static str) -> OpenSpan {
    let span =
        with_current(|operation| operation.trace.as_ref()?.recording.as_ref()?.child(SpanBuilder::from_name(name)));
    OpenSpan { _span: span.flatten().map(Box::new) }
}

pub fn trace_id() -> Option<String> {
    current().map(|context| hex::encode(context.trace))
}

pub(super) fn current() -> Option<TraceParent> {
    with_current(|operation| operation.trace.as_ref().map(|trace| trace.context))?
}

pub(super) fn propagates() -> bool {
    TRACING.get().is_some_and(|tracing| tracing.propagates)
}

impl Trace {
    /// The parent is the one in `_meta`. One in the headers stands in for it, or else is linked.
    pub fn begin(request: &Request) -> Option<Box<Self>> {
        let tracing = TRACING.get()?;
        let (in_meta, in_headers) = match tracing.propagates {
            true => (request.message.meta().and_then(TraceParent::in_meta), TraceParent::in_headers(&request.headers)),
            false => (None, None),
        };
        let parent = in_meta.or(in_headers).filter(|_| request.client.may_choose_trace());
        let link = in_headers.filter(|it| parent.is_some_and(|parent| parent != *it));
        match &tracing.tracer {
            Some(tracer) => Some(Self::start(tracer, request, parent, link)),
            None => parent.map(|context| Box::new(Self { context, recording: None })),
        }
    }

    fn start(
        tracer: &SdkTracer,
        request: &Request,
        parent: Option<TraceParent>,
        link: Option<TraceParent>,
    ) -> Box<Self> {
        let within = parent.map_or_else(Context::new, |parent| Context::new().with_remote_span_context(remote(parent)));
        let mut span = SpanBuilder::from_name("")
            .with_kind(SpanKind::Server)
            .with_links(link.map(remote).map(Link::with_context).into_iter().collect())
            .start_with_context(tracer, &within);
        let context = context_of(&span);
        let recording = span.is_recording().then(move || {
            span.set_attributes(describe(request));
            Recording { span, laps: Laps::default(), decision: Vec::new() }
        });
        Box::new(Self { context, recording })
    }
}

impl Recording {
    pub fn child(&self, builder: SpanBuilder) -> Option<Span> {
        let within = Context::new().with_remote_span_context(self.span.span_context().clone());
        Some(builder.start_with_context(TRACING.get()?.tracer.as_ref()?, &within))
    }

    pub fn decided(&mut self, attributes: Vec<KeyValue>, modes: Stages, decision: &Decision<'_>) {
        self.decision = attributes;
        for (builder, end) in std::mem::take(&mut self.laps).into_spans(modes, decision) {
            self.child(builder).into_iter().for_each(|mut span| span.end_with_timestamp(end));
        }
    }

    pub fn end(mut self, name: String, attributes: Vec<KeyValue>, has_failed: bool) {
        self.span.update_name(name);
        self.span.set_attributes(self.decision);
        end(self.span, attributes, has_failed);
    }
}

/// A failure has no description, as an error's message may quote anything.
pub(super) fn end(mut span: Span, attributes: Vec<KeyValue>, has_failed: bool) {
    span.set_attributes(attributes);
    if has_failed {
        span.set_status(Status::error(""));
    }
    span.end();
}

pub(super) fn context_of(span: &Span) -> TraceParent {
    let context = span.span_context();
    TraceParent {
        trace: context.trace_id().to_bytes(),
        span: context.span_id().to_bytes(),
        sampled: context.is_sampled(),
    }
}

pub(super) fn remote(parent: TraceParent) -> SpanContext {
    let (trace, span) = (TraceId::from_bytes(parent.trace), SpanId::from_bytes(parent.span));
    SpanContext::new(trace, span, TraceFlags::default().with_sampled(parent.sampled), true, TraceState::NONE)
}

fn describe(request: &Request) -> impl Iterator<Item = KeyValue> {
    let caller = &request.client.caller;
    // An id that is not a number is the client's own text.
    let id = request.message.id().and_then(Json::as_i64).filter(|_| request.own.is_none());
    let known = [
        KeyValue::new("network.protocol.name", "http"),
        KeyValue::new("gen_ai.agent.name", caller.identity().agent.to_string()),
        KeyValue::new("warden.task.id", caller.task.record.id.clone()),
    ];
    let revision = request.client.revision().map(|revision| KeyValue::new("mcp.protocol.version", revision.as_str()));
    known.into_iter().chain(id.map(|id| KeyValue::new("jsonrpc.request.id", id.to_string()))).chain(revision)
}
