//! `/v1/tasks`: opening and delegating Warden tasks.

mod existing;

use std::{num::NonZero, sync::Arc, time::Duration};

use http::{Method, StatusCode, request::Parts};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::json;
use warden_model::{Mode, Pattern, Scope, Secret, json::Document};
use warden_pipeline::plan::Plan;
use warden_registry::delegation::Excess;

pub(super) use self::existing::{not_renewed, standing};
use super::{
    read_json,
    response::{Answered, Response, problem, unavailable, unstored, wrong_method},
};
use crate::{
    caller::{Bearer, Caller, Credential},
    capacity::Claim,
    catalog::{Agent, Catalog},
    gateway::Gateway,
    plans,
    store::{Delegation, Ending, OpenError, Opening, Task},
};

const LARGEST_REQUEST: usize = 64 * 1024;
const LARGEST_SCOPE: usize = 16 * 1024;
const LONGEST_USER: usize = 256;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct NewTask {
    objective: Option<String>,
    /// The end user that it is for.
    user: Option<String>,
    tools: Option<Scope>,
    plan: Option<Arc<Plan>>,
    /// In seconds.
    ttl: Option<NonZero<u64>>,
}

/// `path` is a task's id, and what follows that.
pub async fn respond(
    gateway: &'static Gateway,
    catalog: &Catalog,
    bearer: &Bearer,
    path: Option<(&str, &str)>,
    head: &Parts,
    body: Incoming,
    claim: &mut Claim,
) -> Answered {
    let (agent, holder) = match bearer {
        Bearer::Launcher(agent) => (agent, None),
        Bearer::Agent(caller) if matches!(caller.credential, Credential::TaskToken) => (&caller.agent, Some(caller)),
        Bearer::Agent(_) | Bearer::Hook(_) => {
            return Err(forbidden("only a launcher key or a task's token can open or close a task"));
        }
    };
    if let Some(path) = path {
        let holder = holder.map(|caller| &*caller.task);
        return existing::respond(gateway, catalog, agent, holder, path, &head.method).await;
    }
    if head.method != Method::POST {
        return Ok(wrong_method("POST"));
    }
    let config = &catalog.config;
    let body = read_json(&head.headers, body, config.max_message_size, config.client_timeout, Some(claim)).await?;
    let request = NewTask::parse(&body)?;
    request.check(catalog, agent)?;
    match holder {
        Some(caller) => delegate(gateway, catalog, caller, request).await,
        None => open_root(gateway, catalog, agent, request).await,
    }
}

fn opened(task: &Task, token: &Secret) -> Response {
    unstored(StatusCode::CREATED, &json!({"id": task.record.id, "token": token.expose()}))
}

async fn open_root(gateway: &'static Gateway, catalog: &Catalog, agent: &Agent, request: NewTask) -> Answered {
    let user = request.user.as_ref().map(|name| agent.identity.for_launched_user(name));
    if user.is_some() {
        gateway.store.refresh_desk().await.map_err(unavailable)?;
    }
    if let Some(user) = user.as_ref().filter(|user| gateway.store.is_suspended(user)) {
        return Err(forbidden(user.why_suspended()));
    }
    let opening = Opening {
        plan: request.plan.clone(),
        identity: user.unwrap_or_else(|| agent.identity.clone()),
        ttl: request.ttl().unwrap_or(catalog.config.task_ttl),
        is_renewable: true,
        objective: request.objective.filter(|text| !text.trim().is_empty()),
        scope: request.tools,
        cards: None,
    };
    let (task, token) = open_anchored(gateway, catalog, opening).await?;
    Ok(opened(&task, &token))
}

pub(super) async fn open_anchored(
    gateway: &'static Gateway,
    catalog: &Catalog,
    opening: Opening,
) -> Result<(Arc<Task>, Secret), Box<Response>> {
    plans::check(&opening, catalog).map_err(|fault| problem(StatusCode::BAD_REQUEST, fault))?;
    let objective = opening.objective.as_deref().map(|text| catalog.without_secrets(text));
    let (task, token) = gateway.store.open_root(Opening { objective, ..opening }).await?;
    // Embedded now, so that the launcher hears of a missing model and the first call does not wait for it.
    if let Some(objective) = &task.family.objective
        && catalog.config.stages.interrogation != Mode::Disabled
        && let Err(error) = gateway.semantics.anchor(&task.family, objective).await
    {
        drop(gateway.store.close(&task, Ending::Closed));
        return Err(unavailable(error));
    }
    Ok((task, token))
}

