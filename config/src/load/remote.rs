use http::{HeaderName, HeaderValue};

use super::{Reader, address};
use crate::{
    Grant, OAuth, Remote, Resource, credentials,
    document::{self, Located, Text},
    error::Problem,
};

const OWN_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "connection",
    "host",
    "keep-alive",
    "last-event-id",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const OWN_HEADER_PREFIXES: &[&str] = &["content-", "mcp-"];

pub fn read(reader: &Reader<'_>, url: &Text, server: &document::Server) -> Result<Remote, Problem> {
    let allow_http = server.allow_http.as_ref().is_some_and(|allowed| allowed.value);
    let headers = reader.secrets(&server.headers, &server.header_files, header)?;
    if let Some(oauth) = server.oauth.as_ref().filter(|_| headers.contains_key("authorization")) {
        return Err(oauth.span.problem("both `oauth` and an `Authorization` header are set", "keep one of the two"));
    }
    // Any header may be a credential.
    let has_credentials = !headers.is_empty()
        || server.oauth.is_some()
        || !credentials::in_url(address::url(reader, url)?.as_str()).is_empty();
    Ok(Remote {
        url: address::guarded_url(reader, url, allow_http || !has_credentials)?,
        headers,
        leased: reader.leased(&server.headers, str::to_ascii_lowercase)?,
        ca_file: reader.optional(&server.ca_file, Reader::path)?,
        oauth: reader.optional(&server.oauth, |reader, written| oauth(reader, written, allow_http))?,
    })
}

/// Whether Warden sets this header itself. The name is in lower case.
pub fn is_own_header(name: &str) -> bool {
    OWN_HEADERS.contains(&name) || OWN_HEADER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

pub fn header(key: &Text, value: &str) -> Result<String, Problem> {
    let name: HeaderName =
        key.value.parse().map_err(|_| key.span.problem("not a header's name", "write `Name: value`"))?;
    if is_own_header(name.as_str()) {
        return Err(key.span.problem(format!("Warden sets the header `{name}` itself"), "remove it").shown());
    }
    if HeaderValue::from_str(value).is_err() {
        let message = format!("the value of `{name}` holds a line break, or a character that is not printable ASCII");
        return Err(key.span.problem(message, "keep it to one line of ASCII").shown());
    }
    Ok(name.to_string())
}

fn oauth(reader: &Reader<'_>, written: &Located<document::OAuth>, allow_http: bool) -> Result<OAuth, Problem> {
    let oauth = &written.value;
    let client_secret = reader.secret("client_secret", &oauth.client_secret, &oauth.client_secret_file)?;
    let no_secret = || written.span.problem("`oauth` has no secret", "add `client_secret` or `client_secret_file`");
    Ok(OAuth {
        grant: match reader.choice(&oauth.grant)? {
            None | Some(document::Grant::ClientCredentials) => Grant::ClientCredentials,
            Some(document::Grant::TokenExchange) => Grant::TokenExchange,
        },
        token_url: address::guarded_url(reader, &oauth.token_url, allow_http)?,
        client_id: reader.filled(&oauth.client_id)?,
        client_secret: client_secret.ok_or_else(no_secret)?.value,
        scopes: reader.each(&oauth.scopes, scope)?,
        audience: reader.optional(&oauth.audience, Reader::filled)?,
        resource: reader.optional(&oauth.resource, resource)?.unwrap_or(Resource::ServerUrl),
    })
}

fn resource(reader: &Reader<'_>, text: &Text) -> Result<Resource, Problem> {
    reader.parse(text, "a URI or `none`", "write it as in `api://crm`", |text| match text {
        "none" => Some(Resource::Omitted),
        _ => url::Url::parse(text).ok().map(|_| Resource::Named(text.to_owned())),
    })
}

/// An OAuth scope, by RFC 6749 section 3.3. Scopes are joined with spaces and quoted in challenges.
pub fn scope(reader: &Reader<'_>, text: &Text) -> Result<String, Problem> {
    reader.parse(text, "one scope", "list each scope apart, with no spaces or quotes in it", |scope| {
        let valid = !scope.is_empty() && scope.bytes().all(|b| b.is_ascii_graphic() && b != b'"' && b != b'\\');
        valid.then(|| scope.to_owned())
    })
}
