//! The log: all of it to standard error, and to a collector what quotes no client or server.

use std::{fmt::Debug, io, sync::OnceLock, time::SystemTime};

use opentelemetry::{
    KeyValue, Value,
    logs::{AnyValue, LogRecord, Logger, Severity},
};
use opentelemetry_sdk::logs::{SdkLogRecord, SdkLogger};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};
use warden_receipts::Secrets;

use super::trace;
use crate::gateway::Gateway;

/// The `target` for a line that may quote arguments or results, which is never exported.
pub const LOCAL: &str = "warden::local";

static LOGGER: OnceLock<SdkLogger> = OnceLock::new();
static GATEWAY: OnceLock<&'static Gateway> = OnceLock::new();

/// Masks the config's credentials. Each write is one whole entry.
struct Stderr;

struct Export;

struct Fields<'a>(&'a mut SdkLogRecord);

pub fn init_logging(verbose: bool) {
    let level = Targets::new()
        .with_default(LevelFilter::WARN)
        .with_target("warden", if verbose { LevelFilter::DEBUG } else { LevelFilter::INFO });
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_target(false))
        .with(Export)
        .with(level)
        .init();
}

pub(super) fn export_to(logger: SdkLogger) {
    LOGGER.get_or_init(|| logger);
}

pub(super) fn mask_secrets_of(gateway: &'static Gateway) {
    GATEWAY.get_or_init(|| gateway);
}

/// A warning for the collector alone. On this machine, the receipts say more.
pub(super) fn event(name: &'static str, body: &'static str, attributes: impl FnOnce() -> Vec<KeyValue>) {
    emit(Severity::Warn, |record| {
        record.set_event_name(name);
        record.set_body(body.into());
        for KeyValue { key, value, .. } in attributes() {
            let value = if let Value::Bool(flag) = value { AnyValue::from(flag) } else { value.to_string().into() };
            record.add_attribute(key, value);
        }
    });
}

fn emit(severity: Severity, fill: impl FnOnce(&mut SdkLogRecord)) {
    let Some(logger) = LOGGER.get() else { return };
    let mut record = logger.create_log_record();
    record.set_timestamp(SystemTime::now());
    record.set_severity_number(severity);
    record.set_severity_text(severity.name());
    if let Some(context) = trace::current().map(trace::remote) {
        record.set_trace_context(context.trace_id(), context.span_id(), Some(context.trace_flags()));
    }
    fill(&mut record);
    logger.emit(record);
}

impl io::Write for Stderr {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(entry);
        let masked = GATEWAY.get().map(|gateway| gateway.catalog.load().credentials.mask_values(&text));
        io::stderr().write_all(masked.as_deref().unwrap_or(&text).as_bytes()).map(|()| entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<S: Subscriber> Layer<S> for Export {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let severity = match *event.metadata().level() {
            Level::ERROR => Severity::Error,
            Level::WARN => Severity::Warn,
            Level::INFO => Severity::Info,
            // What tool processes print.
            _ => return,
        };
        // Nothing is known of what a library's lines quote.
        let target = event.metadata().target();
        if target.starts_with("warden") && target != LOCAL {
            emit(severity, |record| event.record(&mut Fields(record)));
        }
    }
}

impl Visit for Fields<'_> {
    fn record_str(&mut self, field: &Field, text: &str) {
        let masked = match GATEWAY.get() {
            Some(gateway) => gateway.catalog.load().secrets.mask_text(text),
            None => Secrets::default().mask_text(text),
        };
        // Later lines are quotations: a process's last words, or a config's source.
        let line = masked.lines().next().unwrap_or_default().to_owned();
        match field.name() {
            "message" => self.0.set_body(line.into()),
            name => self.0.add_attribute(format!("warden.{name}"), line),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
