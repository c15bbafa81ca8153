//! Hands a batch of events over. It succeeds only once the other side has them all.

use std::{
    fmt::Write as _,
    fs::File,
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use miette::{IntoDiagnostic, WrapErr, bail, ensure, miette};
use reqwest::{Client, Response};
use serde::Deserialize;
use url::Url;
use warden_config::{Siem, SiemEndpoint, SiemFormat};
use warden_model::{Digest, json::quoted};
use warden_wire::headers::JSON;

use super::ocsf::Event;
use crate::{bounded, terminal::printable, tls, upstream::root_cause};

const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: usize = 4 << 20;
const NDJSON: &str = "application/x-ndjson";

pub enum Sink {
    Http { client: Client, url: Url, format: SiemFormat },
    File(PathBuf),
    Stdout,
}

/// The bulk API answers 200 even if it refused some of the events.
#[derive(Deserialize)]
struct BulkAnswer {
    items: Vec<BulkItem>,
}

#[derive(Deserialize)]
struct BulkItem {
    create: BulkResult,
}

#[derive(Deserialize)]
struct BulkResult {
    status: u16,
    #[serde(default)]
    error: serde_json::Value,
}

impl Sink {
    pub fn new(settings: &Siem) -> miette::Result<Self> {
        Ok(match settings {
            Siem::Http(it) => Self::Http { client: client(it)?, url: it.url.clone(), format: it.format },
            Siem::File(path) => Self::File(path.clone()),
            Siem::Stdout => Self::Stdout,
        })
    }

    pub async fn send(&self, events: &[Event]) -> miette::Result<()> {
        let lines = || body(SiemFormat::Ndjson, events);
        match self {
            Self::Http { client, url, format } => post(client, url, *format, events).await,
            Self::File(path) => {
                append(path, &lines()).into_diagnostic().wrap_err_with(|| format!("cannot write {}", path.display()))
            }
            Self::Stdout => io::stdout().write_all(lines().as_bytes()).into_diagnostic().wrap_err("cannot print them"),
        }
    }
}

fn client(endpoint: &SiemEndpoint) -> miette::Result<Client> {
    let mut headers = HeaderMap::new();
    for (name, value) in &endpoint.headers {
        let mut value = HeaderValue::from_str(value.expose()).into_diagnostic()?;
        value.set_sensitive(true);
        headers.insert(name.parse::<HeaderName>().into_diagnostic()?, value);
    }
    let builder = tls::http_client(&endpoint.url, endpoint.ca_file.as_deref())?;
    builder.default_headers(headers).timeout(TIMEOUT).build().into_diagnostic()
}

fn body(format: SiemFormat, events: &[Event]) -> String {
    let mut body = String::new();
    for (index, Event { uid, time, json }) in events.iter().enumerate() {
        let _ = match format {
            SiemFormat::Json => write!(body, "{}{json}", if index == 0 { '[' } else { ',' }),
            SiemFormat::Ndjson => writeln!(body, "{json}"),
            SiemFormat::Splunk => {
                let (second, millisecond) = (time.as_second(), time.subsec_millisecond());
                writeln!(body, r#"{{"time":{second}.{millisecond:03},"source":"warden","event":{json}}}"#)
            }
            // A data stream needs `@timestamp`.
            SiemFormat::Elastic => {
                // An event that is sent twice is stored once. A log that was rolled back uses its ids again.
                let id = quoted(&format!("{uid}.{}", &Digest::of(json).to_string()[..16]));
                let members = json.strip_prefix('{').unwrap_or_default();
                writeln!(body, "{{\"create\":{{\"_id\":{id}}}}}\n{{\"@timestamp\":\"{time:.3}\",{members}")
            }
        };
    }
    if format == SiemFormat::Json {
        body.push(']');
    }
    body
}

async fn post(client: &Client, url: &Url, format: SiemFormat, events: &[Event]) -> miette::Result<()> {
    let content_type = if matches!(format, SiemFormat::Json | SiemFormat::Splunk) { JSON } else { NDJSON };
    let request = client.post(url.clone()).header(CONTENT_TYPE, content_type).body(body(format, events));
    let response = request.send().await.map_err(without_url)?;
    let status = response.status();
    let advice = match status.as_u16() {
        300..=399 | 404 | 405 => "; check `siem.url`",
        401 | 403 => "; check `siem.headers`",
        400 | 406 | 415 => "; check `siem.format`",
        413 => "; let it take requests of 1 MB",
        _ => "",
    };
    ensure!(status.is_success(), "it answered HTTP {status}{advice}");
    // Reading it to its end also keeps the connection.
    let answer = read_answer(response).await;
    if format == SiemFormat::Elastic { check_bulk(&answer?, events.len()) } else { Ok(()) }
}

async fn read_answer(mut response: Response) -> miette::Result<Vec<u8>> {
    let answer = bounded::read(&mut response, LARGEST_ANSWER).await.map_err(without_url)?;
    answer.ok_or_else(|| miette!("its answer is too long"))
}

/// The URL may hold a token.
fn without_url(error: reqwest::Error) -> miette::Report {
    miette!("{}", root_cause(&error.without_url()))
}

fn check_bulk(answer: &[u8], sent: usize) -> miette::Result<()> {
    let Some(answer) = warden_model::json::deserialize::<BulkAnswer>(answer).ok().filter(|it| it.items.len() == sent)
    else {
        bail!("its answer is not the bulk API's; `siem.url` should end in `/INDEX/_bulk`");
    };
    // 409 says that it has the event already.
    let refused = answer.items.iter().map(|item| &item.create).find(|it| !matches!(it.status, 200..=299 | 409));
    let Some(BulkResult { status, error }) = refused else { return Ok(()) };
    // Its `reason` could quote the event.
    let kind = error["type"].as_str().unwrap_or_default();
    bail!("it refused an event with {status} {}", printable(&kind[..kind.floor_char_boundary(100)]))
}

/// The file is opened for each batch, so that it can be rotated by renaming it.
fn append(path: &Path, lines: &str) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).create(true).mode(0o640).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file; for a pipe, use `stdout: true`"));
    }
    // A crash or a full disk may have left half a line, which must not spoil the next.
    let mut last = *b"\n";
    if let Some(end) = metadata.len().checked_sub(1) {
        file.read_exact_at(&mut last, end)?;
    }
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    file.write_all(lines.as_bytes())?;
    file.sync_data()
}
