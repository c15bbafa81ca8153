//! Suspended callers, and the way back for them.

use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;
use jiff::Timestamp;
use warden_model::json::ObjectWriter;

use crate::{
    gateway::Gateway,
    http::{
        read_as,
        response::{Answered, Response, empty, found, problem, unavailable},
    },
    identity::Identity,
};

const LARGEST_IDENTITY: usize = 64 << 10;

pub fn list(gateway: &Gateway) -> Response {
    found(&gateway.store.suspensions())
}

pub async fn resume(gateway: &Gateway, headers: &HeaderMap, body: Incoming) -> Answered {
    let identity = read_identity(headers, body).await?;
    let suspension = gateway.store.suspensions().into_iter().find(|suspension| suspension.identity == identity);
    let suspension = suspension.ok_or_else(|| problem(StatusCode::NOT_FOUND, "this caller is not suspended"))?;
    record(gateway, "resumption", &identity, |receipt| {
        receipt.string("decision", &suspension.receipt);
    })?;
    gateway.store.resume(&identity).await.map_err(unavailable)?;
    Ok(empty(StatusCode::NO_CONTENT))
}

pub(super) async fn read_identity(headers: &HeaderMap, body: Incoming) -> Result<Identity, Box<Response>> {
    read_as(headers, body, LARGEST_IDENTITY).await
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
