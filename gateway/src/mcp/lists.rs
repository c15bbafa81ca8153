//! Lists of prompts, resources, templates and MCP tasks. They are not pinned, so what is in them taints the task.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::sync::oneshot;
use warden_model::json::{Document, Json, quoted};
use warden_wire::{List, Message, Method, Notice, Plain, RpcError, Shape, bridge, code, envelope};

use super::{Answered, Request, perceive::Speaker};
use crate::{catalog::Server, upstream::Failure};

/// How long a merged list waits for a process to start, for any server's first list, and for a later one.
/// Some clients list only once, so the first is worth a wait.
const STARTING_WAIT: Duration = Duration::from_secs(3);
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LATER_WAIT: Duration = Duration::from_millis(300);

pub(super) struct Listed<'a> {
    pub server: &'a Arc<Server>,
    list: List,
    /// None if the server has never given this list.
    pub pages: Option<Arc<Vec<Message>>>,
}

/// Waits a moment for errands at many servers.
pub(super) async fn briefly(errands: impl IntoIterator<Item: Future>) {
    let _done_or_slow = tokio::time::timeout(LATER_WAIT, join_all(errands)).await;
}

impl Listed<'_> {
    pub fn items(&self) -> impl Iterator<Item = Json<'_>> {
        self.pages
            .iter()
            .flat_map(|pages| pages.iter())
            .filter_map(|page| page.get(self.list.items_key()))
            .flat_map(Json::items)
            .filter(|item| item.is_object())
    }
}

impl Request {
    pub(super) async fn list(&self, list: List) -> Answered {
        let (client, method) = (&self.client, Method::Plain(Plain::List(list)));
        let mut items = Vec::new();
        if client.server.is_some() && list != List::Tasks {
            if let Some(server) = client.servers_with(list.capability()).next() {
                let response = self.pass(server, server.label, Plain::List(list), &[]).await?;
                if !is_empty(&response, list) {
                    return self.relay(method, Speaker::server(server, server.label), &response, &[]).await;
                }
            }
        } else if self.message.get("cursor").is_some() {
            return Err(RpcError::invalid_params("the list has one page, so no cursor is valid"));
        } else {
            for listed in self.gather(list).await {
                let label = if list == List::Tasks { listed.server.worst_label } else { listed.server.label };
                let shown: Vec<_> =
                    listed.items().filter_map(|item| self.merged_item(listed.server, list, item)).collect();
                if !shown.is_empty() {
                    let content = Document::parse(envelope::array(shown.clone())).map_err(RpcError::internal)?;
                    client.perceive(Speaker::server(listed.server, label), Some(content.root())).await?;
                }
                items.extend(shown);
            }
        }
        let items = envelope::array(items);
        Ok(self.answer_as(method).compose(items.len(), |result| result.key(list.items_key()).push_str(&items)).into())
    }

    /// Each server's list. For one that is slow or down, the last that it gave.
    pub(super) async fn gather(&self, list: List) -> Vec<Listed<'_>> {
        let client = &self.client;
        let servers: Vec<_> = match list {
            List::Tasks => {
                client.servers().filter(|server| server.view(client.era).capability("tasks").is_some()).collect()
            }
            _ => client.servers_with(list.capability()).collect(),
        };
        let gathered = join_all(servers.into_iter().map(async |server| {
            let slot = self.slot(server);
            let first_wait =
                if server.upstream.is_process() && slot.current().is_none() { STARTING_WAIT } else { FIRST_WAIT };
            let wait = if slot.lists.lock().contains_key(&list) { LATER_WAIT } else { first_wait };
            slot.lists.lock().entry(list).or_default();
            let (refreshing, (done, waiting)) = (slot.clone(), oneshot::channel());
            let errand = server.upstream.errand(async move {
                let pages = match refreshing.connect().await?.link.list(list).await {
                    Err(Failure::Declined { code: code::METHOD_NOT_FOUND, .. }) => Vec::new(),
                    pages => pages?,
                };
                let pages = Arc::new(pages);
                let before = refreshing.lists.lock().insert(list, Some(pages.clone())).flatten().unwrap_or_default();
                let items = |pages: &[Message]| {
                    pages.iter().filter_map(|page| Some(page.get(list.items_key())?.digest())).collect::<Vec<_>>()
                };
                // The client has had its answer without this, and most list only when told to.
                if done.send(()).is_err() && items(&before) != items(&pages) {
                    match list {
                        List::Prompts => refreshing.announce(Notice::PromptsChanged),
                        List::Resources | List::Templates => refreshing.announce(Notice::ResourcesChanged),
                        List::Tools | List::Tasks => {}
                    }
                }
                Ok::<_, Failure>(())
            });
            let _fresh_or_not = tokio::time::timeout(wait, errand).await;
            drop(waiting);
            let pages = slot.lists.lock().get(&list).cloned().unwrap_or_default();
            Listed { server, list, pages }
        }));
        let gathered = gathered.await;
        if client.server.is_none() && matches!(list, List::Resources | List::Templates) {
            gathered
                .iter()
                .filter(|listed| listed.pages.is_some())
                .for_each(|listed| client.caller.principal.routes.learn(listed, list));
        }
        gathered
    }

    fn merged_item(&self, server: &Server, list: List, item: Json<'_>) -> Option<String> {
        match list {
            List::Tasks => {
                let modification = self.client.server_task(server, item.get("taskId"))?.modification;
                let redacted = modification.and_then(|modification| self.client.redacted_json(item, &modification));
                let redacted = redacted.map(Document::parse).transpose().ok()?;
                Some(bridge::edited(Some(redacted.as_ref().map_or(item, Document::root)), &[]))
            }
            List::Prompts => Some(bridge::edited(
                Some(item),
                &[("name", Some(&quoted(&format!("{}__{}", server.prefix(), item.get("name")?.as_str()?))))],
            )),
            _ => Some(bridge::edited(Some(item), &[])),
        }
    }
}

/// Codex gives up on a server that has resources but does not know `resources/templates/list`.
fn is_empty(response: &Message, list: List) -> bool {
    match response.shape() {
        Shape::Result => {
            response.get("nextCursor").is_none()
                && response.get(list.items_key()).is_none_or(|items| items.items().next().is_none())
        }
        _ => response.get("code").and_then(Json::as_i64) == Some(code::METHOD_NOT_FOUND),
    }
}
