//! The gateway's HTTP interface.

mod admin;
mod endpoint;
mod events;
mod listener;
mod origin;
mod own_tools;
mod prompts;
mod proofs;
pub mod response;
mod sign_in;
mod tasks;

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
pub use listener::{Interface, accept};
use response::{Response, problem};
use warden_wire::headers::{JSON, has_media_type};

use crate::{caller::Bearer, gateway::Gateway};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);

enum Route<'a> {
    /// One server, or all of them.
    Mcp(Option<&'a str>),
    /// A task's id, and what follows that.
    Tasks(Option<(&'a str, &'a str)>),
    Prompts,
    Challenges,
    Proofs,
    Events,
    OwnTools(own_tools::Step),
    /// Protected-resource metadata, for the endpoint at this path.
    Metadata(&'a str),
}

async fn respond(gateway: &'static Gateway, request: Request<Incoming>) -> Response {
    let catalog = gateway.catalog.load_full();
    let (mut head, body) = request.into_parts();
    let allowed_origin = match origin::check(&catalog.config, &head.headers) {
        Ok(origin) => origin,
        Err(reason) => return problem(StatusCode::FORBIDDEN, reason),
    };
    let uri = std::mem::take(&mut head.uri);
    let route = Route::of(uri.path());
    let awaits_body = head.method == Method::POST && matches!(route, Some(Route::Mcp(_) | Route::OwnTools(_)));
    let at = match route {
        Some(Route::Mcp(Some(server))) => warden_oauth::Destination::Server(server),
        _ => warden_oauth::Destination::Gateway,
    };
    let mut response = match route {
        None => problem(StatusCode::NOT_FOUND, "nothing is here; MCP is at /mcp and /mcp/SERVER"),
        Some(_) if head.method == Method::OPTIONS => origin::preflight(&head.headers),
        Some(Route::Metadata(path)) => sign_in::metadata(&catalog, &head.headers, path),
        Some(Route::Challenges) => proofs::challenge(gateway, &head.method),
        Some(Route::Events) => {
            Box::pin(events::respond(gateway, &catalog, &head, body)).await.unwrap_or_else(|refusal| *refusal)
        }
        Some(Route::Proofs) => Box::pin(proofs::respond(gateway, &head, body)).await.unwrap_or_else(|refusal| *refusal),
        Some(route) => {
            match (route, sign_in::require(gateway, &catalog, &head.headers, uri.path(), at, awaits_body).await) {
                (_, Err(challenge)) => challenge,
                (Route::Tasks(id), Ok(bearer)) => Box::pin(tasks::respond(gateway, &catalog, &bearer, id, &head, body))
                    .await
                    .unwrap_or_else(|refusal| *refusal),
                (Route::Prompts, Ok(bearer)) => Box::pin(prompts::respond(gateway, &catalog, &bearer, &head, body))
                    .await
                    .unwrap_or_else(|refusal| *refusal),
                (Route::Mcp(server), Ok(Bearer::Agent(caller))) => {
                    if caller.task.is_implicit() {
                        crate::vault::Leases::open(gateway, &catalog, &caller.task);
                    }
                    let server = server.filter(|name| *name != "sse" || catalog.servers.contains_key(*name));
                    let visit = endpoint::Visit { gateway, catalog, caller, server, query: uri.query(), head };
                    visit.respond(body).await.unwrap_or_else(|refusal| *refusal)
                }
                (Route::OwnTools(step), Ok(Bearer::Agent(caller))) => {
                    Box::pin(own_tools::respond(gateway, catalog, caller, step, &head, body))
                        .await
                        .unwrap_or_else(|refusal| *refusal)
                }
                (_, Ok(Bearer::Hook(_))) => problem(StatusCode::FORBIDDEN, "a hook key only reports prompts"),
                (_, Ok(_)) => problem(
                    StatusCode::FORBIDDEN,
                    "a launcher key only opens and closes tasks; call tools with a task's token",
                ),
            }
        }
    };
    if let Some(origin) = allowed_origin {
        origin::expose(&mut response, origin);
    }
    response
}

impl<'a> Route<'a> {
    fn of(path: &'a str) -> Option<Self> {
        let path = path.strip_suffix('/').unwrap_or(path);
        if let Some(endpoint) = path.strip_prefix(sign_in::METADATA_PATH) {
            return Some(Self::Metadata(endpoint));
        }
        let mut steps = path.split('/').skip(1);
        // Some clients choose the transport of 2024 only for a URL that ends in /sse.
        match [steps.next()?, steps.next().unwrap_or(""), steps.next().unwrap_or(""), steps.next().unwrap_or("")] {
            ["mcp", "", "", ""] => Some(Self::Mcp(None)),
            ["mcp", server, "" | "sse", ""] => Some(Self::Mcp(Some(server))),
            ["v1", "tasks", "", ""] => Some(Self::Tasks(None)),
            ["v1", "tasks", id, part @ ("" | "chain" | "renew")] => Some(Self::Tasks(Some((id, part)))),
            ["v1", "challenges", "", ""] => Some(Self::Challenges),
            ["v1", "proofs", "", ""] => Some(Self::Proofs),
            ["v1", "events", "", ""] => Some(Self::Events),
            ["v1", "prompts", "", ""] => Some(Self::Prompts),
            ["v1", "decide", "", ""] => Some(Self::OwnTools(own_tools::Step::Decide)),
            ["v1", "results", "", ""] => Some(Self::OwnTools(own_tools::Step::Results)),
            _ => None,
        }
    }
}

/// Reads a JSON body. Only a caller that has signed in may be given a large `limit`.
pub async fn read_json(headers: &http::HeaderMap, body: Incoming, limit: usize) -> Result<Bytes, Box<Response>> {
    let too_large = || problem(StatusCode::PAYLOAD_TOO_LARGE, warden_wire::TooLarge(limit));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large().into());
    }
    let is_encoded = headers.get(http::header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity");
    if is_encoded || !(body.is_end_stream() || has_media_type(headers, JSON)) {
        return Err(
            problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body as application/json, uncompressed").into()
        );
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large().into()),
        Ok(Err(_)) => Err(problem(StatusCode::BAD_REQUEST, "the body was cut short").into()),
        Err(_) => Err(problem(StatusCode::REQUEST_TIMEOUT, "the body took more than 60 s to arrive").into()),
    }
}
