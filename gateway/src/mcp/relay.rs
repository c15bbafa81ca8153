//! Carries what a server says about a request back to the client. Its label is recorded before any of it arrives.

use std::{pin::pin, sync::Arc};

use warden_model::{Label, json::Json};
use warden_wire::{Era, LogLevel, Message, Method, Notice, Plain, RpcError, Shape, blocks, bridge, envelope, meta};

use super::{
    Answered, Client, Outlet, Reply, Request, perceive::Speaker, questions, rounds, run, server_tasks, unavailable,
};
use crate::{
    catalog::Server,
    permit::Modification,
    upstream::{Exchange, Failure, Link, Place, Seat},
};

pub(super) enum Heard {
    Response(Message),
    /// A legacy server's question, which a modern client can only be asked by ending the round.
    Question(Message, Label),
}

impl Request {
    pub(super) async fn follow(
        &self,
        server: &Arc<Server>,
        label: Label,
        exchange: &mut Exchange,
        modification: Option<&Arc<Modification>>,
    ) -> Result<Heard, Failure> {
        let token = self.message.get_meta(meta::PROGRESS_TOKEN);
        let aside = if exchange.link().has_own_streams() { label } else { server.worst_label };
        loop {
            let next = self.client.caller.while_open(pin!(exchange.next())).await?;
            let message = self.redacted_aside(next, modification).map_err(Failure::Lost)?;
            match message.shape() {
                Shape::Result | Shape::Error if run::has_failed(&message) || server_tasks::has_failed(&message) => {
                    let masked = self.client.without_credentials(&message, exchange.link());
                    return Ok(Heard::Response(masked.map_err(Failure::Lost)?.into_owned()));
                }
                Shape::Result | Shape::Error => {
                    if let Some((session, token)) = self.client.session.as_ref().zip(token)
                        && server_tasks::started_by(&message).is_some()
                    {
                        session.task_progress.expect(exchange.token(), token.raw(), label, modification.cloned());
                    }
                    return Ok(Heard::Response(message));
                }
                Shape::Request if self.client.era == Era::Modern => {
                    match questions::vet(server, &message.method(), Some(&self.capabilities_for(server))) {
                        Ok(()) => return Ok(Heard::Question(message, aside)),
                        Err(error) => exchange.link().tell_later(error.response(message.raw_id())),
                    }
                }
                Shape::Notification
                    if message.notice() == Some(Notice::Progress)
                        && exchange.token().is_in(&message, exchange.link()) =>
                {
                    if let Some(token) = token
                        && let Ok(message) = self.client.without_credentials(&message, exchange.link())
                    {
                        let edits = [(meta::PROGRESS_TOKEN, Some(token.raw()))];
                        Box::pin(self.client.notify(
                            &self.outlet,
                            Speaker::server(server, label),
                            Notice::Progress,
                            &message,
                            &edits,
                        ))
                        .await;
                    }
                }
                Shape::Request | Shape::Notification => {
                    Box::pin(self.client.pass_on(
                        &self.outlet,
                        server,
                        aside,
                        exchange.link(),
                        &message,
                        self.log_level(),
                    ))
                    .await;
                }
            }
        }
    }

    pub(super) async fn relay(
        &self,
        method: Method,
        speaker: Speaker<'_>,
        response: &Message,
        edits: bridge::Edits<'_>,
    ) -> Answered {
        rounds::vet_questions(speaker.server, response, None)?;
        let label = self.client.perceive(speaker, response.body()).await?;
        self.deliver(method, response, edits, label, None)
    }

    /// For a response that Perception has read. `decision` is JSON.
    pub(super) fn deliver(
        &self,
        method: Method,
        response: &Message,
        edits: bridge::Edits<'_>,
        label: Label,
        decision: Option<&str>,
    ) -> Answered {
        crate::telemetry::relayed(response);
        let (answer, body) =
            (self.answer_as(method), response.body().ok_or_else(|| RpcError::internal("an empty response"))?);
        if response.shape() == Shape::Result {
            let text = answer.relay(body, edits, label, decision);
            let revision = self.client.session.as_ref().and_then(|session| session.revision());
            return Ok(revision.and_then(|revision| blocks::fitted(&text, revision)).unwrap_or(text).into());
        }
        let (text, code) = answer.relay_error(body);
        Ok(Reply { status: RpcError::status_of(code, self.client.era), text })
    }

