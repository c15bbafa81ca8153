//! Keeps a task's token alive for as long as its agent is.

use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};

use crate::commands::{api::Api, attest::Holder};

/// A sleep does not count the time that the machine is suspended, so the clock is read this often.
const NAP: Duration = Duration::from_secs(10);

const LONGEST_WAIT: Duration = Duration::from_hours(1);
const SHORTEST_WAIT: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);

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
