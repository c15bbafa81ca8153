//! `tools/call`, `resources/read` and `prompts/get`, from the client's request to the server's last word.

use std::{borrow::Cow, sync::Arc};

use futures_util::future::BoxFuture;
use warden_model::{
    Mode, Stage, Verdict, Violation,
    json::{Document, Json, ObjectWriter},
};
use warden_pipeline::{Cause, Finding, admittance::Offer};
use warden_receipts::ReceiptId;
use warden_wire::{Era, Governed, Message, Method, RpcError, bridge, code, meta};

use super::{
    Answered, Client, Request, hold,
    judge::{Allowed, Ask},
    own,
    perceive::Speaker,
    rounds::{self, Round},
    run::{self, Ran},
};
use crate::{
    catalog::{Server, Tool},
    permit::{Case, Ending, Forward, Modification, Refusal},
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
        let (_context, mut rounds_run) = (hold::Context(&self.client.caller.task.family.bell), 0);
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
                .judge(judged, target.server, forward, round.continues, round.held.as_deref())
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
        Err(RpcError::internal("the server asked for input more than 16 times"))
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

    async fn refusal(&self, ask: Ask<'_>, tool: Option<&Tool>, refusal: &Refusal) -> Answered {
        let name = tool.map_or(ask.subject, |tool| &tool.action.name);
        self.client.gateway.count_refusal(&self.client.caller, name, ask.arguments, refusal);
        let decision = decision_meta(refusal.verdict, &refusal.receipt, refusal.hold_id());
        // An agent knows of its own tools already.
        if self.own.is_some() || !refusal.finding.hides_the_tool() {
            let mut text = match refusal.verdict.waits() {
                true => hold::notice(refusal),
                false => format!("Warden refused this call: {}.", refusal.finding.reason.trim_end_matches('.')),
            };
            if self.client.suspend_for(refusal).await {
                text += " The task has ended. Stop, and tell the person you work for.";
            }
            return match self.own {
                Some(_) => Ok(own::refused(refusal, &text).into()),
                None => self.tool_error(ask.method, &text, decision),
            };
        }
        let name: Cow<'_, str> = ask.subject[..ask.subject.floor_char_boundary(2048)].into();
        let (code, message) = match (ask.method, self.client.era) {
            (Governed::CallTool, _) => (code::INVALID_PARAMS, format!("Unknown tool: {}", name.escape_default())),
            (Governed::GetPrompt, _) => (code::INVALID_PARAMS, format!("Unknown prompt: {}", name.escape_default())),
            (Governed::ReadResource, Era::Modern) => (code::INVALID_PARAMS, "Resource not found".into()),
            (Governed::ReadResource, Era::Legacy) => (code::LEGACY_RESOURCE_NOT_FOUND, "Resource not found".into()),
        };
        Err(RpcError::new(code, message).with_data(decision))
    }

    async fn failure(
        &self,
        method: Governed,
        target: &Target<'_>,
        receipt: ReceiptId,
        failure: &Failure,
        violations: &[Violation],
    ) -> Answered {
        let server = target.server;
        let mut text = match failure {
            Failure::Lost(cause) => format!(
                "The outcome of this call is unknown: it was sent to `{}`, but {cause}. Check whether it ran before you repeat it.",
                server.name
            ),
            Failure::Refused(reason) => format!("This call did not run: {reason}."),
            _ => format!("This call did not run: {}.", super::unavailable(server, failure)),
        };
        if !violations.is_empty() {
            // The account quotes the tool.
            let account = run::account(server, violations);
            let quoted = Document::parse(warden_model::json::quoted(&account)).map_err(RpcError::internal)?;
            self.client.perceive(target.speaker(), Some(quoted.root())).await?;
            text = format!("{account}\n{text}");
        }
        self.tool_error(method, &text, decision_meta(Verdict::Allow, &receipt, None))
            .map_err(|error| RpcError { code: code::INTERNAL, ..error })
    }

    /// A result that the model reads, where the method has one, and an error where it does not.
    fn tool_error(&self, method: Governed, text: &str, meta: String) -> Answered {
        if method != Governed::CallTool {
            return Err(RpcError::new(code::REFUSED, text).with_data(meta));
        }
        telemetry::tool_failed();
        let result = self.answer_as(Method::Governed(method)).compose(text.len(), |result| {
            result.raw("content", &bridge::text_content(text)).raw("isError", "true").raw("_meta", &meta);
        });
        Ok(result.into())
    }
}

fn decision_meta(verdict: Verdict, receipt: &impl ToString, hold: Option<&str>) -> String {
    ObjectWriter::build(96, |meta| {
        let mut decision = meta.object(meta::DECISION);
        decision.value("verdict", &verdict).string("receipt", &receipt.to_string());
        if let Some(hold) = hold {
            decision.string("hold", hold);
        }
    })
}