    /// Sends on a request that runs nothing, and gives the server's response.
    pub(super) async fn pass(
        &self,
        server: &Arc<Server>,
        label: Label,
        method: Plain,
        edits: bridge::Edits<'_>,
    ) -> Result<Message, RpcError> {
        let trimmed = self.screen_plain(&server.name, method)?;
        let request = trimmed.as_ref().unwrap_or(&self.message);
        let (slot, capabilities) = (self.slot(server), self.capabilities_for(server));
        let server_task = self.message.get_str("taskId");
        let attempt = async || {
            let Seat { connection, turn } = slot.seat_for_request(server_task.as_deref()).await?;
            let (place, task) = (Place { link: connection.link.clone(), turn }, &self.client.caller.task.record.id);
            let sending = pin!(place.pass(method, task, request, edits, self.introduction(&capabilities)));
            let mut exchange = self.client.caller.while_open(sending).await?;
            loop {
                match self.follow(server, label, &mut exchange, None).await? {
                    Heard::Response(response) => return Ok(response),
                    Heard::Question(question, _) => rounds::decline(&exchange, &question),
                }
            }
        };
        let response = match attempt().await {
            Err(Failure::Stale) => attempt().await,
            response => response,
        };
        response.map_err(|failure| RpcError::internal(unavailable(server, &failure)))
    }
}

impl Client {
    /// The rule for each question and notification that a server can send, apart from changes and a request's own progress.
    pub(super) async fn pass_on(
        &self,
        outlet: &Arc<Outlet>,
        server: &Arc<Server>,
        label: Label,
        link: &Arc<Link>,
        message: &Message,
        level: Option<LogLevel>,
    ) {
        if message.shape() == Shape::Request {
            return self.put_question(outlet, server, label, link, message).await;
        }
        let Some(notice) = message.notice() else { return };
        let Ok(masked) = self.without_credentials(message, link) else { return };
        let message = &*masked;
        let passes = match notice {
            Notice::Log => level
                .zip(message.get_str("level").and_then(|level| LogLevel::parse(&level)))
                .is_some_and(|(least, level)| level >= least),
            Notice::ElicitationComplete => self.era == Era::Legacy,
            Notice::TaskStatus => {
                if let Some(task) = self.server_task(server, message.get("taskId")).filter(|_| self.era == Era::Legacy)
                    && let Ok(message) = self.redacted(message, task.modification.as_ref())
                {
                    self.notify(outlet, Speaker::server(server, label), notice, &message, &[]).await;
                }
                return;
            }
            Notice::Progress => {
                if let Some(task) = self.session.as_ref().and_then(|session| session.task_progress.find(message, link))
                    && let Ok(message) = self.redacted(message, task.modification.as_ref())
                {
                    let edits = [(meta::PROGRESS_TOKEN, Some(&*task.clients_token))];
                    self.notify(outlet, Speaker::server(server, task.label), notice, &message, &edits).await;
                }
                return;
            }
            Notice::Cancelled => return self.withdraw_question(outlet, link, message.get("requestId").map(Json::raw)),
            _ => false,
        };
        if passes {
            self.notify(outlet, Speaker::server(server, label), notice, message, &[]).await;
        }
    }

    pub(super) async fn notify(
        &self,
        outlet: &Outlet,
        speaker: Speaker<'_>,
        notice: Notice,
        message: &Message,
        edits: bridge::Edits<'_>,
    ) {
        if self.perceive(speaker, message.body()).await.is_ok() {
            outlet.notify(envelope::notification(notice, Some(&bridge::edited(message.body(), edits))));
        }
    }
}
