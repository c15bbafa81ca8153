//! MCP's own tasks: calls that a server finishes later. Callers may share a server's credential, so Warden keeps
//! track of whose each one is.

use std::{borrow::Cow, collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use warden_model::{Label, json::Json};
use warden_wire::{Message, Method, Plain, RpcError, Shape};

use super::{Answered, Client, Request, call::Target, perceive::Speaker, rounds};
use crate::{
    catalog::Server,
    permit::Modification,
    store::ServerTask,
    upstream::{Link, ProgressToken},
};

const LONGEST_ID: usize = 256;
const MOST_REPORTING: usize = 256;

/// A session's latest tasks that may report progress.
#[derive(Default)]
pub(super) struct TaskProgress(Mutex<VecDeque<(ProgressToken, Reporting)>>);

#[derive(Clone)]
pub(super) struct Reporting {
    pub clients_token: String,
    /// Its tool's.
    pub label: Label,
    pub modification: Option<Arc<Modification>>,
}

impl TaskProgress {
    pub fn expect(
        &self,
        token: ProgressToken,
        clients_token: &str,
        label: Label,
        modification: Option<Arc<Modification>>,
    ) {
        let mut tasks = self.0.lock();
        tasks.truncate(MOST_REPORTING - 1);
        tasks.push_front((token, Reporting { clients_token: clients_token.to_owned(), label, modification }));
    }

    pub fn find(&self, progress: &Message, from: &Arc<Link>) -> Option<Reporting> {
        self.0.lock().iter().find(|(token, _)| token.is_in(progress, from)).map(|(_, task)| task.clone())
    }
}

/// Whether it is the status of a task that has failed.
pub(super) fn has_failed(response: &Message) -> bool {
    response.get("status").is_some_and(|status| {
        let is_error = response.get("result").and_then(|result| result.get("isError")).and_then(Json::as_bool);
        status.as_str().as_deref() == Some("failed") || is_error == Some(true)
    })
}

/// The id of the task that a call's result announces, in either era.
pub(super) fn started_by(response: &Message) -> Option<Cow<'_, str>> {
    let id = match response.get("task") {
        Some(task) => task.get("taskId"),
        None => response.get("taskId").filter(|_| response.get_str("resultType").as_deref() == Some("task")),
    };
    id?.as_str().filter(|id| response.shape() == Shape::Result && id.len() <= LONGEST_ID)
}

impl Request {
    pub(super) async fn remember_server_task(
        &self,
        target: &Target<'_>,
        id: Cow<'_, str>,
        modification: Option<Arc<Modification>>,
    ) -> Result<(), RpcError> {
        let task = &self.client.caller.task;
        let started = ServerTask {
            id: id.into_owned(),
            server: target.server.name.clone(),
            owner: task.record.id.clone(),
            label: target.tool.action.label,
            modification,
        };
        task.family.remember(started).await.map_err(RpcError::internal)
    }

    pub(super) async fn about_server_task(&self, method: Plain) -> Answered {
        let (client, id) = (&self.client, self.message.require_str("taskId")?);
        let server_named = |name: &str| client.servers().find(|server| server.name == name);
        let task = client.caller.task.server_task(&id, |task| server_named(&task.server).is_some());
        let (server, label, modification) = task
            .and_then(|task| Some((server_named(&task.server)?, task.label, task.modification)))
            .ok_or_else(|| RpcError::invalid_params("Task not found"))?;
        let responses = self.message.get("inputResponses").map(|responses| rounds::narrowed(server, responses));
        let response = self.pass(server, label, method, &[("inputResponses", responses.as_deref())]).await?;
        self.relay_modified(Method::Plain(method), Speaker::server(server, label), &response, modification.as_ref())
            .await
    }
}

impl Client {
    /// None unless this Warden task started it.
    pub(super) fn server_task(&self, server: &Server, id: Option<Json<'_>>) -> Option<ServerTask> {
        self.caller.task.server_task(&id?.as_str()?, |task| task.server == server.name)
    }
}
