//! Announces new holds, off the call's path. The body is a Slack message, signed as Standard Webhooks describes.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{
    StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::{Mutex, mpsc};
use warden_pipeline::judge::MOST_OPEN;
use warden_registry::{Hold, Status};
use warden_wire::headers::JSON;

use crate::{gateway::Gateway, store::Docket, tls, upstream::root_cause};

const TIMEOUT: Duration = Duration::from_secs(10);
const TRIES: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_NAME: usize = 200;

/// The ids of holds that are yet to be announced.
pub struct Webhook {
    sender: mpsc::Sender<String>,
    receiver: Mutex<mpsc::Receiver<String>>,
}

struct Failure {
    cause: String,
    /// None if another try would fare no better.
    pause: Option<Duration>,
}

impl Default for Webhook {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(MOST_OPEN);
        Self { sender, receiver: Mutex::new(receiver) }
    }
}

impl Webhook {
    pub(super) fn announce(&self, hold: String) {
        tracing::info!("a call is held for review: `warden holds show {hold}`");
        if let Err(full) = self.sender.try_send(hold) {
            tracing::warn!("the `webhook` is too far behind to announce hold {}", full.into_inner());
        }
    }

    /// At the start, as the last run may have ended before their turn.
    pub fn announce_pending(&self, docket: &Docket) {
        let mut holds: Vec<_> = docket.open_holds().map(|record| &record.hold).collect();
        holds.retain(|hold| hold.status == Status::Pending && Timestamp::now() < hold.expires);
        holds.sort_by_key(|hold| hold.created);
        holds.into_iter().for_each(|hold| self.announce(hold.id.clone()));
    }

    /// One at a time, as Slack takes about one message a second.
    pub async fn deliver(gateway: &Gateway) {
        while let Some(id) = gateway.webhook.receiver.lock().await.recv().await {
            for tried in 1..=TRIES {
                let settings = gateway.catalog.load().config.webhook.clone();
                let record =
                    gateway.store.docket.lock().hold(&id).filter(|record| record.hold.status == Status::Pending);
                let Some((settings, record)) = settings.zip(record) else { break };
                let Err(Failure { cause, pause }) = post(&settings, &record.hold).await else { break };
                let Some(pause) = pause.filter(|_| tried < TRIES) else {
                    tracing::warn!("the `webhook` did not take hold {id}: {cause}");
                    break;
                };
                tokio::time::sleep(pause.clamp(Duration::from_millis(250 << tried), LONGEST_PAUSE)).await;
            }
        }
    }
}

async fn post(settings: &warden_config::Webhook, hold: &Hold) -> Result<(), Failure> {
    // The URL is a secret, so no error may show it.
    let unsent =
        |error: reqwest::Error| Failure { cause: root_cause(&error.without_url()), pause: Some(Duration::ZERO) };
    let client = tls::http_client(&settings.url, settings.ca_file.as_deref())
        .map_err(|error| Failure { cause: error.to_string(), pause: None })?;
    let (body, time) = (message(hold), Timestamp::now().as_second());
    let signed = format!("{}.{time}.{body}", hold.id);
    let secret = settings.secret.expose();
    let key = secret.strip_prefix("whsec_").and_then(|key| BASE64_STANDARD.decode(key).ok());
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key.unwrap_or(secret.into())), signed.as_bytes());
    let request = client
        .timeout(TIMEOUT)
        .build()
        .map_err(unsent)?
        .post(settings.url.clone())
        .header(CONTENT_TYPE, JSON)
        .header("webhook-id", &hold.id)
        .header("webhook-timestamp", time)
        .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
    let response = request.body(body).send().await.map_err(unsent)?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let may_pass = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
    Err(Failure { cause: format!("HTTP {status}"), pause: may_pass.then(|| Duration::from_secs(asked.unwrap_or(0))) })
}

/// Arguments, reasons and passages stay out, as they can hold secrets and a channel has many readers.
fn message(hold: &Hold) -> String {
    let (route, id) = (&hold.call.route, &hold.id);
    let (agent, action) = (inert(&route.agent), inert(&route.action()));
    let causes: Vec<_> = hold.grounds.findings.iter().take(16).map(|concern| concern.cause.as_str()).collect();
    // Slack's metadata has no lists of strings.
    let causes = causes.join(", ");
    let section =
        |text: String| json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}});
    let facts = json!({
        "hold": id, "agent": agent, "action": action, "task": route.task,
        "verdict": hold.grounds.verdict, "causes": causes, "expires": hold.expires,
    });
    json!({
        "text": format!("Warden is holding a call for review: {id}"),
        "blocks": [
            section(format!("Warden is holding a call by {agent} to {action} ({causes}).")),
            section(format!("Before {:.0}, run: warden holds approve {id}", hold.expires)),
        ],
        "unfurl_links": false,
        "unfurl_media": false,
        "metadata": {"event_type": "warden_hold", "event_payload": facts},
    })
    .to_string()
}

/// A server chooses its tools' names. Without `<`, `@`, `:` or a dot, no name can be a mention or a link.
fn inert(name: &str) -> String {
    let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || "-_/ ".contains(*letter);
    name.chars().take(LONGEST_NAME).map(|letter| Some(letter).filter(is_plain).unwrap_or('·')).collect()
}
