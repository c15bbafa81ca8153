//! The `OTEL_*` variables that the SDK leaves to its user, or would ignore if they were wrong.

use std::time::Duration;

use miette::{bail, ensure, miette};
use url::Url;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Settings {
    pub traces: Option<Destination>,
    pub metrics: Option<Destination>,
    pub logs: Option<Destination>,
    /// Whether trace context is taken from clients and given to servers.
    pub propagates: bool,
}

/// How one signal reaches its collector.
pub struct Destination {
    pub is_grpc: bool,
    pub is_secure: bool,
    pub timeout: Duration,
    /// These are PEM. With `roots`, the system's are not trusted.
    pub roots: Option<Vec<u8>>,
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

struct Variable {
    name: String,
    value: String,
}

impl Settings {
    pub fn from_environment() -> miette::Result<Self> {
        let is_disabled = Variable::read("OTEL_SDK_DISABLED".into()).is_some_and(|it| it.is("true"));
        let destination = |signal| if is_disabled { Ok(None) } else { Destination::of(signal) };
        let propagators = Variable::read("OTEL_PROPAGATORS".into());
        Ok(Self {
            traces: destination("TRACES")?,
            metrics: destination("METRICS")?,
            logs: destination("LOGS")?,
            propagates: propagators.is_none_or(|listed| listed.items().any(|name| name == "tracecontext")),
        })
    }
}

impl Destination {
    fn of(signal: &str) -> miette::Result<Option<Self>> {
        let option = |name: &str| {
            Variable::read(format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
                .or_else(|| Variable::read(format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let endpoint = option("ENDPOINT");
        let exporters = Variable::read(format!("OTEL_{signal}_EXPORTER"));
        if !exporters.map_or(Ok(endpoint.is_some()), |exporters| exporters.names_otlp(signal))? {
            return Ok(None);
        }
        let is_grpc = match option("PROTOCOL") {
            Some(protocol) if protocol.is("grpc") => true,
            Some(protocol) if !protocol.is("http/protobuf") => return Err(protocol.wrong("`http/protobuf` or `grpc`")),
            _ => false,
        };
        let is_secure = match endpoint {
            None => false,
            Some(endpoint) if is_grpc && !endpoint.value.contains("://") => {
                !option("INSECURE").is_some_and(|it| it.is("true"))
            }
            Some(endpoint) => match Url::parse(&endpoint.value).as_ref().map(Url::scheme) {
                Ok("https") => true,
                Ok("http") => false,
                _ => return Err(endpoint.wrong("a URL such as http://localhost:4318")),
            },
        };
        let timeout = option("TIMEOUT").map_or(Ok(DEFAULT_TIMEOUT), |timeout| {
            let milliseconds = timeout.value.parse().ok().filter(|milliseconds| *milliseconds > 0);
            milliseconds.map(Duration::from_millis).ok_or_else(|| timeout.wrong("a number of milliseconds above 0"))
        })?;
        let file = |name| option(name).map(|path| path.pem()).transpose();
        let (roots, certificate, key) = (file("CERTIFICATE")?, file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?);
        ensure!(
            certificate.is_some() == key.is_some(),
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together; set both or neither"
        );
        Ok(Some(Self { is_grpc, is_secure, timeout, roots, identity: certificate.zip(key) }))
    }
}

impl Variable {
    fn read(name: String) -> Option<Self> {
        std::env::var(&name).ok().filter(|value| !value.is_empty()).map(|value| Self { name, value })
    }

    fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    fn items(&self) -> impl Iterator<Item = String> {
        self.value.split(',').map(|item| item.trim().to_ascii_lowercase())
    }

    fn names_otlp(&self, signal: &str) -> miette::Result<bool> {
        // /metrics is always served.
        let is_known = |name: &str| matches!((name, signal), ("otlp" | "none", _) | ("prometheus", "METRICS"));
        if !self.items().all(|name| is_known(&name)) {
            return Err(self.wrong("`otlp` or `none`"));
        }
        Ok(self.items().any(|name| name == "otlp"))
    }

    fn pem(&self) -> miette::Result<Vec<u8>> {
        match warden_config::read_text(self.value.as_ref()) {
            Ok(pem) if pem.contains("-----BEGIN ") => Ok(pem.into_bytes()),
            Ok(_) => Err(self.wrong("the path of a PEM file")),
            Err(error) => bail!("cannot read the file that {} names: {error}", self.name),
        }
    }

    /// The value is not quoted, as it may hold a credential.
    fn wrong(&self, expected: &str) -> miette::Report {
        miette!(help = "to export nothing, set OTEL_SDK_DISABLED=true", "{} must be {expected}", self.name)
    }
}
