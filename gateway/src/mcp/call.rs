//! `tools/call`, `resources/read` and `prompts/get`, from the client's request to the server's last word.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use warden_model::{
    Mode, Stage,
    json::{Document, Json},
};
use warden_pipeline::{Cause, Finding, admittance::Offer};
use warden_receipts::ReceiptId;
use warden_wire::{Era, Governed, Message, Method, RpcError, bridge, code};

use super::{
    Answered, Client, Request, hold,
    perceive::Speaker,
    rounds::{self, Round},
    ruling::{Allowed, Ask},
    run::{self, Ran},
};
use crate::{
    catalog::{Server, Tool},
    permit::{Case, Ending, Forward, Modification},
    telemetry,
    trust::Ended,
    upstream::Failure,
};

/// Rounds that Warden will run for a legacy client within one request.
const MOST_ROUNDS: usize = 16;

/// Where a call goes.
pub(super) struct Target<'a> {
    pub server: &'a Arc<Server>,
    pub tool: &'a Arc<Tool>,
    /// What the server knows it as.
    pub subject: &'a str,
}

impl<'a> Target<'a> {
    pub fn speaker(&self) -> Speaker<'a> {
        Speaker { name: &self.tool.action.name, ..Speaker::server(self.server, self.tool.action.label) }
    }
}

impl Request {
    /// `resumed` is a later round of the named action.
    pub(super) async fn call(&self, method: Governed, resumed: Option<(&str, Round)>) -> Answered {
        let subject = self.message.require_str(method.subject_key())?;
        if self.message.get("arguments").is_some_and(|arguments| !arguments.is_object()) {
            return Err(RpcError::invalid_params("`params.arguments` must be an object"));
        }
        let resolved = match self.client.check_not_suspended() {
            Ok(()) => self.resolve(method, &subject).await,
            Err(finding) => Err(finding),
        };
        let stand_in = self.stand_in(method, resolved.as_ref().map_or(&*subject, |target| target.subject));
        let arguments = stand_in
            .as_ref()
            .map(Document::root)
            .or(self.message.get("arguments"))
            .ok_or_else(|| RpcError::internal("no arguments"))?;
        let ask = Ask { method, subject: &subject, arguments, amended: None };
        let target = match resolved {
            Ok(target) => target,
            Err(finding) => {
                let refusal = self.case(ask).refuse(&self.client.gateway.log, finding).map_err(RpcError::internal)?;
                return Box::pin(self.refusal(ask, None, &refusal)).await;
            }
        };
        telemetry::aim(method, target.tool);
        // An error about its headers or its round would show that a hidden tool exists.
        let is_modern_and_shown =
            self.client.era == Era::Modern && self.client.authority().sees(&target.tool.action, Offer::AsPinned);
        let mirrored =
            if is_modern_and_shown { target.tool.mirrors.check(Some(arguments), &self.headers) } else { Ok(()) };
        if let Some(answers) = self.message.get("inputResponses").filter(|_| is_modern_and_shown && resumed.is_none()) {
            // Before the round's token is spent, so that the client can answer again.
            self.client.screen_answers(&target.server.name, answers)?;
        }
        let known = [method.subject_key(), "arguments", "requestState", "inputResponses"];
        let trimmed = self.without_leaking_extras(&target.server.name, &known)?.map(Box::new);
        let request = trimmed.as_deref().unwrap_or(&self.message);
        let round = mirrored.and_then(|()| match resumed {
            None if !is_modern_and_shown => Ok(Round::default()),
            None => self.opening_round(ask, &target),
            Some((action, round)) if action == target.tool.action.name => Ok(round),
            Some(_) => Err(RpcError::invalid_params("a reload has given this name to another tool")),
        });
        let (mut round, mut may_retry) = (round.inspect_err(|error| self.record_mismatch(ask, &target, error))?, true);
        let (_ring, mut rounds_run) = (hold::RingOnEnd(&self.client.caller.task.family.bell), 0);
        while rounds_run < MOST_ROUNDS {
            // A person may have taken a long time to answer.
            if (rounds_run > 0 || round.held.is_some())
                && (self.client.is_outdated() || self.client.check_not_suspended().is_err())
            {
                return self.call_renewed(method, &target.tool.action.name, round).await;
            }
            let amendment = self.amend(ask, target.tool, round.continues.is_some());
            let is_enforced = self.client.catalog.config.stages.rules == Mode::Enforce;
            let amended = amendment.as_ref().filter(|_| is_enforced).map(|amendment| amendment.arguments.root());
            let judged = Ask {
                arguments: amended.unwrap_or(arguments),
                amended: amendment.as_ref().map(|it| (arguments, it)),
                ..ask
            };
            let forward = Forward {
                amended,
                method,
                request,
                warden_task: &self.client.caller.task.record.id,
                tool: target.tool,
                subject: target.subject,
                task: request.get("task").filter(|_| self.client.era == Era::Legacy),
                request_state: round.state.as_deref(),
                input_responses: round.responses.as_deref(),
                approval: None,
            };
            let Allowed { link, permit, outcome, in_progress: _in_progress } = match self
                .rule(judged, target.server, forward, round.continues, round.held.as_deref())
                .await
                .map_err(RpcError::internal)?
            {
                Ok(allowed) => allowed,
                Err(refusal) => match Box::pin(self.wait(refusal, &mut round.held)).await {
                    Some(refusal) => return Box::pin(self.refusal(ask, Some(target.tool), &refusal)).await,
                    None => continue,
                },
            };
            let Some(link) = link else { return Box::pin(self.hand_over(judged, &target, permit, outcome)).await };
            let paused = round.paused.take();
            (round.held, rounds_run) = (None, rounds_run + 1);
            let (receipt, modification) = (outcome.decision, permit.modification.clone());
            let (ran, violations) = match self.client.label_items(&target, judged.arguments, receipt).await {
                Ok(()) => self.run(&target, link, permit, paused).await,
                Err(reason) => (Err(Failure::Refused(reason)), Vec::new()),
            };
            let ending = run::ending(&ran);
            let step = outcome.step;
            let finished = outcome.finish(ending, &violations);
            let ended = Ended { tool: target.tool, arguments, receipt, ending, violations: &violations };
            self.client.gateway.count_ending(&self.client.caller, ended);
            if matches!(ending, Ending::Ok) {
                self.count_success(target.tool, step).await;
            }
            // An answer's receipt may wait for others' while Perception reads it.
            let _finished = Some(finished).filter(|_| matches!(ran, Ok(Ran::Answered(_))));
            round = match ran {
                Ok(Ran::Answered(response)) => {
                    let response = run::annotated(target.server, response, &violations);
                    return self.conclude(judged, &target, receipt, &response, modification).await;
                }
                // The server turned it away unread, so this is not a second sending.
                Err(Failure::Stale) if std::mem::take(&mut may_retry) => Round { continues: Some(receipt), ..round },
                Err(failure) => return Box::pin(self.failure(method, &target, receipt, &failure, &violations)).await,
                Ok(Ran::Parked(parked)) => return Box::pin(self.ask_by_round(ask, &target, receipt, *parked)).await,
                Ok(Ran::Asked(response, paused)) => {
                    let next = rounds::next_round(receipt, &response, paused);
                    match self.client.era {
                        Era::Modern => return Box::pin(self.pass_round(ask, &target, next, &response)).await,
                        Era::Legacy => Box::pin(self.run_round(&target, next, &response)).await?,
                    }
                }
            };
        }
        Err(RpcError::internal(format!("the server asked for input more than {MOST_ROUNDS} times")))
    }