/// A child's objective is the agent's own words, so it anchors nothing.
async fn delegate(gateway: &'static Gateway, catalog: &Catalog, caller: &Caller, request: NewTask) -> Answered {
    gateway.check_delegation(catalog, &caller.task).map_err(|reason| problem(StatusCode::FORBIDDEN, reason))?;
    if request.plan.is_some() || request.user.is_some() {
        return Err(forbidden("only a launcher can declare a `plan` or name a `user`; a child shares its root's"));
    }
    let delegation = Delegation { ttl: request.ttl(), is_renewable: true, scope: request.tools, cards: None };
    let (task, token) = gateway.store.open_child(&caller.task, delegation, catalog.config.delegation).await?;
    Ok(opened(&task, &token))
}

impl NewTask {
    fn parse(body: &[u8]) -> Result<Self, Box<Response>> {
        if body.len() > LARGEST_REQUEST {
            let reason = "a task's objective, tools and plan may take 64 KiB at most";
            return Err(problem(StatusCode::PAYLOAD_TOO_LARGE, reason).into());
        }
        let request = match body.trim_ascii_start().first() {
            None => Ok(Self::default()),
            Some(b'{') => warden_model::json::deserialize(body),
            // serde would read an array as the fields in order.
            Some(_) => Err(serde::de::Error::custom("the body must be a JSON object")),
        };
        let request: Self = request.map_err(|error| problem(StatusCode::BAD_REQUEST, error))?;
        // Of two bounds on one argument, serde would keep only the last.
        let ambiguity = request.plan.as_ref().and_then(|_| Document::parse(body).ok()?.root().ambiguity());
        ambiguity.map_or(Ok(request), |ambiguity| Err(problem(StatusCode::BAD_REQUEST, ambiguity).into()))
    }

    /// Against the config. The store checks it against a parent.
    fn check(&self, catalog: &Catalog, agent: &Agent) -> Result<(), Box<Response>> {
        let longest = catalog.config.task_ttl;
        if self.ttl().is_some_and(|ttl| ttl > longest) {
            return Err(forbidden(format!("`ttl` may be {} seconds at most (`task_ttl`)", longest.as_secs())));
        }
        let is_name =
            |name: &str| !name.trim().is_empty() && name.len() <= LONGEST_USER && !name.contains(char::is_control);
        if self.user.as_deref().is_some_and(|name| !is_name(name)) {
            return Err(
                problem(StatusCode::BAD_REQUEST, "`user` must be a name on one line, of 256 bytes at most").into()
            );
        }
        let Some(tools) = &self.tools else { return Ok(()) };
        if tools.0.iter().map(|pattern| pattern.as_str().len() + 4).sum::<usize>() > LARGEST_SCOPE {
            return Err(problem(StatusCode::PAYLOAD_TOO_LARGE, "a task's tools may take 16 KiB at most").into());
        }
        if let Some(excess) = agent.settings.tools.first_excess(tools) {
            return Err(forbidden(format!("`{excess}` is more than `agents.{}.tools` allows", agent.identity.agent)));
        }
        // Only an agent that may use every server gets this far with a wrong name.
        match tools
            .0
            .iter()
            .filter_map(Pattern::server)
            .find(|server| !catalog.servers.contains_key(*server) && !catalog.own_tools.contains_key(*server))
        {
            Some(unknown) => {
                Err(problem(StatusCode::BAD_REQUEST, format!("`tools` names `{unknown}`, which is no server")).into())
            }
            None => Ok(()),
        }
    }

    fn ttl(&self) -> Option<Duration> {
        self.ttl.map(|seconds| Duration::from_secs(seconds.get()))
    }
}

impl From<OpenError> for Box<Response> {
    fn from(error: OpenError) -> Self {
        let status = match error {
            OpenError::Full | OpenError::Excess(Excess::Children(_)) => StatusCode::TOO_MANY_REQUESTS,
            OpenError::Excess(Excess::Life(_)) => {
                return forbidden(format!("{error}; without a `ttl`, it lives as long as its parent"));
            }
            OpenError::Excess(_) => StatusCode::FORBIDDEN,
            OpenError::Orphan => StatusCode::UNAUTHORIZED,
            OpenError::Unreceipted(_) | OpenError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        problem(status, error).into()
    }
}

pub(super) fn forbidden(reason: impl ToString) -> Box<Response> {
    problem(StatusCode::FORBIDDEN, reason).into()
}
