//! The challenges and metadata by which a client learns how to sign in.

use http::{HeaderMap, HeaderValue, StatusCode, header::WWW_AUTHENTICATE};
use warden_oauth::{Destination, Rejection};

use super::{
    origin::base_url,
    response::{Response, json, problem, unavailable},
};
use crate::{
    caller::{self, Bearer, Caller},
    catalog::Catalog,
    gateway::Gateway,
    mcp::Client,
};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// Unless `awaits_body`, an agent's task is brought up to date here.
pub async fn require(
    gateway: &Gateway,
    catalog: &Catalog,
    headers: &HeaderMap,
    path: &str,
    at: Destination<'_>,
    awaits_body: bool,
) -> Result<Bearer, Response> {
    let mut signed_in = caller::authenticate(gateway, catalog, headers, at).await;
    if let Ok(Bearer::Agent(caller)) = &mut signed_in
        && !awaits_body
        && let Err(rejection) = caller.catch_up(gateway).await
    {
        signed_in = Err(Some(rejection));
    }
    signed_in.map_err(|rejection| {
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
        let (base, path) = (base_url(&catalog.config, headers), path.trim_end_matches('/'));
        let (endpoint, metadata_url) = (format!("{base}{path}"), format!("{base}{METADATA_PATH}{path}"));
        let challenge = catalog.verifier.challenge(&endpoint, &metadata_url, rejection.as_ref());
        response.headers_mut().extend(challenge.parse().ok().map(|challenge| (WWW_AUTHENTICATE, challenge)));
        response
    })
}

/// For a request whose body has just arrived.
pub async fn catch_up(gateway: &Gateway, caller: &mut Caller) -> Result<(), Box<Response>> {
    caller.catch_up(gateway).await.map_err(|rejection| match rejection {
        Rejection::Unavailable(reason) => unavailable(reason),
        _ => {
            let mut response = problem(StatusCode::UNAUTHORIZED, Client::GONE);
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Bearer error="invalid_token""#));
            response.into()
        }
    })
}

/// It is the same whether or not a server has that name, so it reveals none.
pub fn metadata(catalog: &Catalog, headers: &HeaderMap, path: &str) -> Response {
    let endpoint = base_url(&catalog.config, headers) + if path.is_empty() { "/mcp" } else { path };
    match catalog.verifier.resource_metadata(&endpoint) {
        Some(metadata) => json(StatusCode::OK, metadata),
        None => problem(StatusCode::NOT_FOUND, "this gateway takes API keys and task tokens; it has no `jwt` issuer"),
    }
}
