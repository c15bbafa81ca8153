//! Suspended callers, and the way back for them.

use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;
use jiff::Timestamp;
use warden_model::json::ObjectWriter;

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
    let identity = read_identity(headers, body).await?;
    let suspension = gateway.store.suspensions().into_iter().find(|suspension| suspension.identity == identity);
    let suspension = suspension.ok_or_else(|| problem(StatusCode::NOT_FOUND, "this caller is not suspended"))?;
    record(gateway, "resumption", &identity, |receipt| {
        receipt.string("decision", &suspension.receipt);
    })?;
    gateway.store.resume(&identity).await.map_err(|error| problem(StatusCode::SERVICE_UNAVAILABLE, error))?;
    Ok(empty(StatusCode::NO_CONTENT))
}

pub(super) async fn read_identity(headers: &HeaderMap, body: Incoming) -> Result<Identity, Box<Response>> {
    let body = read_json(headers, body, LARGEST_IDENTITY).await?;
    serde_json::from_slice(&body).map_err(|error| problem(StatusCode::BAD_REQUEST, error).into())
}

/// Writes the receipt for what an operator does about a caller.
pub(super) fn record(
    gateway: &Gateway,
    kind: &str,
    caller: &Identity,
    fill: impl FnOnce(&mut ObjectWriter<'_>),
) -> Result<(), Box<Response>> {
    let written = gateway.log.append(Timestamp::now(), |receipt| {
        caller.name_in(receipt.string("kind", kind));
        fill(receipt);
    });
    written
        .map(drop)
        .map_err(crate::permit::unreceipted)
        .map_err(|error| problem(StatusCode::SERVICE_UNAVAILABLE, error).into())
}
