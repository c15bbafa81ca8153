//! Suspended callers, and the way back for them.

use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;
use jiff::Timestamp;

use crate::{
    gateway::Gateway,
    http::{
        read_json,
        response::{Response, empty, json, problem},
    },
    identity::Identity,
};

const LARGEST_IDENTITY: usize = 64 << 10;

pub fn list(gateway: &Gateway) -> Response {
    json(StatusCode::OK, serde_json::to_string(&gateway.store.suspensions()).unwrap_or_default())
}

pub async fn resume(gateway: &Gateway, headers: &HeaderMap, body: Incoming) -> Result<Response, Box<Response>> {
    let body = read_json(headers, body, LARGEST_IDENTITY).await?;
    let identity: Identity = serde_json::from_slice(&body).map_err(|error| problem(StatusCode::BAD_REQUEST, error))?;
    let suspension = gateway.store.suspensions().into_iter().find(|suspension| suspension.identity == identity);
    let suspension = suspension.ok_or_else(|| problem(StatusCode::NOT_FOUND, "this caller is not suspended"))?;
    let written = gateway.log.append(Timestamp::now(), |receipt| {
        receipt.string("kind", "resumption").string("decision", &suspension.receipt).string("agent", &identity.agent);
        if let Some(user) = &identity.user {
            receipt.string("user", &user.name).string("issuer", &user.issuer);
        }
    });
    written.map_err(|error| problem(StatusCode::SERVICE_UNAVAILABLE, error))?;
    gateway.store.resume(&identity).await.map_err(|error| problem(StatusCode::SERVICE_UNAVAILABLE, error))?;
    Ok(empty(StatusCode::NO_CONTENT))
}
