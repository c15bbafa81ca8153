//! `/v1/decide` and `/v1/results`: for tools that an agent runs itself.

use std::{borrow::Cow, path::Path, sync::Arc, time::Duration};

use http::{Method, StatusCode, request::Parts};
use hyper::body::Incoming;
use serde_json::json;
use warden_model::json::{Document, Json, Kind, ObjectWriter};
use warden_pipeline::owed::Owed;
use warden_wire::{Era, RpcError, code};

use super::{
    read_json,
    response::{Answered, json, problem, wrong_method},
};
use crate::{
    caller::Caller,
    capacity::Claim,
    catalog::Catalog,
    detach::FinishAnyway,
    gateway::Gateway,
    mcp::{Client, OwnCall, Report},
    permit::Ending,
};

const LONGEST_ID: usize = 256;
const LONGEST_FOLDER: usize = 4096;
/// In seconds.
const LONGEST_PROMISE: u64 = 365 * 24 * 3600;

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Decide,
    Results,
}

pub async fn respond(
    gateway: &'static Gateway,
    catalog: Arc<Catalog>,
    mut caller: Caller,
    step: Step,
    head: &Parts,
    body: Incoming,
    claim: &mut Claim,
) -> Answered {
    match (step, &head.method) {
        (_, &Method::POST) => {}
        (Step::Results, &Method::GET) => return Ok(json(StatusCode::OK, owed(&caller))),
        (Step::Results, _) => return Ok(wrong_method("GET, POST")),
        (Step::Decide, _) => return Ok(wrong_method("POST")),
    }
    let _held = gateway.in_flight.token();
    let config = &catalog.config;
    let body = read_json(&head.headers, body, config.max_message_size, config.client_timeout, Some(claim)).await?;
    caller.account().take_turn(body.len()).await;
    super::sign_in::catch_up(gateway, &mut caller).await?;
    let body = Document::parse(body).map_err(|error| problem(StatusCode::BAD_REQUEST, error))?;
    // The body may have taken a minute to arrive.
    let client = Client { gateway, catalog, caller, server: None, era: Era::Legacy, session: None }.renewed();
    let client = client.ok_or_else(|| problem(StatusCode::UNAUTHORIZED, Client::GONE))?;
    let answer = match step {
        Step::Decide => decide(client, body.root()).await.map(Some),
        // A result that has arrived is examined and receipted, even if its sender has left.
        Step::Results => FinishAnyway::new(async move { report(client, body.root()).await }).await,
    };
    Ok(match answer {
        Ok(Some(answer)) => json(StatusCode::OK, answer),
        Ok(None) => problem(StatusCode::NOT_FOUND, "this task has no allowed call of this `id` that awaits its result"),
        Err(error) => problem(status_of(&error), error.message),
    })
}

async fn decide(client: Client, body: Json<'_>) -> Result<String, RpcError> {
    check_keys(body, &["tool", "arguments", "id", "cwd", "report_within"])?;
    let tool = text(body, "tool", usize::MAX)?.ok_or_else(|| expected("tool", "a string, GROUP/NAME"))?;
    let folder = text(body, "cwd", LONGEST_FOLDER)?.map(Cow::into_owned);
    if folder.as_ref().is_some_and(|folder| Path::new(folder).is_relative()) {
        return Err(expected("cwd", "an absolute path"));
    }
    let seconds = member(body, "report_within").map_or(Some(0), |seconds| seconds.raw().parse().ok());
    let seconds = seconds.filter(|seconds| *seconds <= LONGEST_PROMISE);
    let own = OwnCall {
        id: text(body, "id", LONGEST_ID)?.map(Cow::into_owned),
        folder,
        report_within: Duration::from_secs(
            seconds.ok_or_else(|| expected("report_within", "whole seconds, up to a year"))?,
        ),
    };
    Ok(client.decide(&tool, object(body, "arguments")?.map_or("{}", Json::raw), own).await?.text)
}

async fn report(client: Client, body: Json<'_>) -> Result<Option<String>, RpcError> {
    check_keys(body, &["id", "outcome", "arguments", "content", "structuredContent"])?;
    let id = text(body, "id", LONGEST_ID)?.ok_or_else(|| expected("id", "the decision's `receipt`, or its `id`"))?;
    let ending = match text(body, "outcome", LONGEST_ID)?.as_deref() {
        Some("ok") => Ending::Ok,
        Some("error") => Ending::Error,
        Some("not_run") => Ending::NotRun,
        Some("unknown") => Ending::Unknown,
        _ => return Err(expected("outcome", "`ok`, `error`, `not_run` or `unknown`")),
    };
    let (content, structured) = (member(body, "content"), object(body, "structuredContent")?);
    if content.is_some_and(|content| content.kind() != Kind::Array || !content.items().all(Json::is_object)) {
        return Err(expected("content", r#"a list of blocks, such as [{"type": "text", "text": "..."}]"#));
    }
    let result = ObjectWriter::build(body.raw().len(), |result| {
        result.raw("content", content.map_or("[]", Json::raw));
        if let Some(structured) = structured {
            result.raw("structuredContent", structured.raw());
        }
        if matches!(ending, Ending::Error) {
            result.raw("isError", "true");
        }
    });
    client.report(Report { id: &id, ending, arguments: object(body, "arguments")?, result }).await
}

fn owed(caller: &Caller) -> String {
    let owed = caller.task.owed().into_iter().map(|Owed { receipt, call, .. }| {
        let is_redacted = call.modification.is_some_and(|modification| !modification.redaction.is_empty());
        json!({"receipt": receipt, "id": call.id, "tool": call.tool, "redacted": is_redacted})
    });
    json!({"owed": owed.collect::<Vec<_>>()}).to_string()
}

/// A misspelt key would otherwise leave arguments unjudged, or a result unread.
fn check_keys(body: Json<'_>, known: &[&str]) -> Result<(), RpcError> {
    if body.is_object() && body.key_ambiguity().is_none() && body.entries().all(|(key, _)| known.contains(&&*key)) {
        return Ok(());
    }
    Err(RpcError::invalid_params(format!("send a JSON object with no keys but {known:?}, each at most once")))
}

fn member<'a>(body: Json<'a>, key: &str) -> Option<Json<'a>> {
    body.get(key).filter(|value| !value.is_null())
}

fn text<'a>(body: Json<'a>, key: &str, longest: usize) -> Result<Option<Cow<'a, str>>, RpcError> {
    let Some(value) = member(body, key) else { return Ok(None) };
    match value.as_str().ok_or_else(|| expected(key, "a string"))? {
        text if text.len() > longest => Err(expected(key, &format!("at most {longest} bytes long"))),
        text => Ok(Some(text)),
    }
}

fn object<'a>(body: Json<'a>, key: &str) -> Result<Option<Json<'a>>, RpcError> {
    member(body, key)
        .map(|value| value.is_object().then_some(value).ok_or_else(|| expected(key, "an object")))
        .transpose()
}

fn expected(key: &str, what: &str) -> RpcError {
    RpcError::invalid_params(format!("`{key}` must be {what}"))
}

fn status_of(error: &RpcError) -> StatusCode {
    match error.code {
        code::INTERNAL => StatusCode::SERVICE_UNAVAILABLE,
        code::REFUSED => StatusCode::UNAUTHORIZED,
        _ => StatusCode::BAD_REQUEST,
    }
}
