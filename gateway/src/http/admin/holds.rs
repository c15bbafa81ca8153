//! What reviewers read and send.

use std::collections::BTreeMap;

use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;
use jiff::Timestamp;

use crate::{
    gateway::Gateway,
    http::{
        read_as,
        response::{Answered, Response, empty, found, problem},
    },
    judge::ReviewError,
};

const LARGEST_STATEMENT: usize = 256 << 10;

pub fn reviewers(gateway: &Gateway) -> Response {
    let reviewers = &gateway.catalog.load_full().config.reviewers;
    found(&reviewers.iter().map(|(name, key)| (name, key.to_string())).collect::<BTreeMap<_, _>>())
}

pub async fn list(gateway: &Gateway) -> Response {
    gateway.tend_holds().await;
    let mut records: Vec<_> = gateway.store.docket.lock().holds().cloned().collect();
    records.sort_by_key(|record| record.hold.created);
    found(&records.iter().map(|record| &record.hold).collect::<Vec<_>>())
}

pub async fn show(gateway: &Gateway, id: &str) -> Answered {
    gateway.tend_holds().await;
    let record = gateway.store.docket.lock().hold(id);
    Ok(found(&record.ok_or_else(|| refusal(ReviewError::Unknown("hold")))?.hold))
}

pub async fn resolve(gateway: &Gateway, id: &str, headers: &HeaderMap, body: Incoming) -> Answered {
    done(gateway.resolve(id, &read_as(headers, body, LARGEST_STATEMENT).await?).await)
}

pub async fn grants(gateway: &Gateway) -> Response {
    gateway.tend_holds().await;
    let (docket, now) = (gateway.store.docket.lock(), Timestamp::now());
    let in_force = docket.grants().values().filter(|record| record.is_in_force(now));
    found(&in_force.map(|record| &record.grant).collect::<Vec<_>>())
}

pub async fn grant(gateway: &Gateway, headers: &HeaderMap, body: Incoming) -> Answered {
    done(gateway.grant(&read_as(headers, body, LARGEST_STATEMENT).await?).await)
}

pub async fn revoke(gateway: &Gateway, id: &str) -> Answered {
    done(gateway.revoke(id).await)
}

fn done(outcome: Result<(), ReviewError>) -> Answered {
    outcome.map(|()| empty(StatusCode::NO_CONTENT)).map_err(refusal)
}

fn refusal(error: ReviewError) -> Box<Response> {
    let status = match error {
        ReviewError::Unknown(_) => StatusCode::NOT_FOUND,
        ReviewError::Unverified(_) => StatusCode::FORBIDDEN,
        ReviewError::Ended(_) => StatusCode::CONFLICT,
        ReviewError::Late | ReviewError::GrantEnded => StatusCode::GONE,
        ReviewError::Full => StatusCode::TOO_MANY_REQUESTS,
        ReviewError::Unreceipted(_) | ReviewError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    problem(status, error).into()
}
