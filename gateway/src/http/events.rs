//! `/v1/events`: where producers report to WatchTower. Their signatures are their credentials.

use http::{Method, StatusCode, request::Parts};
use hyper::body::Incoming;
use warden_model::Mode;

use super::{
    read_json,
    response::{Answered, found, problem, unavailable, wrong_method},
};
use crate::{
    catalog::Catalog,
    gateway::Gateway,
    long_work,
    watchtower::ingest::{LARGEST_BATCH, Rejection},
};

pub async fn respond(gateway: &'static Gateway, catalog: &Catalog, head: &Parts, body: Incoming) -> Answered {
    let settings = &catalog.config.watchtower;
    if settings.producers.is_empty() || settings.mode == Mode::Disabled {
        return Ok(problem(StatusCode::NOT_FOUND, "this gateway takes no events; see `watchtower.producers`"));
    }
    if head.method != Method::POST {
        return Ok(wrong_method("POST"));
    }
    let body = read_json(&head.headers, body, LARGEST_BATCH, catalog.config.client_timeout, None).await?;
    let events = long_work::run(body.len(), || gateway.verify_events(catalog, &body)).map_err(|why| match why {
        Rejection::Malformed(reason) => problem(StatusCode::BAD_REQUEST, reason),
        Rejection::Forged(reason) => problem(StatusCode::FORBIDDEN, reason),
    })?;
    // On its own, so that a producer that hangs up leaves no anomaly without its receipt.
    let answer = gateway.in_flight.spawn(gateway.ingest(events)).await.map_err(unavailable)?;
    Ok(found(&answer.map_err(unavailable)?))
}
