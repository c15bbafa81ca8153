//! Traces, metrics and logs, by OpenTelemetry's conventions for MCP.
//!
//! They hold names from the config and the pins, ids, and words of Warden's own. They hold no text that a client or a
//! server chose.

mod delivery;
mod instruments;
mod logs;
mod operation;
mod otlp;
mod sending;
mod series;
mod settings;
mod stages;
mod trace;

use std::{
    sync::{LazyLock, mpsc},
    thread,
    time::{Duration, Instant},
};

use miette::IntoDiagnostic;
use opentelemetry::{InstrumentationScope, KeyValue, global, logs::LoggerProvider, trace::TracerProvider};
use opentelemetry_sdk::{
    Resource,
    logs::SdkLoggerProvider,
    metrics::{Instrument, InstrumentKind, SdkMeterProvider, Stream},
    trace::SdkTracerProvider,
};
use prometheus::{Registry, TextEncoder};
use serde::Serialize;
use tokio::sync::Semaphore;

pub use self::{
    instruments::{Counter, Lifetime, UNWRITTEN_RECEIPTS, gauge, violated, watch},
    logs::{LOCAL, init_logging},
    operation::{aim, decided, observe, relayed, tool_failed},
    sending::Sending,
    series::ToolSeries,
    stages::{enter, receipt_span, stage_marker},
    trace::{span, trace_id},
};
use self::{otlp::Exporters, settings::Settings};

/// How long a stopping gateway waits for its collector.
const LAST_EXPORT: Duration = Duration::from_secs(2);

/// The SDK sets aside room for as many series as an instrument may have. Those named for tools keep its 2,000.
const MOST_SERIES: usize = 200;

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

/// Dropping it exports what is waiting.
pub struct Telemetry {
    flushes: Vec<Box<dyn FnOnce() + Send>>,
}

impl Telemetry {
    /// It starts threads only for the signals that the environment asks to have exported.
    pub fn start() -> miette::Result<Self> {
        let settings = Settings::from_environment()?;
        let Exporters { traces, metrics, logs } = Exporters::new(&settings)?;
        let (resource, mut telemetry) = (resource(), Self { flushes: Vec::new() });

        // First, as the other providers count their drops with it.
        let scraped = opentelemetry_prometheus::exporter().with_registry(REGISTRY.clone()).scope_info_enabled(false);
        let mut meters = SdkMeterProvider::builder()
            .with_resource(resource.clone())
            .with_reader(scraped.build().into_diagnostic()?)
            .with_view(limit_series);
        let pushes_metrics = metrics.is_some();
        if let Some(exporter) = metrics {
            meters = meters.with_periodic_exporter(exporter);
        }
        let meters = meters.build();
        global::set_meter_provider(meters.clone());
        if pushes_metrics {
            telemetry.flushes.push(Box::new(move || drop(meters.force_flush())));
        }

        let tracer = traces.map(|exporter| {
            let provider =
                SdkTracerProvider::builder().with_resource(resource.clone()).with_batch_exporter(exporter).build();
            let tracer = provider.tracer_with_scope(scope());
            telemetry.flushes.push(Box::new(move || drop(provider.force_flush())));
            tracer
        });
        trace::configure(tracer, settings.propagates);
        if let Some(exporter) = logs {
            let provider = SdkLoggerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build();
            logs::export_to(provider.logger_with_scope(scope()));
            telemetry.flushes.push(Box::new(move || drop(provider.force_flush())));
        }
        Ok(telemetry)
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        let ((done, finished), deadline) = (mpsc::channel(), Instant::now() + LAST_EXPORT);
        for flush in self.flushes.drain(..) {
            let done = done.clone();
            drop(thread::Builder::new().spawn(move || {
                flush();
                done.send(())
            }));
        }
        drop(done);
        while finished.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok() {}
    }
}

/// Every metric, in Prometheus's text format.
pub async fn scrape() -> Option<String> {
    // Anyone may ask, so one thread at most is at it.
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    let encoded = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        TextEncoder::new().encode_to_string(&REGISTRY.gather()).ok()
    });
    encoded.await.ok()?
}

fn scope() -> InstrumentationScope {
    InstrumentationScope::builder("warden").with_version(env!("CARGO_PKG_VERSION")).build()
}

/// What the environment says comes before Warden's own defaults.
fn resource() -> Resource {
    let given = Resource::builder().build();
    let given = given.iter().filter(|(_, value)| !value.as_str().starts_with("unknown_service"));
    // The SDK leaves the values in `OTEL_RESOURCE_ATTRIBUTES` encoded. `OTEL_SERVICE_NAME` is plain text.
    let plain = std::env::var("OTEL_SERVICE_NAME").ok();
    let decoded = |text: &str| match &plain {
        Some(name) if name == text => name.clone(),
        _ => percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned(),
    };
    Resource::builder_empty()
        .with_service_name("warden")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attribute(KeyValue::new("service.instance.id", crate::random::id()))
        .with_attributes(given.map(|(key, value)| KeyValue::new(key.clone(), decoded(&value.as_str()))))
        .build()
}

fn limit_series(instrument: &Instrument) -> Option<Stream> {
    let grows_with_config = instrument.kind() == InstrumentKind::Histogram
        || [instruments::DECISIONS, instruments::VIOLATIONS].contains(&instrument.name());
    Stream::builder().with_cardinality_limit(MOST_SERIES).build().ok().filter(|_| !grows_with_config)
}

/// An enum's variant, as receipts spell it.
fn spelt(key: &'static str, variant: impl Serialize) -> KeyValue {
    let name = serde_json::to_value(variant).unwrap_or_default();
    KeyValue::new(key, name.as_str().unwrap_or_default().to_owned())
}
