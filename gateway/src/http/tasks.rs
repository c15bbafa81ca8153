//! `/v1/tasks`: opening and closing Warden tasks.

use http::{HeaderValue, Method, StatusCode, header::CACHE_CONTROL, request::Parts};
use hyper::body::Incoming;
use serde::Deserialize;
use warden_model::{Mode, Pattern, Scope};

use super::{
    read_json,
    response::{Response, empty, json, problem, wrong_method},
};
use crate::{
    caller::{Bearer, Credential},
    catalog::{Agent, Catalog},
    gateway::Gateway,
    store::{OpenError, Task},
};

const LARGEST_REQUEST: usize = 64 * 1024;
const LARGEST_SCOPE: usize = 16 * 1024;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct NewTask {
    objective: Option<String>,
    tools: Option<Scope>,
}

pub async fn respond(
    gateway: &'static Gateway,
    catalog: &Catalog,
    bearer: &Bearer,
    id: Option<&str>,
    head: &Parts,
    body: Incoming,
) -> Result<Response, Box<Response>> {
    let (agent, parent) = match bearer {
        Bearer::Launcher(agent) => (agent, None),
        Bearer::Agent(caller) if matches!(caller.credential, Credential::TaskToken) => {
            (&caller.agent, Some(&*caller.task))
        }
        Bearer::Agent(_) | Bearer::Hook(_) => {
            return Err(problem(
                StatusCode::FORBIDDEN,
                "only a launcher key or a task's token can open or close a task",
            )
            .into());
        }
    };
    match (id, &head.method) {
        (None, &Method::POST) => {
            let body = read_json(&head.headers, body, catalog.config.max_message_size).await?;
            if body.len() > LARGEST_REQUEST {
                return Err(problem(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "a task's objective and tools may take 64 KiB at most",
                )
                .into());
            }
            let request = match body.trim_ascii_start().first() {
                None => Ok(NewTask::default()),
                Some(b'{') => serde_json::from_slice(&body),
                // serde would read an array as the fields in order.
                Some(_) => Err(serde::de::Error::custom("the body must be a JSON object")),
            };
            open(gateway, catalog, agent, parent, request.map_err(|error| problem(StatusCode::BAD_REQUEST, error))?)
                .await
        }
        (Some(id), &Method::DELETE) => close(gateway, agent, parent, id).await,
        (None, _) => Ok(wrong_method("POST")),
        (Some(_), _) => Ok(wrong_method("DELETE")),
    }
}

async fn open(
    gateway: &'static Gateway,
    catalog: &Catalog,
    agent: &Agent,
    parent: Option<&Task>,
    request: NewTask,
) -> Result<Response, Box<Response>> {
    let held = [Some(&agent.settings.tools), parent.and_then(|parent| parent.record.scope.as_deref())];
    for (held, holder) in
        held.into_iter().zip([&format!("`agents.{}.tools`", agent.identity.agent), "the parent task's `tools`"])
    {
        if let Some(excess) = held.zip(request.tools.as_ref()).and_then(|(held, wanted)| held.first_excess(wanted)) {
            return Err(problem(StatusCode::FORBIDDEN, format!("`{excess}` is more than {holder} allows")).into());
        }
    }
    if request
        .tools
        .as_ref()
        .is_some_and(|tools| tools.0.iter().map(|pattern| pattern.as_str().len() + 4).sum::<usize>() > LARGEST_SCOPE)
    {
        return Err(problem(StatusCode::PAYLOAD_TOO_LARGE, "a task's tools may take 16 KiB at most").into());
    }
    // Only a caller that may use every server gets this far with a wrong name.
    let mut servers = request.tools.iter().flat_map(|tools| &tools.0).filter_map(Pattern::server);
    if let Some(unknown) = servers.find(|server| !catalog.config.servers.contains_key(*server)) {
        return Err(problem(StatusCode::BAD_REQUEST, format!("`tools` names `{unknown}`, which is no server")).into());
    }
    // A child's objective is the agent's own words, so it anchors nothing.
    let opened = match parent {
        Some(parent) => gateway.store.open_child(parent, request.tools).await,
        None => {
            gateway
                .store
                .open_root(&agent.identity, request.objective.filter(|text| !text.trim().is_empty()), request.tools)
                .await
        }
    };
    let (task, token) = opened.map_err(|error| match error {
        OpenError::Full => problem(StatusCode::TOO_MANY_REQUESTS, error),
        OpenError::Orphan => problem(StatusCode::UNAUTHORIZED, error),
        OpenError::Store(_) => problem(StatusCode::SERVICE_UNAVAILABLE, error),
    })?;
    // Embedded now, so that the launcher hears of a missing model and the first call does not wait for it.
    let objective = task
        .family
        .objective
        .as_ref()
        .filter(|_| parent.is_none() && catalog.config.stages.interrogation != Mode::Disabled);
    if let Some(objective) = objective
        && let Err(error) = gateway.semantics.settle(&task.family, objective, None).await
    {
        drop(gateway.store.close(&task));
        return Err(problem(StatusCode::SERVICE_UNAVAILABLE, error).into());
    }
    let mut response =
        json(StatusCode::CREATED, format!(r#"{{"id":"{}","token":"{}"}}"#, task.record.id, token.expose()));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

async fn close(gateway: &Gateway, agent: &Agent, closer: Option<&Task>, id: &str) -> Result<Response, Box<Response>> {
    let may_close = |task: &Task| match closer {
        Some(closer) => task.family.descends(id, &closer.record.id),
        None => task.family.identity == agent.identity && task.record.token.is_some(),
    };
    let task = gateway
        .store
        .task(id)
        .filter(|task| may_close(task))
        .ok_or_else(|| problem(StatusCode::NOT_FOUND, "you have no open task with this id"))?;
    gateway.store.close(&task).await.map_err(|error| problem(StatusCode::SERVICE_UNAVAILABLE, error))?;
    gateway.principal(&task.family.identity).sessions.drop_closed();
    Ok(empty(StatusCode::NO_CONTENT))
}
