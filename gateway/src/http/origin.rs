//! Keeps web pages out, unless the operator has let their origin in.

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{
        ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
        ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_REQUEST_HEADERS, HOST, ORIGIN, VARY,
    },
};
use url::Url;
use warden_config::Config;

use super::response::{Response, empty};

/// Gives the origin, if it is another site's and is allowed.
pub fn check(config: &Config, headers: &HeaderMap) -> Result<Option<HeaderValue>, &'static str> {
    let authority = authority(headers);
    let host = host_of(authority);
    let is_local =
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let is_ours = is_local
        || config
            .public_url
            .as_ref()
            .and_then(Url::host_str)
            .is_some_and(|public| host_of(public).eq_ignore_ascii_case(host));
    // A page on a name that was rebound to this machine sends that name.
    if config.listen.ip().is_loopback() && !is_ours {
        return Err("this Host is not the gateway's; behind a proxy, set `public_url`");
    }
    let Some(origin) = headers.get(ORIGIN) else { return Ok(None) };
    let text = origin.to_str().unwrap_or_default();
    if config.allowed_origins.iter().any(|allowed| allowed == text) {
        Ok(Some(origin.clone()))
    } else if is_ours && text.split_once("://").is_some_and(|(_, rest)| rest == authority) {
        Ok(None)
    } else {
        Err("this Origin is not in `allowed_origins`")
    }
}

/// It grants nothing unless [`expose`] then names the origin.
pub fn preflight(headers: &HeaderMap) -> Response {
    let mut response = empty(StatusCode::NO_CONTENT);
    response.headers_mut().insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    response
        .headers_mut()
        .extend(headers.get(ACCESS_CONTROL_REQUEST_HEADERS).map(|asked| (ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())));
    response
}

pub fn expose(response: &mut Response, origin: HeaderValue) {
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("mcp-session-id, www-authenticate"));
    headers.insert(VARY, HeaderValue::from_static("origin"));
}

/// The gateway's URL as clients know it, with no slash at the end.
pub fn base_url(config: &Config, headers: &HeaderMap) -> String {
    match &config.public_url {
        Some(url) => url.as_str().trim_end_matches('/').to_owned(),
        None => format!("{}://{}", config.scheme(), authority(headers)),
    }
}

fn authority(headers: &HeaderMap) -> &str {
    let is_plain = |host: &&str| host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte));
    headers.get(HOST).and_then(|host| host.to_str().ok()).filter(is_plain).unwrap_or_default()
}

fn host_of(authority: &str) -> &str {
    let host = authority.strip_prefix('[').map_or(authority.split(':').next(), |bracketed| bracketed.split(']').next());
    host.unwrap_or_default()
}
