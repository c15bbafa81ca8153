//! Takes an allowed round of a call to its server, with its grant in force for just that long.

use std::{
    pin::pin,
    sync::{Arc, Weak},
};

use warden_model::{Violation, json::Json};
use warden_wire::{Message, Shape, bridge, envelope};

use super::{
    Request,
    call::Target,
    relay::Heard,
    rounds::{self, Parked},
    server_tasks, tools,
};
use crate::{
    catalog::Server,
    permit::{Ending, Permit},
    upstream::{Exchange, Failure, Link, Place, Seat, Turn},
};

/// How many violations an agent is told of. The receipt has them all.
const MOST_TOLD: usize = 4;

/// Where a call stays while its client is asked for input.
pub(super) enum Paused {
    /// It is still running, with its grant.
    Question(Box<Parked>),
    /// In the process that was started for it, with its grant.
    Isolated(Box<Place>),
    /// It has given up its grant and its turn. A server may accept the next round only in the same process.
    Away(Weak<Link>),
}

pub(super) enum Ran {
    Answered(Message),
    /// A modern server ended the round with questions.
    Asked(Message, Option<Paused>),
    /// A legacy server's question, which a modern client can only be asked by ending the round.
    Parked(Box<Parked>),
}

impl Request {
    /// Also gives what the sandbox refused meanwhile.
    pub(super) async fn run(
        &self,
        target: &Target<'_>,
        link: Arc<Link>,
        permit: Permit<'_>,
        paused: Option<Paused>,
    ) -> (Result<Ran, Failure>, Vec<Violation>) {
        let modification = permit.modification.clone();
        let mut used = None;
        let mut exchange = match (self.send(target, link, permit, paused, &mut used).await, used) {
            (Ok(exchange), _) => exchange,
            (Err(lost @ Failure::Lost(_)), Some(link)) => {
                return (Err(lost), Box::pin(link.violations_of_lost_call()).await);
            }
            (Err(failure), _) => return (Err(failure), Vec::new()),
        };
        let response =
            match self.follow(target.server, target.tool.action.label, &mut exchange, modification.as_ref()).await {
                Ok(Heard::Question(question, label)) => {
                    let violations = exchange.violations().await;
                    return (Ok(Ran::Parked(Parked::new(exchange, question, label))), violations);
                }
                Ok(Heard::Response(response)) if rounds::wants_input(&response) => {
                    let (paused, violations) = Box::pin(self.pause(target.server, &mut exchange, &response)).await;
                    return (Ok(Ran::Asked(response, paused)), violations);
                }
                Ok(Heard::Response(response)) => self.note_task(target.server, &exchange, response),
                Err(failure) => Err(failure),
            };
        (response.map(Ran::Answered), exchange.end().await)
    }

    async fn pause(
        &self,
        server: &Server,
        exchange: &mut Exchange,
        result: &Message,
    ) -> (Option<Paused>, Vec<Violation>) {
        if !server.upstream.is_per_call() {
            return (Some(Paused::Away(Arc::downgrade(exchange.link()))), exchange.end().await);
        }
        let asks = result.get("inputRequests").is_some_and(|questions| questions.members().next().is_some());
        if asks && rounds::vet_questions(server, result, Some(&self.capabilities_for(server))).is_ok() {
            let violations = exchange.violations().await;
            return (Some(Paused::Isolated(exchange.keep_place())), violations);
        }
        (None, exchange.end().await)
    }

    /// `used` is set to the link that it tries.
    async fn send(
        &self,
        target: &Target<'_>,
        link: Arc<Link>,
        permit: Permit<'_>,
        paused: Option<Paused>,
        used: &mut Option<Arc<Link>>,
    ) -> Result<Exchange, Failure> {
        let place = match paused {
            Some(Paused::Question(parked)) => {
                *used = Some(parked.link().clone());
                return Box::pin(parked.resume(permit)).await;
            }
            Some(Paused::Isolated(place)) => *place,
            _ if !target.server.upstream.takes_turns() => Place { link, turn: Turn::default() },
            Some(Paused::Away(earlier)) => Box::pin(self.find_place(target, &permit, Some(earlier))).await?,
            None => Box::pin(self.find_place(target, &permit, None)).await?,
        };
        *used = Some(place.link.clone());
        let capabilities = self.capabilities_for(target.server);
        self.client.caller.while_open(pin!(place.forward(permit, self.introduction(&capabilities)))).await
    }

