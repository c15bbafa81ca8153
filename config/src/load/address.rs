//! Addresses and URLs. A URL may carry a token, so no error shows one.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use url::{Host, Position, Url};

use super::Reader;
use crate::{document::Text, error::Problem};

pub fn socket(reader: &Reader<'_>, text: &Text) -> Result<SocketAddr, Problem> {
    let help = "write it as `127.0.0.1:8420`, `0.0.0.0:8420` or `\"[::1]:8420\"`";
    reader.parse(text, "an IP address and a port", help, |text| text.parse().ok())
}

pub fn url(reader: &Reader<'_>, text: &Text) -> Result<Url, Problem> {
    let invalid =
        |reason: &str| text.span.problem(format!("not a web URL: {reason}"), "write it as `https://example.com/path`");
    let url = Url::parse(&reader.string(text)?).map_err(|cause| invalid(&cause.to_string()))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(invalid("it must start with `https://` or `http://`"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        let help = "remove them; a server's credentials go in `headers`, `header_files` or `oauth`";
        return Err(text.span.problem("a URL must not carry a user or a password", help));
    }
    Ok(url)
}

/// A URL that credentials go to, or that keys come from.
pub fn guarded_url(reader: &Reader<'_>, text: &Text, allow_http: bool) -> Result<Url, Problem> {
    let url = url(reader, text)?;
    if url.scheme() == "http" && !is_loopback(&url) && !allow_http {
        let help = "use `https://`, or add `allow_http: true` to this entry if the network is trusted";
        return Err(text.span.problem("plain HTTP to another machine would leave credentials unprotected", help));
    }
    Ok(url)
}

pub fn public_url(reader: &Reader<'_>, text: &Text) -> Result<Url, Problem> {
    let url = url(reader, text)?;
    if url.query().or(url.fragment()).is_some() {
        return Err(text
            .span
            .problem("`public_url` has a query or a fragment", "remove everything from `?` or `#` on"));
    }
    Ok(url)
}

pub fn origin(reader: &Reader<'_>, text: &Text) -> Result<String, Problem> {
    let url = Url::parse(&reader.string(text)?).ok().filter(|url| {
        url.host_str().is_some_and(|host| !host.contains('*'))
            && url[Position::BeforeUsername..Position::BeforeHost].is_empty()
            && matches!(&url[Position::AfterPort..], "" | "/")
    });
    let help = "write a scheme and a host, with no path or wildcard, as in `https://app.example.com`";
    url.map(|url| url[..Position::AfterPort].to_owned()).ok_or_else(|| text.span.problem("expected a web origin", help))
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

/// Where a client on this machine finds a listener.
pub fn reachable(listen: SocketAddr) -> SocketAddr {
    match listen {
        SocketAddr::V4(address) if address.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(address) if address.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, address.port()).into(),
        address => address,
    }
}
