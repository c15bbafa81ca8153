//! Where receipts are sent, and how long they are kept.

use super::{DEFAULT_HOLD_TTL, Reader, address, remote, state_dir};
use crate::{
    Retention, Siem, SiemEndpoint,
    document::{self, Document, Located},
    error::Problem,
};

pub fn read(reader: &Reader<'_>, document: &Document) -> Result<Option<Siem>, Problem> {
    let Some(Located { span, value: siem }) = &document.siem else { return Ok(None) };
    let has_headers = siem.headers.is_some() || siem.header_files.is_some();
    let is_for_url = has_headers || siem.format.is_some() || siem.ca_file.is_some() || siem.allow_http;
    match (&siem.url, &siem.file, siem.stdout) {
        (Some(url), None, false) => endpoint(reader, url, siem).map(|endpoint| Some(Siem::Http(endpoint))),
        (None, Some(_), false) | (None, None, true) if is_for_url => Err(span.problem(
            "`format`, `headers`, `header_files`, `ca_file` and `allow_http` are for a `url`",
            "remove them; a file and standard output get one event on each line",
        )),
        (None, Some(text), false) => {
            let file = reader.path(text)?;
            if file.starts_with(state_dir(reader, document)?) {
                let help = "name a file elsewhere, so that the log shipper needs no way into the folder of keys";
                return Err(text.span.problem("this file is inside `state_dir`", help));
            }
            Ok(Some(Siem::File(file)))
        }
        (None, None, true) => Ok(Some(Siem::Stdout)),
        _ => Err(span.problem("`siem` needs exactly one destination", "set one of `url`, `file` and `stdout: true`")),
    }
}

pub fn retention(reader: &Reader<'_>, document: &Document) -> Result<Retention, Problem> {
    Ok(Retention {
        age: reader.optional(&document.receipt_retention, Reader::duration)?,
        least_age: reader.optional(&document.hold_ttl, Reader::duration)?.unwrap_or(DEFAULT_HOLD_TTL),
        awaits_siem: document.siem.is_some(),
    })
}

fn endpoint(reader: &Reader<'_>, url: &document::Text, siem: &document::Siem) -> Result<SiemEndpoint, Problem> {
    let is_leased = !reader.leased(&siem.headers, str::to_ascii_lowercase)?.0.is_empty();
    if let Some(headers) = siem.headers.as_ref().filter(|_| is_leased) {
        let help = "for a secret that Vault stores, write `${vault:PATH#FIELD}`";
        return Err(headers.span.problem("a lease belongs to a task, so `siem` cannot have one", help));
    }
    Ok(SiemEndpoint {
        url: address::guarded_url(reader, url, siem.allow_http)?,
        format: reader.choice(&siem.format)?.unwrap_or_default(),
        headers: reader.secrets(&siem.headers, &siem.header_files, remote::header)?,
        ca_file: reader.optional(&siem.ca_file, Reader::path)?,
    })
}
