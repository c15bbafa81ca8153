//! `/v1/prompts`: where a client's hook reports what the person asked.

use std::sync::Arc;

use http::{Method, StatusCode, request::Parts};
use hyper::body::Incoming;
use warden_oauth::Rejection;

use super::{
    read_json,
    response::{Answered, Response, empty, problem, unavailable, wrong_method},
};
use crate::{
    caller::{self, Bearer},
    capacity::Claim,
    catalog::{Agent, Catalog},
    gateway::Gateway,
    prompt::{self, Report},
    store::Task,
};

/// Room for a cut prompt with every byte escaped, and a JWT, however low `max_message_size` is.
const ROOM_FOR_A_REPORT: usize = 256 * 1024;

pub async fn respond(
    gateway: &Gateway,
    catalog: &Catalog,
    bearer: &Bearer,
    head: &Parts,
    body: Incoming,
    claim: &mut Claim,
) -> Answered {
    let Bearer::Hook(agent) = bearer else {
        return Err(problem(StatusCode::FORBIDDEN, "only an agent's `hook_key` can report a prompt").into());
    };
    if head.method != Method::POST {
        return Ok(wrong_method("POST"));
    }
    let limit = catalog.config.max_message_size.max(ROOM_FOR_A_REPORT);
    let body = read_json(&head.headers, body, limit, catalog.config.client_timeout, Some(claim)).await?;
    // serde's own message could quote the prompt, and it would read an array as the fields in order.
    let report = serde_json::from_slice::<Report>(&body).ok().filter(|_| body.trim_ascii_start().starts_with(b"{"));
    let report = report.ok_or_else(|| {
        problem(StatusCode::BAD_REQUEST, "send a JSON object with a `prompt`, and perhaps a `credential`, as strings")
    })?;
    let task = match &report.credential {
        Some(credential) => task_of(gateway, catalog, agent, credential).await?,
        None => gateway.store.current_implicit_task(&agent.identity).await.map_err(unavailable)?,
    };
    task.family.last_use.touch();
    if !report.prompt.trim().is_empty() {
        let saved = task.family.report_prompt(&catalog.without_secrets(&prompt::cut(&report.prompt))).await;
        saved.map_err(unavailable)?;
    }
    Ok(empty(StatusCode::NO_CONTENT))
}

async fn task_of(
    gateway: &Gateway,
    catalog: &Catalog,
    agent: &Agent,
    credential: &str,
) -> Result<Arc<Task>, Box<Response>> {
    let refuse = |reason| Err(problem(StatusCode::FORBIDDEN, reason).into());
    match caller::identify(gateway, catalog, credential).await {
        Ok(Bearer::Agent(caller)) if caller.identity().agent == agent.identity.agent => match caller.task.record.parent
        {
            None => Ok(caller.task),
            Some(_) => refuse("a child task's prompts are written by an agent, so they cannot be reported"),
        },
        Err(Rejection::Unavailable(reason)) => Err(unavailable(reason)),
        Ok(_) | Err(_) => {
            refuse("the agent's key or token is not that of this hook key's agent, or its task has closed")
        }
    }
}
