//! Lists tools from their pins, and keeps the pins honest against what servers offer now.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use warden_pipeline::admittance::Offer;
use warden_wire::{Era, List, Method, Plain, RpcError};

use super::{Answered, Request};
use crate::{
    catalog::{Server, Tool},
    gateway::Gateway,
    upstream::{Connection, Failure, Hello, Offers, Slot},
};

/// A call rests on a list of the server's tools that is at most this old.
pub(super) const FRESH_FOR_A_CALL: Duration = Duration::from_secs(60);

/// A list on `/mcp` has each running server looked at again, in the background, this often at most.
const FRESH_FOR_A_MERGED_LIST: Duration = Duration::from_secs(2);
const PAUSE_BEFORE_LOOKING: Duration = Duration::from_millis(50);

/// How long a list waits for its one server. After that it answers from the pin.
const LIST_WAIT: Duration = Duration::from_secs(5);

impl Request {
    pub(super) async fn list_tools(&self) -> Answered {
        if self.message.get("cursor").is_some() {
            return Err(RpcError::invalid_params("the list has one page, so no cursor is valid"));
        }
        let (client, mut tools) = (&self.client, String::from("["));
        let authority = client.authority();
        for server in client.servers().filter(|server| !server.view(client.era).tools.is_empty()) {
            let offers = self.offers_for_list(server).await;
            for tool in server
                .view(client.era)
                .tools
                .iter()
                .filter(|tool| authority.sees(&tool.action, offer(tool, offers.as_deref())))
            {
                tools.push_str(if tools.len() > 1 { "," } else { "" });
                tool.write(
                    &mut tools,
                    if client.server.is_some() { &tool.name } else { &tool.merged_name },
                    client.era,
                );
            }
        }
        let result = self
            .answer_as(Method::Plain(Plain::List(List::Tools)))
            .compose(tools.len(), |result| result.key("tools").extend([&tools, "]"]));
        Ok(result.into())
    }

    async fn offers_for_list(&self, server: &Arc<Server>) -> Option<Arc<Offers>> {
        let (gateway, era, slot, server) = (self.client.gateway, self.client.era, self.slot(server), server.clone());
        let known = slot.current().and_then(|connection| connection.last_offers());
        let upstream = server.upstream.clone();
        if self.client.server.is_some() {
            let looking = upstream.errand(async move { inspect(gateway, &server, era, &slot, Duration::ZERO).await });
            return match tokio::time::timeout(LIST_WAIT, looking).await {
                Ok(Some(Ok((_, offers)))) => Some(offers),
                _ => known,
            };
        }
        // No server is waited for, and no process is started or lease taken only to be listed.
        if slot.current().is_some() || is_free_to_ask(&server) {
            drop(upstream.errand(async move {
                tokio::time::sleep(PAUSE_BEFORE_LOOKING).await;
                inspect(gateway, &server, era, &slot, FRESH_FOR_A_MERGED_LIST).await.map(drop)
            }));
        }
        known
    }
}

/// Compares each remote server with its pin, so that the operator and the first list know of changes made meanwhile.
pub fn inspect_remotes(gateway: &'static Gateway) {
    for server in
        gateway.catalog.load().servers.values().filter(|server| is_free_to_ask(server) && server.shut_out().is_none())
    {
        let is_pinned_in = |era: &Era| server.view(*era).era == *era && !server.view(*era).tools.is_empty();
        for era in [Era::Modern, Era::Legacy].into_iter().filter(is_pinned_in) {
            let (server, slot) =
                (server.clone(), Slot::new(&server.upstream, era, Hello::new(None, Hello::EVERY_CAPABILITY.into())));
            tokio::spawn(async move { inspect(gateway, &server, era, &slot, Duration::ZERO).await.map(drop) });
        }
    }
}

fn is_free_to_ask(server: &Server) -> bool {
    !server.upstream.is_process() && !server.settings.transport.is_leased()
}

/// Connects, and finds what the server offers. Tools that no longer match their pins are reported.
pub(super) async fn inspect(
    gateway: &Gateway,
    server: &Server,
    client: Era,
    slot: &Slot,
    max_age: Duration,
) -> Result<(Arc<Connection>, Arc<Offers>), Failure> {
    let mut attempts = 0;
    let (connection, offers) = loop {
        attempts += 1;
        let connection = slot.connect().await?;
        match connection.offers(max_age).await {
            Err(Failure::Stale) if attempts == 1 => {}
            offers => break (connection, offers?),
        }
    };
    report_changes(gateway, server, client, &offers);
    Ok((connection, offers))
}

pub(super) fn report_changes(gateway: &Gateway, server: &Server, client: Era, offers: &Offers) {
    if !offers.reported.load(Relaxed) && !offers.reported.swap(true, Relaxed) {
        let flipped = server.view(client).tools.iter().filter(|tool| note_change(tool, offers));
        if flipped.count() > 0 {
            gateway.changes.send_replace(());
        }
    }
}

fn note_change(tool: &Tool, offers: &Offers) -> bool {
    // Never cleared: two links that disagree would announce changes to each other's clients without end.
    let flipped = offers.of(&tool.action.definition) == Offer::Changed && !tool.changed.swap(true, Relaxed);
    if flipped {
        tracing::warn!("`{}` no longer matches its pin; review it with `warden pin`", tool.action.name);
    }
    flipped
}

/// With no list of this client's own to go by, what any client's link has seen.
fn offer(tool: &Tool, offers: Option<&Offers>) -> Offer {
    match offers {
        Some(offers) => offers.of(&tool.action.definition),
        None if tool.changed.load(Relaxed) => Offer::Changed,
        None => Offer::AsPinned,
    }
}
