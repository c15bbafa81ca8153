//! Tools that an agent runs itself. Such a call is judged as a `tools/call`, and handed back to the agent in place of
//! being sent to a server. Its reported result then takes the way of a server's answer.

use std::{pin::pin, sync::Arc, time::Duration};

use jiff::Timestamp;
use warden_model::{
    Stage, Verdict,
    json::{Document, Json, ObjectWriter},
};
use warden_pipeline::{Cause, Finding, owed::Owed};
use warden_receipts::ReceiptId;
use warden_wire::{Era, Governed, Message, Method, RpcError, envelope};

use super::{Answered, Client, Request, call::Target, ruling::Ask};
use crate::permit::{Ending, HandedOver, Outcome, Permit, Refusal};

const LONGEST_QUOTED_NAME: usize = 160;

/// What an agent says of a call beyond its tool and arguments.
#[derive(Default)]
pub struct OwnCall {
    /// Its own name for the call.
    pub id: Option<String>,
    /// Where relative paths start.
    pub folder: Option<String>,
    /// For this long it keeps the result from the model, unless it has reported it.
    pub report_within: Duration,
}

pub struct Report<'a> {
    /// The decision's receipt, or the agent's own name for the call.
    pub id: &'a str,
    pub ending: Ending,
    pub arguments: Option<Json<'a>>,
    /// JSON: `content` and `structuredContent`, as in an MCP result.
    pub result: String,
}

impl Client {
    /// `tool` is `GROUP/NAME`, and `arguments` is JSON.
    pub async fn decide(self, tool: &str, arguments: &str, own: OwnCall) -> Answered {
        let request = self.own_request(tool, arguments, own)?;
        crate::telemetry::observe(&request, pin!(request.call(Governed::CallTool, None))).await
    }

    /// None if the task owes no such result.
    pub async fn report(self, report: Report<'_>) -> Result<Option<String>, RpcError> {
        let is_meant =
            |owed: &Owed<HandedOver>| owed.receipt == report.id || owed.call.id.as_deref() == Some(report.id);
        let Some(owed) = self.caller.task.owed().into_iter().find(is_meant) else { return Ok(None) };
        // Arguments can excuse what a result says, so only those that were judged are taken.
        let judged = report.arguments.filter(|arguments| arguments.digest() == owed.call.arguments);
        let request = self.own_request(&owed.call.tool, judged.map_or("{}", Json::raw), OwnCall::default())?;
        let answer = request.take_result(&owed, &report.result).await?;
        let Client { gateway, caller, .. } = &request.client;
        if !caller.task.settle(&owed.receipt).await.map_err(RpcError::internal)? {
            return Ok(None);
        }
        if let Some(outcome) = Outcome::resume(&gateway.log, &owed) {
            outcome.finish(report.ending, &[]);
        }
        if let (Some(step), Ending::Ok) = (owed.call.step, report.ending) {
            request.client.count_reported_step(step).await;
            caller.task.family.bell.ring(|news| news.context += 1);
        }
        Ok(Some(answer))
    }

    fn own_request(self, tool: &str, arguments: &str, own: OwnCall) -> Result<Request, RpcError> {
        let params = ObjectWriter::build(arguments.len() + 64, |params| {
            params.string("name", tool).raw("arguments", arguments);
        });
        let message = Message::from_client(envelope::request(0, Method::Governed(Governed::CallTool).name(), &params));
        Ok(Request {
            client: Self { era: Era::Legacy, ..self },
            message: message.map_err(|malformed| malformed.error)?,
            headers: Default::default(),
            outlet: Arc::default(),
            own: Some(Arc::new(own)),
        })
    }

    pub(super) fn resolve_own<'a>(&'a self, subject: &str) -> Result<Target<'a>, Finding> {
        let (group, name) = subject.split_once('/').unwrap_or(("", subject));
        let server = self.catalog.own_tools.get(group);
        let tool = server.and_then(|server| server.view(self.era).names.get(name));
        let target = server.zip(tool).map(|(server, tool)| Target { server, tool, subject: &tool.name });
        target.ok_or_else(|| {
            Finding::new(Stage::Admittance, Cause::UnknownTool, undeclared(group, name, server.is_some()))
        })
    }
}

