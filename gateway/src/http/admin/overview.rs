//! What a console asks for each second, so it holds no call's arguments.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde_json::{Value, json};
use warden_registry::{Hold, Status};

use crate::{
    gateway::Gateway,
    http::response::{Answered, Response, found, unavailable},
};

const MOST_ENDED: usize = 50;

pub fn show(gateway: &Gateway) -> Response {
    let records: Vec<_> = gateway.store.docket.lock().holds().cloned().collect();
    let (mut pending, mut ended): (Vec<_>, Vec<_>) =
        records.iter().map(|record| &record.hold).partition(|hold| hold.status == Status::Pending);
    pending.sort_by_key(|hold| hold.created);
    ended.sort_by_key(|hold| Reverse(hold.created));
    ended.truncate(MOST_ENDED);
    let catalog = gateway.catalog.load_full();
    let config = &catalog.config;
    found(&json!({
        "now": Timestamp::now(),
        "holds": pending.into_iter().chain(ended).map(summary).collect::<Vec<_>>(),
        "agents": config.agents.keys().collect::<Vec<_>>(),
        "servers": catalog.servers.keys().chain(catalog.own_tools.keys()).collect::<Vec<_>>(),
        "drift": {"warn": config.drift.warn, "defer": config.drift.defer, "deny": config.drift.deny},
    }))
}

/// Null once the task has closed, as only its receipts are kept.
pub async fn task(gateway: &Gateway, id: &str) -> Answered {
    let task = gateway.store.find(id).await.map_err(unavailable)?;
    Ok(found(&task.map(|task| json!({"objective": task.family.objective}))))
}

fn summary(hold: &Hold) -> Value {
    json!({
        "id": hold.id,
        "status": hold.status,
        "created": hold.created,
        "expires": hold.expires,
        "agent": hold.call.route.agent,
        "action": hold.call.route.action(),
        "causes": hold.grounds.findings.iter().map(|concern| &concern.cause).collect::<Vec<_>>(),
    })
}