    /// The process may not be the one whose tools the decision rested on, so it is held to the pins too.
    async fn find_place(
        &self,
        target: &Target<'_>,
        permit: &Permit<'_>,
        earlier: Option<Weak<Link>>,
    ) -> Result<Place, Failure> {
        let (client, action, slot) = (&self.client, &target.tool.action, self.slot(target.server));
        let evict = || client.caller.principal.rounds.evict_from(&slot);
        let Seat { connection, turn } = slot.seat_for_call(permit, earlier, evict).await?;
        if action.tool.is_some() {
            let offers = connection.offers_during(&turn, tools::FRESH_FOR_A_CALL).await.map_err(Failure::unsent)?;
            tools::report_changes(client.gateway, target.server, client.era, &offers);
            let admitted = client.authority().admit(action, offers.of(&action.definition));
            admitted.map_err(|finding| Failure::Refused(finding.reason))?;
        }
        if client.caller.task.closed.is_cancelled() {
            return Err(Failure::Refused("its task has closed".into()));
        }
        Ok(Place { link: connection.link.clone(), turn })
    }

    fn note_task(&self, server: &Server, exchange: &Exchange, response: Message) -> Result<Message, Failure> {
        if let Some(id) = server.upstream.takes_turns().then(|| server_tasks::started_by(&response)).flatten() {
            if server.upstream.is_per_call() {
                return Err(Failure::Lost(format!(
                    "it put the work off as an MCP task, which ended with its process (`mcpServers.{}.sandbox.isolation`)",
                    server.name
                )));
            }
            self.slot(server).note_task(&id, exchange.link());
        }
        Ok(response)
    }
}

pub(super) fn ending(ran: &Result<Ran, Failure>) -> Ending {
    match ran {
        Err(Failure::Lost(_)) => Ending::Unknown,
        Err(_) => Ending::NotRun,
        Ok(Ran::Parked(_) | Ran::Asked(..)) => Ending::InputRequired,
        Ok(Ran::Answered(response)) if has_failed(response) => Ending::Error,
        Ok(Ran::Answered(response)) if server_tasks::started_by(response).is_some() => Ending::Deferred,
        Ok(Ran::Answered(_)) => Ending::Ok,
    }
}

pub(super) fn has_failed(response: &Message) -> bool {
    response.shape() == Shape::Error || response.get("isError").and_then(Json::as_bool) == Some(true)
}

/// What the agent is told of violations, the worst first.
pub(super) fn account(server: &Server, violations: &[Violation]) -> String {
    let (fatal, others): (Vec<_>, Vec<_>) = violations.iter().partition(|violation| violation.killed);
    let told = fatal.into_iter().chain(others.into_iter().rev()).take(MOST_TOLD);
    told.map(|violation| server.upstream.explain(violation)).collect::<Vec<_>>().join("\n")
}

/// Adds an account of the violations to a response, unless the call went well in spite of them.
pub(super) fn annotated(server: &Server, response: Message, violations: &[Violation]) -> Message {
    if violations.is_empty() || !(has_failed(&response) || violations.iter().any(|violation| violation.killed)) {
        return response;
    }
    let account = account(server, violations);
    let (member, key, value) = match (response.shape(), response.get("content")) {
        (Shape::Error, _) => {
            let message = format!("{}\n{account}", response.get_str("message").unwrap_or_default());
            ("error", "message", warden_model::json::quoted(&message))
        }
        (_, Some(content)) => ("result", "content", bridge::with_text(content, &account)),
        (_, None) => return response,
    };
    let body = bridge::edited(response.body(), &[(key, Some(&value))]);
    Message::from_server(envelope::response("0", member, &body)).unwrap_or(response)
}