impl Request {
    /// Tells the agent that it may run the call, once the store knows that a result is owed.
    pub(super) async fn hand_over(
        &self,
        ask: Ask<'_>,
        target: &Target<'_>,
        permit: Permit<'_>,
        outcome: Outcome<'_>,
    ) -> Answered {
        let (Client { gateway, caller, .. }, modification) = (&self.client, permit.modification.clone());
        let (forward, now, receipt) = (permit.into_call(), Timestamp::now(), outcome.decision);
        let (own, action) = (self.own.clone().unwrap_or_default(), &forward.tool.action);
        let verdict = if modification.is_some() { Verdict::Modify } else { Verdict::Allow };
        if let Err(cause) = self.client.label_items(target, ask.arguments, receipt).await {
            outcome.finish(Ending::NotRun, &[]);
            return Ok(ObjectWriter::build(256, |answer| {
                describe(answer, false, verdict, receipt);
                answer.string("reason", &format!("This call may not run: {cause}."));
            })
            .into());
        }
        let call = HandedOver {
            id: own.id.clone(),
            tool: action.name.clone(),
            arguments: ask.arguments.digest(),
            since: now,
            step: outcome.step,
            modification,
        };
        let owed = Owed {
            receipt: receipt.to_string(),
            task: caller.task.record.id.clone(),
            integrity: action.label.integrity,
            due: now.as_millisecond() + own.report_within.as_millis() as i64,
            call,
        };
        let filed = gateway.store.expect_result(&caller.task, action.label, owed, || outcome.hand_over());
        filed.await.map_err(RpcError::internal)?;
        let answer = ObjectWriter::build(96, |answer| {
            describe(answer, true, verdict, receipt);
            if let Some(amended) = forward.amended {
                answer.raw("arguments", amended.raw());
            }
        });
        Ok(answer.into())
    }

    /// Gives the label, and the result if the model must have another than was reported.
    async fn take_result(&self, owed: &Owed<HandedOver>, result: &str) -> Result<String, RpcError> {
        let target = self.client.resolve_own(&owed.call.tool).map_err(|gone| RpcError::invalid_params(gone.reason))?;
        let response = Message::from_server(envelope::response("0", "result", result)).map_err(|bad| bad.error)?;
        let (Some(receipt), Some(arguments)) = (ReceiptId::parse(&owed.receipt), self.message.get("arguments")) else {
            return Err(RpcError::internal("the store's record of this call is damaged"));
        };
        let ask = Ask { method: Governed::CallTool, subject: &owed.call.tool, arguments, amended: None };
        let relayed = self.conclude(ask, &target, receipt, &response, owed.call.modification.clone()).await?;
        let relayed = Document::parse(relayed.text).map_err(RpcError::internal)?;
        let given = relayed.root().get("result").ok_or_else(|| RpcError::internal("no result"))?;
        Ok(ObjectWriter::build(96, |answer| {
            if let Some(label) = given.get("_meta").and_then(|meta| meta.get(warden_wire::meta::LABEL)) {
                answer.raw("label", label.raw());
            }
            let is_changed = |key: &str| given.get(key).map(Json::raw) != response.get(key).map(Json::raw);
            if is_changed("content") || is_changed("structuredContent") {
                answer.object("result").copy(given, |key| key != "_meta");
            }
        }))
    }
}

/// `reason` is for the model.
pub(super) fn refused(refusal: &Refusal, reason: &str) -> String {
    ObjectWriter::build(reason.len() + 128, |answer| {
        describe(answer, false, refusal.verdict, refusal.receipt);
        answer.string("reason", reason);
        if let Some(hold) = refusal.hold_id() {
            answer.string("hold", hold);
        }
    })
}

fn describe(answer: &mut ObjectWriter<'_>, is_allowed: bool, verdict: Verdict, receipt: ReceiptId) {
    answer.value("allowed", &is_allowed).value("verdict", &verdict).string("receipt", &receipt.to_string());
}

fn undeclared(group: &str, name: &str, has_group: bool) -> String {
    let [group, name] =
        [group, name].map(|text| text[..text.floor_char_boundary(LONGEST_QUOTED_NAME)].escape_default());
    if !has_group {
        return format!("a tool is named GROUP/NAME, and `own_tools` in warden.yaml has no group `{group}`");
    }
    let remedy = match name.to_string().starts_with("mcp__") {
        true => "Its MCP server does not pass through Warden. The operator can move that to `mcpServers`, or",
        false => "If it is new, the operator can",
    };
    format!(
        "the tool `{name}` is not declared. {remedy} add `{name}: {{risk: irreversible}}`, or a lower risk, under \
         `own_tools.{group}.tools` in warden.yaml"
    )
}
