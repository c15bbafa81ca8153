//! A task that a command has opened for an agent. It is kept alive for as long as the agent is, and then closed.

use std::time::{Duration, Instant, SystemTime};

use http::{Method, StatusCode};
use miette::miette;
use serde::Deserialize;

use super::{
    api::{Api, Failure},
    attest::Holder,
};
use crate::plans::Filed;

/// A sleep does not count the time that the machine is suspended, so the clock is read this often.
const NAP: Duration = Duration::from_secs(10);

const LONGEST_WAIT: Duration = Duration::from_hours(1);
const SHORTEST_WAIT: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
/// Long enough for a gateway to restart.
const CLOSING: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
pub struct Task {
    pub id: String,
    pub token: String,
    #[serde(skip)]
    pub is_closed_by_token: bool,
}

impl Task {
    pub fn of(answer: serde_json::Value) -> miette::Result<Self> {
        serde_json::from_value(answer).map_err(|_| miette!("the answer holds no task; check the gateway's URL"))
    }
}

/// Gives the report on its plan.
pub async fn close(api: &Api, task: &Task) -> Result<Option<Filed>, Failure> {
    let started = Instant::now();
    loop {
        let request = api.request(Method::DELETE, &format!("tasks/{}", task.id)).timeout(CLOSING);
        match api.send(request, StatusCode::NO_CONTENT).await {
            Ok(answer) => return Ok(serde_json::from_value(answer).ok()),
            // The agent can close its own task.
            Err(Failure::Refused { status: StatusCode::NOT_FOUND, .. }) => return Ok(None),
            // Its own token, which is all that a card's holder has, dies with it.
            Err(Failure::Refused { status: StatusCode::UNAUTHORIZED, .. }) if task.is_closed_by_token => {
                return Ok(None);
            }
            Err(failure) if started.elapsed() >= CLOSING => return Err(failure),
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

/// Returns once the task has ended or cannot be renewed. The agent has the terminal, so nothing is printed.
/// With a card's `holder`, `api` has only the task's own token.
pub async fn keep_alive(api: &Api, id: &str, holder: Option<&Holder>) {
    let send = |method: Method, route: String| api.send(api.request(method, &route).timeout(PATIENCE), StatusCode::OK);
    let mut answer = send(Method::GET, format!("tasks/{id}")).await;
    loop {
        let wait = match answer {
            Ok(answer) => Duration::from_secs(answer["expires_in"].as_u64().unwrap_or_default()) / 3,
            Err(failure) if failure.is_final() => return,
            Err(_) => RETRY,
        };
        let started = SystemTime::now();
        let left = || wait.clamp(SHORTEST_WAIT, LONGEST_WAIT).checked_sub(started.elapsed().ok()?);
        while let Some(left) = left() {
            tokio::time::sleep(left.min(NAP)).await;
        }
        answer = match holder {
            Some(holder) => holder.renew(id, PATIENCE).await,
            None => send(Method::POST, format!("tasks/{id}/renew")).await,
        };
    }
}
