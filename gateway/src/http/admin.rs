//! What an orchestrator asks of `admin_listen`.

use http::{Request, StatusCode};
use hyper::body::Incoming;

use super::response::{Response, json, problem};
use crate::gateway::Gateway;

pub fn respond(gateway: &Gateway, request: &Request<Incoming>) -> Response {
    match request.uri().path() {
        "/healthz" => json(StatusCode::OK, r#"{"status":"alive"}"#.into()),
        "/readyz" if gateway.stopping.is_cancelled() => problem(StatusCode::SERVICE_UNAVAILABLE, "stopping"),
        "/readyz" => json(StatusCode::OK, r#"{"status":"ready"}"#.into()),
        _ => problem(StatusCode::NOT_FOUND, "this port has /healthz and /readyz; MCP is on `listen`"),
    }
}
