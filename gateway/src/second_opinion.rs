//! Asks a language model about one call, over OpenAI's chat completions API.

use miette::{IntoDiagnostic, WrapErr};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use warden_pipeline::second_opinion::Answer;

use crate::{bounded, tls, upstream::root_cause};

const INSTRUCTIONS: &str = include_str!("second_opinion/instructions.txt");
const MOST_AT_ONCE: usize = 8;
const LARGEST_RESPONSE: usize = 256 * 1024;
/// In characters.
const LONGEST_REASON: usize = 200;

pub struct Adviser {
    pub settings: warden_config::SecondOpinion,
    client: reqwest::Client,
    turns: Semaphore,
}

/// What the model is asked to write.
#[derive(Deserialize)]
struct Advice {
    verdict: Choice,
    #[serde(default)]
    reason: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Choice {
    Allow,
    Hold,
}

impl Adviser {
    pub fn new(settings: &warden_config::SecondOpinion) -> miette::Result<Self> {
        // A server may close an idle connection just as it is used, and a question that is lost holds its call.
        let client = tls::http_client(&settings.url, settings.ca_file.as_deref())
            .and_then(|client| client.pool_max_idle_per_host(0).build().into_diagnostic())
            .wrap_err("cannot set up `second_opinion`")?;
        Ok(Self { settings: settings.clone(), client, turns: Semaphore::new(MOST_AT_ONCE) })
    }

    /// Gives the model's reason, or what went wrong. The wait for a turn counts towards the timeout.
    pub async fn ask(&self, question: &str) -> (Answer, String) {
        let timeout = self.settings.timeout;
        let (answer, reason) = match tokio::time::timeout(timeout, self.post(question)).await {
            Ok(Ok(response)) => read(&response),
            Ok(Err(cause)) => (Answer::Down, cause),
            Err(_) => (Answer::Slow, format!("it gave no answer within {timeout:?} (`second_opinion.timeout`)")),
        };
        if !matches!(answer, Answer::Allow | Answer::Hold) {
            tracing::warn!("the `second_opinion` failed, so a call is held: {reason}");
        }
        (answer, reason)
    }

    async fn post(&self, question: &str) -> Result<Vec<u8>, String> {
        let _turn = self.turns.acquire().await;
        let unsent = |error: reqwest::Error| root_cause(&error.without_url());
        let mut request = self.client.post(self.settings.url.clone()).json(&self.request(question));
        if let Some(key) = &self.settings.api_key {
            request = request.bearer_auth(key.expose());
        }
        let mut response = request.send().await.map_err(unsent)?;
        if !response.status().is_success() {
            return Err(format!("HTTP {}; check its `url`, `model` and `api_key`", response.status()));
        }
        let body = bounded::read(&mut response, LARGEST_RESPONSE).await.map_err(unsent)?;
        body.ok_or_else(|| format!("its response is over {} KiB", LARGEST_RESPONSE / 1024))
    }

    fn request(&self, question: &str) -> Value {
        // The reason comes first, so that the verdict can follow from it.
        let schema = json!({
            "type": "object",
            "properties": {
                "reason": {"type": "string", "maxLength": LONGEST_REASON},
                "verdict": {"type": "string", "enum": ["allow", "hold"]},
            },
            "required": ["reason", "verdict"],
            "additionalProperties": false,
        });
        json!({
            "model": self.settings.model,
            "messages": [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}],
            "temperature": 0,
            "response_format": {"type": "json_schema", "json_schema": {"name": "advice", "strict": true, "schema": schema}},
        })
    }
}

/// Nothing is searched for in the text, as a model may quote a verdict from the call's arguments.
fn read(response: &[u8]) -> (Answer, String) {
    let response: Value = warden_model::json::deserialize(response).unwrap_or_default();
    let content = response["choices"][0]["message"]["content"].as_str().unwrap_or_default().trim();
    let fenced = content.strip_prefix("```json").and_then(|rest| rest.strip_suffix("```"));
    // serde would read an array as the fields in order.
    let object = Some(fenced.unwrap_or(content).trim()).filter(|text| text.starts_with('{'));
    match object.and_then(|text| serde_json::from_str(text).ok()) {
        Some(Advice { verdict: Choice::Allow, reason }) => (Answer::Allow, reason),
        Some(Advice { verdict: Choice::Hold, reason }) => (Answer::Hold, reason),
        None => (Answer::Malformed, "its answer is not an object with a `verdict` of `allow` or `hold`".into()),
    }
}