    fn call_renewed<'a>(&'a self, method: Governed, action: &'a str, round: Round) -> BoxFuture<'a, Answered> {
        Box::pin(async move {
            let client = self.client.renewed().ok_or_else(|| RpcError::new(code::REFUSED, Client::GONE))?;
            Self { client, ..self.clone() }.call(method, Some((action, round))).await
        })
    }

    /// The client gets the protocol's own error, so a receipt that cannot be written changes nothing.
    fn record_mismatch(&self, ask: Ask<'_>, target: &Target<'_>, error: &RpcError) {
        let case = Case { server: Some(target.server), tool: Some(target.tool), ..self.case(ask) };
        drop(
            case.refuse(&self.client.gateway.log, Finding::new(Stage::Interrogation, Cause::Mismatch, &*error.message)),
        );
    }

    async fn resolve<'a>(&'a self, method: Governed, subject: &'a str) -> Result<Target<'a>, Finding> {
        let client = &self.client;
        match (method, &client.server) {
            _ if self.own.is_some() => client.resolve_own(subject),
            (Governed::CallTool, Some(server)) => {
                server.view(client.era).names.resolve(subject).map(|tool| Target { server, tool, subject: &tool.name })
            }
            (Governed::CallTool, None) => client
                .catalog
                .merged(client.era)
                .resolve(subject)
                .map(|(server, tool)| Target { server, tool, subject: &tool.name }),
            (Governed::ReadResource, _) => {
                let server = Box::pin(self.server_of_resource(subject)).await;
                server.map(|server| Target { server, tool: &server.resources, subject })
            }
            (Governed::GetPrompt, _) => self.server_of_prompt(subject).map(|(server, subject)| Target {
                server,
                tool: &server.prompts,
                subject,
            }),
        }
    }

    /// What the stages take for the arguments, when the request has no `arguments` that say it all.
    fn stand_in(&self, method: Governed, subject: &str) -> Option<Document> {
        let given = self.message.get("arguments");
        if method == Governed::CallTool {
            return given.is_none().then(Document::default);
        }
        let subject = warden_model::json::quoted(subject);
        Document::parse(bridge::edited(
            None,
            &[(method.subject_key(), Some(&subject)), ("arguments", given.map(Json::raw))],
        ))
        .ok()
    }

    /// If this is lost, a call that must follow is refused, and the result goes to the agent all the same.
    async fn count_success(&self, tool: &Tool, step: Option<usize>) {
        let client = &self.client;
        if let Some(step) = step {
            Box::pin(client.count_step(step)).await;
        }
        let marks = warden_pipeline::successes(&client.authority(), &tool.action);
        if !marks.is_empty()
            && let Err(error) = Box::pin(client.gateway.store.spend(&client.caller.task, &marks)).await
        {
            tracing::error!("cannot record that `{}` succeeded: {error}", tool.action.name);
        }
    }

    pub(super) async fn conclude(
        &self,
        ask: Ask<'_>,
        target: &Target<'_>,
        receipt: ReceiptId,
        response: &Message,
        modification: Option<Arc<Modification>>,
    ) -> Answered {
        if let Some(id) = super::server_tasks::started_by(response) {
            Box::pin(self.remember_server_task(target, id, modification.clone())).await?;
        }
        let speaker = Speaker { call: Some((receipt, ask.arguments)), ..target.speaker() };
        self.relay_modified(Method::Governed(ask.method), speaker, response, modification.as_ref()).await
    }
}
