//! The challenges and metadata by which a client learns how to sign in.

use http::{HeaderMap, StatusCode, header::WWW_AUTHENTICATE};
use warden_oauth::Rejection;

use super::{
    origin::base_url,
    response::{Response, json, problem},
};
use crate::{
    caller::{self, Bearer},
    catalog::Catalog,
    gateway::Gateway,
};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

pub async fn require(
    gateway: &Gateway,
    catalog: &Catalog,
    headers: &HeaderMap,
    path: &str,
) -> Result<Bearer, Response> {
    caller::authenticate(gateway, catalog, headers).await.map_err(|rejection| {
        let mut response = match &rejection {
            None => {
                problem(StatusCode::UNAUTHORIZED, "send `Authorization: Bearer` with an API key, a task token or a JWT")
            }
            Some(Rejection::Invalid(reason)) => problem(StatusCode::UNAUTHORIZED, reason),
            Some(Rejection::InsufficientScope(scopes)) => {
                problem(StatusCode::FORBIDDEN, format!("the token needs the scopes {}", scopes.join(" ")))
            }
            Some(Rejection::Unavailable(reason)) => return problem(StatusCode::SERVICE_UNAVAILABLE, reason),
        };
        let metadata_url =
            format!("{}{METADATA_PATH}{}", base_url(&catalog.config, headers), path.trim_end_matches('/'));
        let challenge = catalog.verifier.challenge(&metadata_url, rejection.as_ref());
        response.headers_mut().extend(challenge.parse().ok().map(|challenge| (WWW_AUTHENTICATE, challenge)));
        response
    })
}

/// It is the same whether or not a server has that name, so it reveals none.
pub fn metadata(catalog: &Catalog, headers: &HeaderMap, path: &str) -> Response {
    let endpoint = base_url(&catalog.config, headers) + if path.is_empty() { "/mcp" } else { path };
    // Clients ask for tokens for this resource, and accept any that is a prefix of their URL.
    let covers = |audience: &&String| {
        endpoint
            .strip_prefix(audience.trim_end_matches('/'))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let audience =
        catalog.config.jwt.iter().map(|issuer| &issuer.audience).filter(covers).max_by_key(|audience| audience.len());
    match catalog.verifier.resource_metadata(audience.unwrap_or(&endpoint)) {
        Some(metadata) => json(StatusCode::OK, metadata),
        None => problem(StatusCode::NOT_FOUND, "this gateway takes API keys and task tokens; it has no `jwt` issuer"),
    }
}
