//! The metrics, and the way for any module to publish one more.

use std::{
    sync::{LazyLock, OnceLock},
    time::Instant,
};

use opentelemetry::{
    KeyValue, global,
    metrics::{self, Histogram, Meter},
};
use warden_model::Violation;
use warden_registry::Status;

use super::{logs, scope, spelt};
use crate::gateway::Gateway;

pub(super) const DECISIONS: &str = "warden.decisions";
pub(super) const VIOLATIONS: &str = "warden.sandbox.violations";

/// The conventions' own, which start at 10 ms, after four more.
const BUCKETS: [f64; 18] =
    [0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];

pub static UNWRITTEN_RECEIPTS: Counter =
    Counter::new("warden.receipts.unwritten", "Receipts that could not be written");

pub(super) static INSTRUMENTS: LazyLock<Instruments> = LazyLock::new(|| {
    let meter = meter();
    let duration = |name: &'static str, help: &'static str| {
        meter.f64_histogram(name).with_description(help).with_unit("s").with_boundaries(BUCKETS.into()).build()
    };
    let counter = |name: &'static str, help: &'static str| meter.u64_counter(name).with_description(help).build();
    Instruments {
        served: duration("mcp.server.operation.duration", "From a client's request to its answer"),
        sent: duration("mcp.client.operation.duration", "From passing a request to a server to its answer"),
        client_sessions: duration("mcp.server.session.duration", "How long clients' sessions lasted"),
        server_sessions: duration("mcp.client.session.duration", "How long sessions with servers lasted"),
        decisions: counter(DECISIONS, "Decisions, with the stage and cause that settled each"),
        findings: counter("warden.findings", "What the stages found, whether or not it was enforced"),
        violations: counter(VIOLATIONS, "What the kernel refused to tool processes"),
    }
});

pub(super) struct Instruments {
    pub served: Histogram<f64>,
    pub sent: Histogram<f64>,
    client_sessions: Histogram<f64>,
    server_sessions: Histogram<f64>,
    pub decisions: metrics::Counter<u64>,
    pub findings: metrics::Counter<u64>,
    violations: metrics::Counter<u64>,
}

/// A count to keep in a `static`. Add 0 to it at the start, outside the store's locks.
pub struct Counter {
    name: &'static str,
    help: &'static str,
    instrument: OnceLock<metrics::Counter<u64>>,
}

/// Records how long a session lasted, when it is dropped.
pub struct Lifetime {
    started: Instant,
    /// None for a client's session.
    server: Option<Box<str>>,
}

impl Counter {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, instrument: OnceLock::new() }
    }

    /// Labels are static, so that no input can make a series.
    pub fn add(&self, count: u64, labels: &[(&'static str, &'static str)]) {
        let labels: Vec<_> = labels.iter().map(|&(key, value)| KeyValue::new(key, value)).collect();
        let build = || meter().u64_counter(self.name).with_description(self.help).build();
        self.instrument.get_or_init(build).add(count, &labels);
    }
}

impl Lifetime {
    pub fn of_client() -> Self {
        Self { started: Instant::now(), server: None }
    }

    pub fn at_server(name: &str) -> Self {
        Self { started: Instant::now(), server: Some(name.into()) }
    }
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        let seconds = self.started.elapsed().as_secs_f64();
        match self.server.take().map(String::from) {
            Some(server) => INSTRUMENTS.server_sessions.record(seconds, &[KeyValue::new("warden.server", server)]),
            None => INSTRUMENTS.client_sessions.record(seconds, &[]),
        }
    }
}

/// Publishes a level, which is read at each scrape and each export.
pub fn gauge(name: &'static str, help: &'static str, read: impl Fn() -> u64 + Send + Sync + 'static) {
    meter().u64_observable_gauge(name).with_description(help).with_callback(move |it| it.observe(read(), &[])).build();
}

/// Publishes the gateway's own levels, and has its secrets masked in the log.
pub fn watch(gateway: &'static Gateway) {
    let store = &gateway.store;
    logs::mask_secrets_of(gateway);
    // Making an instrument waits for a scrape, which takes the store's locks, so none is left for a call to make.
    LazyLock::force(&INSTRUMENTS);
    UNWRITTEN_RECEIPTS.add(0, &[]);
    gauge("warden.holds.pending", "Calls that wait for a person or for context", move || {
        store.docket.lock().holds().filter(|record| record.hold.status == Status::Pending).count() as u64
    });
    gauge("warden.tasks.open", "Open tasks that this gateway has in memory", move || store.open_tasks() as u64);
    gauge("warden.callers.suspended", "Callers that are refused until an operator resumes them", move || {
        store.suspensions().len() as u64
    });
    gauge("warden.store.up", "1 while the store can be reached", move || store.check_reachable().is_ok().into());
}

/// Its target is left out, as a tool may have taken that from its arguments.
pub fn violated(server: &str, violation: &Violation) {
    let attributes = [
        KeyValue::new("warden.server", server.to_owned()),
        spelt("warden.attempt", violation.attempt),
        KeyValue::new("warden.killed", violation.killed),
    ];
    INSTRUMENTS.violations.add(1, &attributes);
    logs::event("warden.violation", "the sandbox refused something to a tool process", || attributes.into());
}

fn meter() -> Meter {
    global::meter_with_scope(scope())
}
