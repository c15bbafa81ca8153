//! Callers' trust scores, and resetting one.

use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;
use jiff::Timestamp;

use super::suspensions::{read_identity, record};
use crate::{
    gateway::Gateway,
    http::response::{Answered, Response, empty, found, problem, unavailable},
    identity::Identity,
};

/// For each agent.
const MOST_USERS_LISTED: usize = 200;

/// Each agent, and then its end users. `agent` and `user` in the query narrow the list.
pub fn list(gateway: &Gateway, query: Option<&str>) -> Response {
    let pairs = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    let [agent, user] = ["agent", "user"].map(|key| { pairs }.find(|(name, _)| name == key).map(|(_, value)| value));
    let (catalog, users) = (gateway.catalog.load(), gateway.store.standings.users(Timestamp::now()));
    let is_wanted =
        |it: &&Identity| user.as_ref().is_none_or(|name| it.user.as_ref().is_some_and(|it| it.name == *name));
    let mut reports = Vec::new();
    for name in catalog.config.agents.keys().filter(|name| agent.as_ref().is_none_or(|agent| agent == *name)) {
        let itself = Identity { agent: name.as_str().into(), user: None };
        let callers = [&itself].into_iter().chain(users.iter().filter(|user| user.agent == itself.agent));
        let callers = callers.filter(is_wanted).take(1 + MOST_USERS_LISTED);
        reports.extend(callers.map(|caller| gateway.report_trust(caller.clone())));
    }
    found(&reports)
}

pub async fn reset(gateway: &Gateway, headers: &HeaderMap, body: Incoming) -> Answered {
    let identity = read_identity(headers, body).await?;
    if !gateway.catalog.load().agents.contains_key(&*identity.agent) {
        return Err(problem(StatusCode::NOT_FOUND, "there is no such agent").into());
    }
    let before = gateway.report_trust(identity.clone());
    record(gateway, "reset", &identity, |receipt| {
        receipt.value("trust", &before.score).value("flagged", &before.flagged);
    })?;
    gateway.store.standings.reset(&identity).await.map_err(unavailable)?;
    Ok(empty(StatusCode::NO_CONTENT))
}
