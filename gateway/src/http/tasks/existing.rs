//! `/v1/tasks/ID`: a task that is open.

use http::{Method, StatusCode};
use jiff::Timestamp;
use serde_json::json;
use warden_registry::delegation::Chain;

use super::forbidden;
use crate::{
    catalog::{Agent, Catalog},
    gateway::Gateway,
    http::response::{Answered, Response, empty, json, problem, unavailable, wrong_method},
    store::{Ending, Task, TermError},
};

/// Stands for the id of the task whose token is sent.
const OWN: &str = "self";

/// `holder` is None for the agent's launcher.
pub async fn respond(
    gateway: &Gateway,
    catalog: &Catalog,
    agent: &Agent,
    holder: Option<&Task>,
    (id, part): (&str, &str),
    method: &Method,
) -> Answered {
    let id = holder.filter(|_| id == OWN).map_or(id, |holder| holder.record.id.as_str());
    let is_theirs = |task: &Task| match holder {
        Some(holder) => task.line().any(|above| above.record.id == holder.record.id),
        None => task.family.identity.agent == agent.identity.agent && !task.is_implicit(),
    };
    let task = gateway.store.find(id).await.map_err(unavailable)?.filter(|task| is_theirs(task) && !task.has_expired());
    let report = || gateway.reports.find(id, agent).map(|filed| json(StatusCode::OK, json!(filed).to_string()));
    if task.is_none()
        && holder.is_none()
        && (part, method) == ("", &Method::DELETE)
        && let Some(report) = report()
    {
        return Ok(report);
    }
    let task = task.ok_or_else(|| problem(StatusCode::NOT_FOUND, "you have no open task with this id"))?;
    match (part, method) {
        ("", &Method::GET) => Ok(standing(&task)),
        ("", &Method::DELETE) => {
            let closed = gateway.store.close(&task, Ending::Closed).await;
            closed.map_err(unavailable)?;
            Ok(task.family.plan.as_ref().and_then(|_| report()).unwrap_or_else(|| empty(StatusCode::NO_CONTENT)))
        }
        ("chain", &Method::GET) => Ok(json(StatusCode::OK, json!(chain(gateway, &task)).to_string())),
        ("renew", &Method::POST) if holder.is_some_and(|holder| holder.record.id == id) => {
            Err(forbidden("a token cannot renew itself; its launcher or a task above it can"))
        }
        ("renew", &Method::POST) => {
            gateway.store.renew(&task, catalog.config.task_ttl).await.map_err(not_renewed)?;
            Ok(standing(&task))
        }
        ("", _) => Ok(wrong_method("GET, DELETE")),
        ("chain", _) => Ok(wrong_method("GET")),
        _ => Ok(wrong_method("POST")),
    }
}

pub fn standing(task: &Task) -> Response {
    let expires = task.expires();
    let left = expires.map(|expires| Timestamp::now().duration_until(expires).as_secs().max(0));
    json(StatusCode::OK, json!({"id": task.record.id, "expires": expires, "expires_in": left}).to_string())
}

/// Read from the bottom up, so that a renewal meanwhile cannot make a child seem to outlive its parent.
fn chain(gateway: &Gateway, task: &Task) -> Chain {
    let mut links: Vec<_> = task.line().map(|task| task.link().sign(&gateway.task_key)).collect();
    links.reverse();
    Chain(links)
}

pub fn not_renewed(error: TermError) -> Response {
    let status = match error {
        TermError::Fixed => StatusCode::CONFLICT,
        TermError::Ended => StatusCode::NOT_FOUND,
        TermError::Unreceipted(_) | TermError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    problem(status, error)
}
