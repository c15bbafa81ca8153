//! Takes one round of a call through the pipeline: gathers what the stages need, and commits what they decide.

use std::sync::Arc;

use warden_model::{Layers, Mode, Stage, json::Json};
use warden_pipeline::{Amendment, Call, Cause, Decision, Finding, admittance::Offer, classification::Factor};
use warden_receipts::ReceiptId;
use warden_wire::Governed;

use super::{
    Request,
    hold::{self, Waiting},
    tools, unavailable,
};
use crate::{
    caller::Credential,
    catalog::{Server, Tool},
    permit::{Case, Forward, Outcome, Permit, Refusal, Unreceipted},
    telemetry,
    upstream::Link,
    watchtower::InProgress,
};

/// What a client asked for.
#[derive(Clone, Copy)]
pub(super) struct Ask<'a> {
    pub method: Governed,
    pub subject: &'a str,
    /// In the form that is judged.
    pub arguments: Json<'a>,
    /// As the client sent them, and what policies made of them.
    pub amended: Option<(Json<'a>, &'a Amendment)>,
}

pub(super) struct Allowed<'a> {
    /// None if the agent runs the tool itself.
    pub link: Option<Arc<Link>>,
    pub permit: Permit<'a>,
    pub outcome: Outcome<'static>,
    pub in_progress: InProgress,
}

