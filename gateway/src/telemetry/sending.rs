//! A client's request on its way to a server, until the response.

use std::time::Instant;

use opentelemetry::{
    KeyValue,
    trace::{SpanBuilder, SpanKind},
};
use opentelemetry_sdk::trace::Span;
use warden_wire::{Message, Method, TraceParent};

use super::{
    instruments::INSTRUMENTS,
    operation::with_current,
    series::{self, Fault, Series},
    trace,
};
use crate::upstream::Upstream;

/// It is recorded when it is dropped. The default, for a request of Warden's own, records nothing.
#[derive(Default)]
pub struct Sending(Option<Pending>);

struct Pending {
    started: Instant,
    labels: Labels,
    span: Option<Box<Span>>,
}

enum Labels {
    Bound(&'static Series, bool),
    Loose(Box<[KeyValue]>),
}

impl Sending {
    /// Also gives the trace context for the server. `id` is the request's, as the server will see it.
    pub fn begin(upstream: &Upstream, method: Method, id: u64) -> (Self, Option<TraceParent>) {
        let begun = with_current(|operation| {
            let series = operation.series.filter(|_| matches!(method, Method::Governed(_)));
            let span = operation.trace.as_ref().and_then(|trace| trace.recording.as_ref()).and_then(|recording| {
                let builder = SpanBuilder::from_name(series::span_name(Some(method), series));
                recording
                    .child(builder.with_kind(SpanKind::Client).with_attributes(describe(upstream, id)))
                    .map(Box::new)
            });
            let context = span.as_deref().map(trace::context_of).or(operation.trace.as_ref().map(|it| it.context));
            let is_tcp = !upstream.is_process();
            let labels = match series {
                Some(series) => Labels::Bound(series, is_tcp),
                None => {
                    let place = [KeyValue::new("warden.server", upstream.name.clone()), series::transport(is_tcp)];
                    Labels::Loose(series::describe(Some(method)).into_iter().chain(place).collect())
                }
            };
            (Self(Some(Pending { started: Instant::now(), labels, span })), context.filter(|_| trace::propagates()))
        });
        begun.unwrap_or_default()
    }

    pub fn end(&mut self, response: &Message) {
        if let Some(pending) = self.0.take() {
            pending.end(Fault::of(response));
        }
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        if let Some(pending) = self.0.take() {
            pending.end(Some(Fault::Unanswered));
        }
    }
}

impl Pending {
    fn end(self, fault: Option<Fault>) {
        let seconds = self.started.elapsed().as_secs_f64();
        let describe = || {
            let mut attributes = match &self.labels {
                Labels::Bound(series, is_tcp) => [&series.attributes[..], &[series::transport(*is_tcp)]].concat(),
                Labels::Loose(attributes) => attributes.to_vec(),
            };
            attributes.extend(fault.into_iter().flat_map(Fault::attributes));
            attributes
        };
        match (&self.labels, fault) {
            (Labels::Bound(series, _), None) => series.sent.record(seconds),
            _ => INSTRUMENTS.sent.record(seconds, &describe()),
        }
        if let Some(span) = self.span {
            trace::end(*span, describe(), fault.is_some());
        }
    }
}

/// Of a URL only the host and port, as its path or query may hold a key.
fn describe(upstream: &Upstream, id: u64) -> Vec<KeyValue> {
    let mut attributes = vec![KeyValue::new("jsonrpc.request.id", id.to_string())];
    if let Some(url) = upstream.url() {
        attributes.push(KeyValue::new("network.protocol.name", "http"));
        attributes.extend(url.host_str().map(|host| KeyValue::new("server.address", host.to_owned())));
        attributes.extend(url.port_or_known_default().map(|port| KeyValue::new("server.port", i64::from(port))));
    }
    attributes
}
