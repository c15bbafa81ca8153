//! The gateway's HTTP interface.

mod admin;
mod body;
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

use std::sync::Arc;

pub use body::read_as;
use body::read_json;
use http::{Method, Request, StatusCode, Uri, request::Parts};
use hyper::body::{Body, Incoming};
pub use listener::{Interface, accept};
use response::{Answered, Response, keeping, problem};

use crate::{caller::Bearer, capacity::Visitor, catalog::Catalog, gateway::Gateway};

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

async fn respond(gateway: &'static Gateway, visitor: &Visitor, request: Request<Incoming>) -> Response {
    let catalog = gateway.catalog.load_full();
    let (mut head, body) = request.into_parts();
    let allowed_origin = match origin::check(&catalog.config, &head.headers) {
        Ok(origin) => origin,
        Err(reason) => return problem(StatusCode::FORBIDDEN, reason),
    };
    let uri = std::mem::take(&mut head.uri);
    let answered = match Route::of(uri.path()) {
        None => Ok(problem(StatusCode::NOT_FOUND, "nothing is here; MCP is at /mcp and /mcp/SERVER")),
        Some(_) if head.method == Method::OPTIONS => Ok(origin::preflight(&head.headers)),
        Some(Route::Metadata(path)) => Ok(sign_in::metadata(&catalog, &head.headers, path)),
        Some(Route::Challenges) => Ok(proofs::challenge(gateway, &head.method)),
        Some(Route::Events) => Box::pin(events::respond(gateway, &catalog, &head, body)).await,
        Some(Route::Proofs) => Box::pin(proofs::respond(gateway, &head, body)).await,
        Some(route) => respond_to_bearer(gateway, catalog, visitor, route, &uri, head, body).await,
    };
    let mut response = answered.unwrap_or_else(|refusal| *refusal);
    if let Some(origin) = allowed_origin {
        origin::expose(&mut response, origin);
    }
    response
}

async fn respond_to_bearer(
    gateway: &'static Gateway,
    catalog: Arc<Catalog>,
    visitor: &Visitor,
    route: Route<'_>,
    uri: &Uri,
    head: Parts,
    body: Incoming,
) -> Answered {
    let awaits_body = head.method == Method::POST && matches!(route, Route::Mcp(_) | Route::OwnTools(_));
    let at = match route {
        Route::Mcp(Some(server)) => warden_oauth::Destination::Server(server),
        _ => warden_oauth::Destination::Gateway,
    };
    let bearer = sign_in::require(gateway, &catalog, &head.headers, uri.path(), at, awaits_body).await?;
    let size = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
    let room = bearer.account().request(size, catalog.config.max_message_size).inspect(|_| visitor.sign_in());
    match (route, bearer) {
        (Route::Tasks(id), bearer) => {
            Box::pin(tasks::respond(gateway, &catalog, &bearer, id, &head, body, &mut room?)).await
        }
        (Route::Prompts, bearer) => {
            Box::pin(prompts::respond(gateway, &catalog, &bearer, &head, body, &mut room?)).await
        }
        (Route::Mcp(server), Bearer::Agent(caller)) => {
            if caller.task.is_implicit() {
                crate::vault::Leases::open(gateway, &catalog, &caller.task);
            }
            let server = server.filter(|name| *name != "sse" || catalog.servers.contains_key(*name));
            endpoint::Visit { gateway, catalog, caller, server, query: uri.query(), head }.respond(body, room).await
        }
        (Route::OwnTools(step), Bearer::Agent(caller)) => {
            let mut claim = room?;
            let answered = Box::pin(own_tools::respond(gateway, catalog, caller, step, &head, body, &mut claim)).await;
            answered.map(|response| keeping(response, claim))
        }
        (_, Bearer::Hook(_)) => Ok(problem(StatusCode::FORBIDDEN, "a hook key only reports prompts")),
        (_, _) => Ok(problem(
            StatusCode::FORBIDDEN,
            "a launcher key only opens and closes tasks; call tools with a task's token",
        )),
    }
}

impl<'a> Route<'a> {
    fn of(path: &'a str) -> Option<Self> {
        let path = path.strip_suffix('/').unwrap_or(path);
        if let Some(endpoint) = path.strip_prefix(sign_in::METADATA_PATH) {
            return Some(Self::Metadata(endpoint));
        }
        let mut steps = path.split('/').skip(1);
        let first: [_; 4] = std::array::from_fn(|_| steps.next().unwrap_or(""));
        if steps.next().is_some() {
            return None;
        }
        // Some clients choose the transport of 2024 only for a URL that ends in /sse.
        match first {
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
