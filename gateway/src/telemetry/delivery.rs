//! Counts what a collector did not take, and says so once for each outage.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    logs::{LogBatch, LogExporter},
    metrics::{Temporality, data::ResourceMetrics, exporter::PushMetricExporter},
    trace::{SpanData, SpanExporter},
};

use super::{Counter, LOCAL};

static UNDELIVERED: Counter =
    Counter::new("warden.telemetry.undelivered", "Spans, log records and metrics in exports that failed");

#[derive(Debug)]
pub struct Counted<E> {
    exporter: E,
    signal: &'static str,
    is_failing: AtomicBool,
}

impl<E> Counted<E> {
    pub fn new(signal: &'static str, exporter: E) -> Self {
        Self { exporter, signal, is_failing: AtomicBool::new(false) }
    }

    /// It always succeeds, as the SDK would only log each failure again.
    fn settle(&self, items: usize, outcome: OTelSdkResult) -> OTelSdkResult {
        let signal = self.signal;
        UNDELIVERED.add(if outcome.is_err() { items as u64 } else { 0 }, &[("warden.signal", signal)]);
        match (self.is_failing.swap(outcome.is_err(), Relaxed), outcome) {
            (false, Err(error)) => {
                tracing::warn!(target: LOCAL, "the collector is not taking {signal}, so they are dropped: {error}");
            }
            (true, Ok(())) => tracing::info!(target: LOCAL, "the collector is taking {signal} again"),
            _ => {}
        }
        Ok(())
    }
}

impl<E: SpanExporter> SpanExporter for Counted<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.settle(batch.len(), self.exporter.export(batch).await)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

impl<E: LogExporter> LogExporter for Counted<E> {
    async fn export(&self, batch: LogBatch<'_>) -> OTelSdkResult {
        let records = batch.iter().count();
        self.settle(records, self.exporter.export(batch).await)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

impl<E: PushMetricExporter> PushMetricExporter for Counted<E> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let count = metrics.scope_metrics().map(|scope| scope.metrics().count()).sum();
        self.settle(count, self.exporter.export(metrics).await)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.exporter.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.exporter.temporality()
    }
}
