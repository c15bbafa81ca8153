//! The host and port that an argument names.

use std::net::IpAddr;

use url::{Host, Url};
use warden_model::Endpoint;

use super::Fault;

/// `text` is `host:port`, or else a URL if one argument is the whole of it. None for a URL that needs no network.
pub(super) fn named(text: &str, may_be_url: bool) -> Result<Option<Endpoint>, Fault> {
    let unclear = |problem| Fault::Unclear(text.to_owned(), problem);
    let endpoint = match text.split_once("://").filter(|_| may_be_url) {
        _ if may_be_url && text.starts_with("data:") && text.contains(',') => return Ok(None),
        Some((scheme, rest)) => of_url(scheme, rest).map_err(unclear)?,
        None => {
            text.parse().map_err(|_| unclear("is not a URL such as `https://example.com/`, or a host and a port"))?
        }
    };
    // `2130706433` and `0x7f.1` look like names, but resolvers read them as addresses.
    let is_plain =
        endpoint.host.parse::<IpAddr>().is_ok() || matches!(Host::parse(&endpoint.host), Ok(Host::Domain(_)));
    match endpoint.port {
        0 => Err(unclear("has no usable port")),
        _ if is_plain => Ok(Some(endpoint)),
        _ => Err(unclear("spells an address in an unusual way; write it as four decimal numbers")),
    }
}

/// Browsers' parsers and RFC 3986 parsers must agree on the host, so it has to be written as it is meant.
fn of_url(scheme: &str, rest: &str) -> Result<Endpoint, &'static str> {
    const UNCLEAR: &str = "could be read as more than one host; write the host plainly, in ASCII (`xn--` for other \
                           letters), with no user name, backslash, space or `%`";
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    let is_made_of = |text: &str, marks: &[u8]| text.bytes().all(|b| b.is_ascii_alphanumeric() || marks.contains(&b));
    if !is_made_of(scheme, b"+-.") || !is_made_of(authority, b"-_.:[]") {
        return Err(UNCLEAR);
    }
    let url = Url::parse(&format!("{scheme}://{authority}")).map_err(|_| "has no valid host and port")?;
    let port = url.port_or_known_default().ok_or("needs a port")?;
    let host = match authority.rsplit_once(':') {
        Some((host, _)) if !authority.ends_with(']') => host,
        _ => authority,
    };
    format!("{host}:{port}").parse().map_err(|_| UNCLEAR)
}
