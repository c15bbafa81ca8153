//! What WatchTower has flagged, and the way back for it.

use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;
use serde::Deserialize;
use warden_pipeline::watchtower::{Severity, Watch};

use super::suspensions::record;
use crate::{
    gateway::Gateway,
    http::{
        read_as,
        response::{Answered, Response, empty, found, problem, unavailable},
    },
    identity::Identity,
    store::Subject,
};

const LARGEST_CLEARANCE: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Clearance {
    Task(String),
    Agent(String),
}

pub fn list(gateway: &Gateway) -> Response {
    found(&gateway.flagged())
}

pub async fn clear(gateway: &Gateway, headers: &HeaderMap, body: Incoming) -> Answered {
    let (subject, caller) = match read_as(headers, body, LARGEST_CLEARANCE).await? {
        Clearance::Agent(name) => (Subject::Agent(name.as_str().into()), Identity { agent: name.into(), user: None }),
        Clearance::Task(id) => {
            let task = gateway.store.find(&id).await.map_err(unavailable)?;
            let task = task.ok_or_else(|| problem(StatusCode::NOT_FOUND, "no such task is open"))?;
            (Subject::Family(task.family.clone()), task.family.identity.clone())
        }
    };
    if gateway.store.with_watch(&subject, |watch| watch.severity == Severity::None) {
        let reason = "no anomaly stands against it; `warden watchtower` lists what is flagged";
        return Err(problem(StatusCode::NOT_FOUND, reason).into());
    }
    record(gateway, "clearance", &caller, |receipt| {
        if let Some(task) = subject.root_task() {
            receipt.string("task", task);
        }
    })?;
    gateway.store.change_watch(&subject, Watch::clear).await.map_err(unavailable)?;
    // As a grant does, this has the calls that are waiting judged again.
    let held: Vec<_> = gateway.store.docket.lock().open_holds().map(|record| record.root_task.clone()).collect();
    for root in held.iter().filter_map(|id| gateway.store.task(id)) {
        root.family.bell.ring(|news| news.grants += u64::from(root.family.identity.agent == caller.agent));
    }
    Ok(empty(StatusCode::NO_CONTENT))
}
