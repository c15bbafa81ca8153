//! Claude Code's hooks around each call of a tool.
//!
//! Claude Code runs a call whose hook has failed or timed out unless it has `onFailure`, so every failure here is an
//! answer that blocks. No answer approves anything: an allowed call still meets Claude Code's own permissions.

mod event;
mod output;
mod transcript;

use std::{
    io::{self, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

use http::{Method, StatusCode};
use miette::{IntoDiagnostic, ensure, miette};
use serde_json::{Value, json};
use warden_config::import::hooks::TOOL_TIMEOUT;

use self::{
    event::{Call, Event, Moment},
    output::Output,
};
use super::Options;
use crate::commands::api::{self, Api, Failure, KEY_VARIABLE, TASK_VARIABLE};

/// For what the gateway answers at once.
const PATIENCE: Duration = Duration::from_secs(10);
/// For the whole hook, a held call's wait included.
const DEADLINE: Duration = Duration::from_secs(TOOL_TIMEOUT as u64 - 10);
/// A permission prompt may stand overnight, and a session that was killed never reports. Neither has given the model a
/// result, so neither may hold the other sessions of its task. What a model did get is reported before its next call.
const REPORT_WITHIN: u64 = 365 * 24 * 3600;
/// The exit status that Claude Code takes for a block.
const BLOCKING: i32 = 2;

struct Hook<'a> {
    api: Api,
    group: &'a str,
    mcp_servers: &'a [String],
    event: &'a Event,
}

pub fn run(options: &Options, group: &str) -> ! {
    let (options, group, (sender, receiver)) = (options.clone(), group.to_owned(), mpsc::channel());
    // The thread is left behind if its input, a file or a name look-up hangs.
    thread::spawn(move || sender.send(answer(&options, &group)).is_ok());
    let answer = receiver.recv_timeout(DEADLINE).unwrap_or_else(|_| Err(miette!("it did not finish in time")));
    let printed =
        answer.and_then(|answer| answer.map_or(Ok(()), |it| writeln!(io::stdout(), "{it}").into_diagnostic()));
    if let Err(error) = &printed {
        let _nobody_listens = writeln!(io::stderr(), "`warden hook` failed, so it blocks: {error}");
    }
    std::process::exit(if printed.is_ok() { 0 } else { BLOCKING })
}

fn answer(options: &Options, group: &str) -> miette::Result<Option<Value>> {
    // Some versions of Cursor block a call whose hook prints no JSON.
    let Some(event) = Event::read(io::stdin().lock())? else { return Ok(Some(json!({}))) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().into_diagnostic()?;
    let answer = runtime.block_on(async {
        Hook { api: connect(options)?, group, mcp_servers: &options.mcp_server, event: &event }.answer().await
    });
    runtime.shutdown_background();
    answer.or_else(|error| match &event.moment {
        Moment::PreToolUse(_) => {
            Ok(Some(deny(&format!("This call is blocked, as Warden could not judge it: {error}"))))
        }
        Moment::SessionEnd => Err(error),
        moment => {
            let reason = format!("Warden ended this turn, so that the model gets no tool's result unchecked: {error}");
            let mut answer = json!({"continue": false, "stopReason": reason});
            if let Moment::PostToolUse(call) = moment
                && let Some(withheld) = Output::of(call).withheld()
            {
                answer["hookSpecificOutput"] = json!({"hookEventName": "PostToolUse", "updatedToolOutput": withheld});
            }
            Ok(Some(answer))
        }
    })
}

fn connect(options: &Options) -> miette::Result<Api> {
    let key = match api::secret_in(TASK_VARIABLE).or_else(|| api::secret_in(KEY_VARIABLE)) {
        Some(key) => Some(key),
        None => options.key_file.as_deref().map(api::read_key).transpose()?.flatten(),
    };
    let (url, key) = options.url.as_ref().zip(key).ok_or_else(|| miette!("it has no key; set {KEY_VARIABLE}"))?;
    Api::new(url, &key, options.ca_file.as_deref(), PATIENCE)
}

impl Hook<'_> {
    async fn answer(&self) -> miette::Result<Option<Value>> {
        match &self.event.moment {
            Moment::PreToolUse(call) => {
                self.catch_up().await?;
                if call.goes_to(self.mcp_servers) { Ok(None) } else { self.decide(call).await }
            }
            Moment::PostToolUse(call) | Moment::PostToolUseFailure(call) if call.goes_to(self.mcp_servers) => Ok(None),
            Moment::PostToolUse(call) => self.report_success(call).await,
            // This hook can neither change the result nor end the turn, so one that may need that is left to the next.
            Moment::PostToolUseFailure(call) => {
                if self.owed(|owed| owed["redacted"] == false).await?.contains(&call.tool_use_id) {
                    self.report_as_is(call, "error", &call.error).await?;
                }
                Ok(None)
            }
            // What is still owed was declined at a prompt, or its own hook did not report it.
            Moment::PostToolBatch { tool_calls } => {
                let owed = self.owed(|_| true).await?;
                for call in tool_calls.iter().filter(|call| owed.contains(&call.tool_use_id)) {
                    let has_failed = call.tool_response.as_str().is_some_and(|text| text.starts_with("Exit code "));
                    self.report_as_is(call, if has_failed { "error" } else { "unknown" }, &call.tool_response).await?;
                }
                Ok(None)
            }
            Moment::SessionEnd => {
                for id in self.catch_up().await? {
                    self.report_late(&id, &Value::Null).await?;
                }
                Ok(None)
            }
        }
    }

    async fn decide(&self, call: &Call) -> miette::Result<Option<Value>> {
        let (arguments, rest) = call.arguments();
        let body = json!({
            "tool": format!("{}/{}", self.group, call.tool_name),
            "arguments": arguments,
            "id": self.id_of(&call.tool_use_id),
            "cwd": self.event.cwd,
            "report_within": REPORT_WITHIN,
        });
        let request = self.api.request(Method::POST, "decide").json(&body).timeout(DEADLINE);
        let decision = self.api.send(request, StatusCode::OK).await?;
        match (decision["allowed"].as_bool(), decision["reason"].as_str(), decision.get("arguments")) {
            (Some(true), _, None) => Ok(None),
            (Some(true), _, Some(changed)) => {
                Ok(Some(specific("PreToolUse", json!({"updatedInput": extended(changed.clone(), rest)}))))
            }
            (Some(false), Some(reason), _) => Ok(Some(deny(reason))),
            _ => Err(miette!("its answer is not a decision; check `--url`")),
        }
    }

    async fn report_success(&self, call: &Call) -> miette::Result<Option<Value>> {
        let output = Output::of(call);
        let reported = output.to_report();
        let Some(given) = self.report(call, "ok", &reported).await? else { return Ok(None) };
        let mut answer = json!({"updatedToolOutput": output.replaced_by(&given)});
        if let Some(note) = output::addition(&reported, &given) {
            answer["additionalContext"] = note.into();
        }
        Ok(Some(specific("PostToolUse", answer)))
    }

    /// For a result that Claude Code lets no hook replace.
    async fn report_as_is(&self, call: &Call, outcome: &str, content: &Value) -> miette::Result<()> {
        let reported = output::as_the_model_gets_it(content);
        let given = self.report(call, outcome, &reported).await?;
        ensure!(
            given.is_none_or(|given| output::keeps(&reported, &given)),
            "a policy withholds part of it, and Claude Code lets no hook change this result. Use /rewind or /clear"
        );
        Ok(())
    }

    /// Gives what the model must have in place of `result`, if anything.
    async fn report(&self, call: &Call, outcome: &str, result: &Value) -> miette::Result<Option<Value>> {
        let answer = self.post_result(&call.tool_use_id, outcome, &call.arguments().0, result).await?;
        ensure!(answer.get("label").is_some(), "its answer is too long, or not a gateway's");
        Ok(answer.get("result").cloned())
    }

    /// Reports what the model was given unseen, as when a turn was interrupted. Gives the calls that are still running.
    async fn catch_up(&self) -> miette::Result<Vec<String>> {
        let mut owed = self.owed(|_| true).await?;
        let given = self.event.transcript_path.as_ref().map(|file| transcript::results(file, &owed));
        for (id, content) in given.unwrap_or_default() {
            self.report_late(&id, &content).await?;
            owed.retain(|other| *other != id);
        }
        Ok(owed)
    }

    async fn report_late(&self, id: &str, content: &Value) -> Result<(), Failure> {
        match self.post_result(id, "unknown", &Value::Null, &output::as_the_model_gets_it(content)).await {
            // The hook of a parallel call got there first.
            Ok(_) | Err(Failure::Refused { status: StatusCode::NOT_FOUND, .. }) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    async fn post_result(&self, id: &str, outcome: &str, arguments: &Value, result: &Value) -> Result<Value, Failure> {
        let body = extended(json!({"id": self.id_of(id), "outcome": outcome, "arguments": arguments}), result.clone());
        self.api.send(self.api.request(Method::POST, "results").json(&body), StatusCode::OK).await
    }

    /// This session's calls whose results are not reported yet.
    async fn owed(&self, keep: fn(&Value) -> bool) -> miette::Result<Vec<String>> {
        let answer = self.api.send(self.api.request(Method::GET, "results"), StatusCode::OK).await?;
        let owed = answer["owed"].as_array().ok_or_else(|| miette!("its answer is not a gateway's; check `--url`"))?;
        let session = self.id_of("");
        let kept = owed.iter().filter(|call| keep(call));
        Ok(kept.filter_map(|call| Some(call["id"].as_str()?.strip_prefix(&session)?.to_owned())).collect())
    }

    /// Several sessions may share a task.
    fn id_of(&self, call: &str) -> String {
        format!("{}/{call}", self.event.session_id)
    }
}

fn deny(reason: &str) -> Value {
    specific("PreToolUse", json!({"permissionDecision": "deny", "permissionDecisionReason": reason}))
}

fn specific(event: &str, members: Value) -> Value {
    json!({"hookSpecificOutput": extended(json!({"hookEventName": event}), members)})
}

fn extended(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}
