//! `admin_listen`: health checks and metrics for anyone, and the rest for whoever has `admin_key`.

mod agents;
mod anomalies;
mod holds;
mod memory;
mod overview;
mod receipts;
mod servers;
mod suspensions;

use std::sync::atomic::Ordering::Relaxed;

use http::{
    HeaderValue, Request, StatusCode,
    header::{CONTENT_TYPE, WWW_AUTHENTICATE},
};
use hyper::body::Incoming;
use warden_model::Digest;

use super::response::{Answered, Response, json, problem, unavailable};
use crate::{caller::bearer_token, capacity::Visitor, gateway::Gateway};

pub async fn respond(gateway: &'static Gateway, visitor: &Visitor, request: Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let steps: Vec<_> = head.uri.path().split('/').skip(1).collect();
    let is_admin = bearer_token(&head.headers).is_some_and(|key| Digest::of(key) == gateway.catalog.load().admin_key);
    if is_admin {
        visitor.sign_in();
    }
    let reads_store = matches!(steps[..], ["v1", part, ..] if !["receipts", "servers", "reviewers"].contains(&part));
    if reads_store
        && is_admin
        && let Err(error) = gateway.store.catch_up().await
    {
        return *unavailable(error);
    }
    let answered = match (head.method.as_str(), &steps[..]) {
        (_, ["healthz"]) => Ok(json(StatusCode::OK, r#"{"status":"alive"}"#.into())),
        (_, ["readyz"]) if gateway.is_leaving.load(Relaxed) => Ok(problem(StatusCode::SERVICE_UNAVAILABLE, "stopping")),
        (_, ["readyz"]) => {
            let ready = |()| json(StatusCode::OK, r#"{"status":"ready"}"#.into());
            gateway.store.check_reachable().map(ready).map_err(unavailable)
        }
        ("GET", ["metrics"]) => metrics().await,
        (_, ["v1", ..]) if !is_admin => Ok(unauthorized()),
        ("GET", ["v1", "overview"]) => Ok(overview::show(gateway)),
        ("GET", ["v1", "objectives", task]) => overview::task(gateway, task).await,
        ("GET", ["v1", "receipts"]) => receipts::search(gateway, head.uri.query()).await,
        ("GET", ["v1", "servers"]) => Ok(servers::list(gateway)),
        ("GET", ["v1", "reviewers"]) => Ok(holds::reviewers(gateway)),
        ("GET", ["v1", "holds"]) => Ok(holds::list(gateway).await),
        ("GET", ["v1", "holds", id]) => holds::show(gateway, id).await,
        ("POST", ["v1", "holds", id, "resolution"]) => holds::resolve(gateway, id, &head.headers, body).await,
        ("GET", ["v1", "agents"]) => Ok(agents::list(gateway, head.uri.query())),
        ("POST", ["v1", "resets"]) => agents::reset(gateway, &head.headers, body).await,
        ("GET", ["v1", "anomalies"]) => Ok(anomalies::list(gateway)),
        ("POST", ["v1", "clearances"]) => anomalies::clear(gateway, &head.headers, body).await,
        ("GET", ["v1", "suspensions"]) => Ok(suspensions::list(gateway)),
        ("POST", ["v1", "resumptions"]) => suspensions::resume(gateway, &head.headers, body).await,
        ("GET", ["v1", "memory", "sources"]) => memory::sources(gateway).await,
        ("POST", ["v1", "memory", "lookups"]) => memory::look_up(gateway, &head.headers, body).await,
        ("POST", ["v1", "memory", "quarantines"]) => memory::quarantine(gateway, true, &head.headers, body).await,
        ("POST", ["v1", "memory", "releases"]) => memory::quarantine(gateway, false, &head.headers, body).await,
        ("GET", ["v1", "grants"]) => Ok(holds::grants(gateway).await),
        ("POST", ["v1", "grants"]) => holds::grant(gateway, &head.headers, body).await,
        ("DELETE", ["v1", "grants", id]) => holds::revoke(gateway, id).await,
        _ => Ok(problem(
            StatusCode::NOT_FOUND,
            "this port has /healthz, /readyz, /metrics and the admin API; MCP is on `listen`",
        )),
    };
    answered.unwrap_or_else(|refusal| *refusal)
}

async fn metrics() -> Answered {
    let text = crate::telemetry::scrape().await.ok_or_else(|| unavailable("the metrics cannot be gathered"))?;
    let mut response = json(StatusCode::OK, text);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    Ok(response)
}

fn unauthorized() -> Response {
    let mut response = problem(StatusCode::UNAUTHORIZED, "this needs the gateway's `admin_key` as a bearer token");
    response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    response
}
