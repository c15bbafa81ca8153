//! The exporters. They read the endpoint, the headers and the compression from the environment themselves.

use miette::{IntoDiagnostic, WrapErr};
use opentelemetry_otlp::{
    LogExporter, MetricExporter, SpanExporter, WithHttpConfig, WithTonicConfig,
    tonic_types::transport::{Certificate, ClientTlsConfig, Identity},
};
use reqwest::{blocking::Client, redirect};
use tokio::runtime::{Builder, Runtime};

use super::{
    delivery::Counted,
    settings::{Destination, Settings},
};

pub struct Exporters {
    pub traces: Option<Counted<SpanExporter>>,
    pub metrics: Option<Counted<MetricExporter>>,
    pub logs: Option<Counted<LogExporter>>,
}

/// The three builders have the same methods, and no trait in common.
macro_rules! exporter {
    ($kind:ty, $signal:literal, $destination:expr) => {
        match $destination {
            None => None,
            Some(destination) => {
                let built = match (destination.is_grpc, destination.is_secure) {
                    (true, true) => <$kind>::builder().with_tonic().with_tls_config(grpc_tls(destination)).build(),
                    (true, false) => <$kind>::builder().with_tonic().build(),
                    (false, _) => <$kind>::builder().with_http().with_http_client(http_client(destination)?).build(),
                };
                Some(Counted::new($signal, built.into_diagnostic().wrap_err(concat!("cannot export ", $signal))?))
            }
        }
    };
}

impl Exporters {
    pub fn new(settings: &Settings) -> miette::Result<Self> {
        let Settings { traces, metrics, logs, .. } = settings;
        let uses_grpc = [traces, metrics, logs].into_iter().flatten().any(|destination| destination.is_grpc);
        let _entered = uses_grpc.then(grpc_runtime).transpose()?.map(Runtime::enter);
        Ok(Self {
            traces: exporter!(SpanExporter, "traces", traces),
            metrics: exporter!(MetricExporter, "metrics", metrics),
            logs: exporter!(LogExporter, "logs", logs),
        })
    }
}

/// Apart from the gateway's, so that no call waits for an export, and the last export can follow the last call.
fn grpc_runtime() -> miette::Result<&'static Runtime> {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("otlp").enable_all().build();
    Ok(Box::leak(Box::new(runtime.into_diagnostic()?)))
}

fn grpc_tls(destination: &Destination) -> ClientTlsConfig {
    let tls = match &destination.roots {
        Some(roots) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(roots)),
        None => ClientTlsConfig::new().with_enabled_roots(),
    };
    match &destination.identity {
        Some((certificate, key)) => tls.identity(Identity::from_pem(certificate, key)),
        None => tls,
    }
}

/// A redirect, or a proxy of a plain request, would be given the collector's credentials.
fn http_client(destination: &Destination) -> miette::Result<Client> {
    let build = || {
        let mut builder = Client::builder().timeout(destination.timeout).redirect(redirect::Policy::none());
        if !destination.is_secure {
            return builder.no_proxy().tls_certs_only([]).build();
        }
        if let Some(roots) = &destination.roots {
            builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(roots)?);
        }
        if let Some((certificate, key)) = &destination.identity {
            builder = builder.identity(reqwest::Identity::from_pem(&[&certificate[..], &key[..]].join(&b'\n'))?);
        }
        builder.build()
    };
    build()
        .into_diagnostic()
        .wrap_err("cannot set up TLS to the collector; check the OTEL_EXPORTER_OTLP_* certificates")
}
