//! From a line of a Kubernetes audit log (`audit.k8s.io/v1`) to an event.

use std::str::FromStr;

use jiff::Timestamp;
use serde::Deserialize;
use warden_model::Sensitivity;
use warden_registry::{Event, Plane};

use crate::watchtower::ingest::LONGEST_TEXT;

const TASK: &str = "{task}";
const SWITCHING_PROTOCOLS: u16 = 101;

/// A Kubernetes user, and the agent whose doings its requests are.
#[derive(Clone)]
pub struct Account {
    user: String,
    agent: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditEvent {
    stage: String,
    verb: String,
    user: User,
    impersonated_user: Option<User>,
    /// None for discovery and health checks.
    object_ref: Option<Object>,
    #[serde(default)]
    response_status: Status,
    request_received_timestamp: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    api_group: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
}

impl FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.rsplit_once('=').filter(|(user, agent)| !user.is_empty() && !agent.is_empty());
        let (user, agent) = parts.ok_or("write USER=AGENT, as in system:serviceaccount:agents:coder=coder")?;
        Ok(Self { user: user.into(), agent: agent.into() })
    }
}

impl Account {
    /// If the name is this account's: the task that it holds, if any.
    fn matches<'a>(&self, name: &'a str) -> Option<Option<&'a str>> {
        let Some((before, after)) = self.user.split_once(TASK) else { return (name == self.user).then_some(None) };
        let task = name.strip_prefix(before)?.strip_suffix(after)?;
        (task.len() == 32 && task.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(Some(task))
    }
}

impl AuditEvent {
    /// It has no number yet. None if it is no agent's, or if another stage of its request stands for it.
    pub fn into_event(self, producer: &str, accounts: &[Account]) -> Option<Event> {
        let (object, code) = (self.object_ref.as_ref()?, self.response_status.code);
        let has_started = self.verb == "watch" && code < 300 || code == SWITCHING_PROTOCOLS;
        if self.stage == "RequestReceived" || self.stage == "ResponseComplete" && has_started {
            return None;
        }
        let (name, account, task) = self.impersonated_user.iter().chain([&self.user]).find_map(|user| {
            accounts.iter().find_map(|account| Some((&user.username, account, account.matches(&user.username)?)))
        })?;
        let joined = |parts: [&str; 2]| parts.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join("/");
        let (kind, place) =
            (joined([&object.resource, &object.subresource]), joined([&object.namespace, &object.name]));
        let reads_secrets = object.api_group.is_empty() && object.resource == "secrets" && code < 300;
        Some(Event {
            format: Event::FORMAT,
            producer: producer.into(),
            plane: Plane::Cloud,
            agent: account.agent.clone(),
            task: task.map(Into::into),
            number: 0,
            time: self.request_received_timestamp,
            actor: cut(name),
            action: cut(&format!("{}: {code}", format!("{} {kind} {place}", self.verb).trim_end())),
            writes: object.is_changed_by(&self.verb),
            sensitivity: reads_secrets.then_some(Sensitivity::Secret),
        })
    }
}

impl Object {
    fn is_changed_by(&self, verb: &str) -> bool {
        // A shell can be opened by `get`, and asking what one may do is a `create`.
        let connects = ["exec", "attach", "portforward", "proxy"].contains(&self.subresource.as_str());
        let only_asks = ["authorization.k8s.io", "authentication.k8s.io"].contains(&self.api_group.as_str());
        connects || !only_asks && !["get", "list", "watch"].contains(&verb)
    }
}

/// An agent chooses these names, and must not be able to make a batch too large to send.
fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned()
}