impl Request {
    pub(super) async fn rule<'a>(
        &'a self,
        ask: Ask<'a>,
        server: &'a Arc<Server>,
        mut forward: Forward<'a>,
        continues: Option<ReceiptId>,
        waiting: Option<&Waiting>,
    ) -> Result<Result<Allowed<'a>, Refusal>, Unreceipted> {
        let (log, tool) = (&self.client.gateway.log, forward.tool);
        log.check_room().map_err(crate::permit::unreceipted)?;
        let mut case = Case { server: Some(server), tool: Some(tool), continues, ..self.case(ask) };
        telemetry::enter(Stage::Admittance);
        let (link, offer) = match self.reach(server, tool).await {
            Ok(reached) => reached,
            Err(finding) => return case.refuse(log, finding).map(Err),
        };
        case.layers = link.as_ref().map(|link| link.layers).unwrap_or_default();
        let call = Call {
            authority: self.client.authority(),
            action: &tool.action,
            arguments: ask.arguments,
            amendment: ask.amended.map(|(_, amendment)| amendment),
            counts: &self.client.gateway.store,
            offer,
            continues: continues.is_some(),
        };
        // A call is overtaken only when another has moved the plan on, which can happen only so often.
        let decision = loop {
            match self.decide(call, server, &mut case, waiting).await {
                Ok(decision) if decision.refusal().is_some_and(|it| it.cause == Cause::Overtaken) => case.review = None,
                Ok(decision) => break decision,
                Err(finding) => return case.refuse(log, finding).map(Err),
            }
        };
        if decision.plan.is_some() && decision.refusal().is_some() && waiting.is_none() && !case.is_repeat {
            Box::pin(self.client.count_stop(&decision, &tool.action.name)).await;
        }
        // A request that goes on waiting has its receipt already.
        if let Some(Waiting { refusal, .. }) = waiting
            && decision.refusal() == Some(&refusal.finding)
            && refusal.hold_id() == case.hold().map(|record| record.hold.id.as_str())
        {
            return Ok(Err(refusal.clone()));
        }
        let approval = case.review.as_ref().and_then(|review| review.approval.as_ref());
        forward.approval =
            approval.filter(|_| server.settings.send_approval).and_then(|it| serde_json::to_string(it).ok());
        let leaves = decision.assessment.factors.contains(&Factor::Leaves);
        let issued = Permit::issue(log, &case, decision, forward).await?;
        let receipt = issued.as_ref().map_or_else(|refusal| refusal.receipt, |(_, outcome)| outcome.decision);
        self.client.count_drift(&call, &case, receipt);
        if let (Some(approval), Ok((_, outcome))) = (approval, &issued) {
            self.client
                .gateway
                .store
                .docket
                .lock()
                .note_round(&approval.resolution.unverified().hold, outcome.decision);
        }
        let super::Client { gateway, catalog, caller, .. } = &self.client;
        Ok(issued.map(|(permit, outcome)| {
            let in_progress =
                gateway.watchtower.saw_call(&catalog.config, &caller.task, &call, leaves, outcome.decision);
            Allowed { link, permit, outcome, in_progress }
        }))
    }

    pub(super) fn case<'a>(&'a self, ask: Ask<'a>) -> Case<'a> {
        let client = &self.client;
        Case {
            catalog: &client.catalog,
            caller: &client.caller,
            method: ask.method,
            subject: ask.subject,
            arguments: ask.arguments,
            original: ask
                .amended
                .map(|(original, _)| original)
                .filter(|_| client.catalog.config.stages.rules == Mode::Enforce),
            own_folder: self.own.as_ref().map(|own| own.folder.as_deref().unwrap_or_default()),
            server: client.server.as_deref(),
            tool: None,
            seen: client.caller.task.family.seen(),
            drift: None,
            uncounted: None,
            layers: Layers::default(),
            continues: None,
            is_repeat: false,
            review: None,
        }
    }

    /// The link that the call would take, and how the tool stands there. A caller with no right to the tool
    /// cannot so much as start its server.
    async fn reach(&self, server: &Arc<Server>, tool: &Tool) -> Result<(Option<Arc<Link>>, Offer), Finding> {
        let client = &self.client;
        client.authority().admit(&tool.action, Offer::AsPinned)?;
        check_standing(server)?;
        if client.caller.agent.settings.require_task && !matches!(client.caller.credential, Credential::TaskToken) {
            let reason = format!(
                "this agent must call with a task's token (`agents.{}.require_task`)",
                client.caller.identity().agent
            );
            return Err(Finding::new(Stage::Admittance, Cause::TaskRequired, reason));
        }
        if self.own.is_some() {
            return Ok((None, Offer::AsPinned));
        }
        let slot = self.slot(server);
        let reached = match tool.action.tool {
            Some(_) => tools::inspect(client.gateway, server, client.era, &slot, tools::FRESH_FOR_A_CALL)
                .await
                .map(|(connection, offers)| (connection, offers.of(&tool.action.definition))),
            None => slot.connect().await.map(|connection| (connection, Offer::AsPinned)),
        };
        let (connection, offer) = reached
            .map_err(|failure| Finding::new(Stage::Admittance, Cause::Unavailable, unavailable(server, &failure)))?;
        Ok((Some(connection.link.clone()), offer))
    }

    async fn decide<'a>(
        &'a self,
        call: Call<'a>,
        server: &Server,
        case: &mut Case<'a>,
        waiting: Option<&Waiting>,
    ) -> Result<Decision<'a>, Finding> {
        let (gateway, caller) = (self.client.gateway, &self.client.caller);
        if waiting.is_some() {
            // Other replicas may have served its task while it waited.
            Box::pin(gateway.store.current(caller.task.clone())).await.map_err(hold::unavailable)?;
        }
        let may_have_hold = || caller.task.family.bell.news().is_some();
        let held = may_have_hold().then(|| self.open_hold(&call, server, case.method)).flatten();
        case.is_repeat = held.is_some();
        let mut decision = self.client.run_stages(call, server, case).await;
        if let Some(adviser) = self.client.catalog.adviser.as_ref().filter(|_| !call.continues && decision.is_unsure())
        {
            let _span = telemetry::span("second opinion");
            let opinion = Box::pin(self.client.consult(adviser, call, held)).await;
            decision.add_second_opinion(opinion);
        }
        let (verdict, has_reviewers) = (decision.verdict(), !self.client.catalog.config.reviewers.is_empty());
        if verdict.is_final() {
            let is_forbidden = decision.refusal().is_some_and(|finding| finding.cause == Cause::Policy);
            if let Some(call) = held.filter(|_| is_forbidden) {
                Box::pin(gateway.withdraw(&call)).await.map_err(hold::unavailable)?;
            }
        } else if verdict.waits() && has_reviewers || verdict.forwards() && may_have_hold() {
            Box::pin(self.hear(call, server, case, &mut decision, waiting)).await?;
        }
        if decision.verdict().forwards() && !decision.charges.is_empty() {
            let spent = gateway.store.spend(&caller.task, &decision.charges).await;
            if let Err(finding) = spent.map_err(hold::unavailable)? {
                decision.add(finding);
                Box::pin(self.client.count_despite_limit(&mut decision)).await;
            }
        }
        // Last, as starting a process or waiting for the model takes time.
        check_standing(server)?;
        if caller.task.closed.is_cancelled() {
            return Err(Finding::new(Stage::Admittance, Cause::TaskClosed, "its task has closed"));
        }
        Ok(decision)
    }
}

fn check_standing(server: &Server) -> Result<(), Finding> {
    server.shut_out().map_or(Ok(()), |reason| Err(Finding::new(Stage::Admittance, Cause::ShutOut, reason)))
}
