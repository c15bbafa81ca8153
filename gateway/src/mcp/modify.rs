//! MODIFY: arguments that a policy changes before a call is judged, and results that it redacts.

use std::{borrow::Cow, sync::Arc};

use warden_model::{
    Redactable, Redaction, Verdict,
    json::{Json, ObjectWriter},
};
use warden_pipeline::Amendment;
use warden_provenance::{Credentials, REDACTED, redact};
use warden_receipts::Secrets;
use warden_wire::{Message, Method, RpcError, Shape, bridge};

use super::{Answered, Client, Request, perceive::Speaker, rounds, ruling::Ask};
use crate::{
    catalog::Tool,
    long_work,
    permit::{self, Modification},
    upstream::Link,
};

impl Request {
    pub(super) fn amend(&self, ask: Ask<'_>, tool: &Tool, continues: bool) -> Option<Amendment> {
        let client = &self.client;
        let seen = tool.action.rules.amends().then(|| client.caller.task.family.seen())?;
        warden_pipeline::amend(client.authority(), &tool.action, ask.arguments, seen, continues, &client.gateway.store)
    }

    /// As [`Self::relay`]. Perception reads the result whole, so that what redaction misses is still traced.
    pub(super) async fn relay_modified(
        &self,
        method: Method,
        speaker: Speaker<'_>,
        response: &Message,
        modification: Option<&Arc<Modification>>,
    ) -> Answered {
        let remembered = match speaker.server.settings.memory {
            Some(_) => Box::pin(self.client.recall(speaker, response, modification.map(Arc::as_ref))).await?,
            None => None,
        };
        let speaker = Speaker { recall: remembered.as_ref().map(|it| &it.recall), ..speaker };
        let response = remembered.as_ref().and_then(|it| it.response.as_ref()).unwrap_or(response);
        let Some(modification) = modification else { return self.relay(method, speaker, response, &[]).await };
        rounds::vet_questions(speaker.server, response, None)?;
        let label = self.client.perceive(speaker, response.body()).await?;
        let response = self.client.redacted(response, Some(modification)).map_err(RpcError::internal)?;
        if matches!(response, Cow::Owned(_)) {
            Box::pin(self.client.caller.task.family.note_redaction()).await.map_err(RpcError::internal)?;
        }
        // The model would otherwise believe that its own arguments were used.
        let content = response.get("content").filter(|content| content.items().next().is_some());
        let content = content.zip(modification.note.as_ref()).map(|(content, note)| bridge::with_text(content, note));
        let edits: Vec<_> = content.iter().map(|content| ("content", Some(content.as_str()))).collect();
        let decision = ObjectWriter::build(64, |decision| {
            decision.value("verdict", &Verdict::Modify).string("receipt", &modification.receipt);
        });
        self.deliver(method, &response, &edits, label, Some(&decision))
    }

    /// For what a server says while a call runs. Its last word is left to [`Self::relay_modified`].
    pub(super) fn redacted_aside(
        &self,
        message: Message,
        modification: Option<&Arc<Modification>>,
    ) -> Result<Message, String> {
        let is_last_word = message.shape() == Shape::Error || message.is_response() && !rounds::wants_input(&message);
        match modification.filter(|_| !is_last_word) {
            Some(modification) => self.client.redacted(&message, Some(modification)).map(Cow::into_owned),
            None => Ok(message),
        }
    }
}

impl Client {
    pub(super) fn redacted<'a>(
        &self,
        message: &'a Message,
        modification: Option<&Arc<Modification>>,
    ) -> Result<Cow<'a, Message>, String> {
        let text = modification.and_then(|modification| self.redacted_json(message.json(), modification));
        text.map_or(Ok(Cow::Borrowed(message)), |text| reparsed(text).map(Cow::Owned))
    }

    /// None if there is nothing to take out.
    pub(super) fn redacted_json(&self, json: Json<'_>, modification: &Modification) -> Option<String> {
        let redaction = Some(&modification.redaction).filter(|redaction| !redaction.is_empty())?;
        let find: Credentials<'_> = &|text: &str| self.catalog.credentials.find(text);
        let credentials = redaction.kinds.contains(&Redactable::Secrets).then_some(find);
        let (text, redacted) = long_work::run(json.raw().len(), || redact(json, redaction, credentials))?;
        permit::note(&self.gateway.log, "redaction", |receipt| {
            self.caller.task.name_in(receipt);
            receipt.string("decision", &modification.receipt).value("redacted", &redacted);
        });
        Some(text)
    }

    /// For errors and notifications, which often quote a request, credential and all. Nobody writes those back, so
    /// taking it out loses nothing, and needs no policy.
    pub(super) fn without_credentials<'a>(
        &self,
        message: &'a Message,
        from: &Link,
    ) -> Result<Cow<'a, Message>, String> {
        let issued = Secrets::new(&from.access_tokens());
        let find = |text: &str| [self.catalog.credentials.find(text), issued.find(text)].concat();
        let redacted =
            long_work::run(message.text().len(), || redact(message.json(), &Redaction::default(), Some(&find)));
        redacted.map_or(Ok(Cow::Borrowed(message)), |(text, _)| reparsed(text).map(Cow::Owned))
    }

    /// Refuses a write that would put the mark in place of what a redaction took out.
    pub(super) fn check_write_back(&self, arguments: Json<'_>) -> Result<(), String> {
        let has_mark = |value: Json<'_>| value.as_str().is_some_and(|text| text.contains(REDACTED));
        if self.caller.task.family.has_had_redaction() && arguments.inner_values().any(has_mark) {
            return Err(format!(
                "it would store `{REDACTED}` in place of text that a policy kept from you; change only the parts that you saw"
            ));
        }
        Ok(())
    }
}

fn reparsed(text: String) -> Result<Message, String> {
    Message::from_server(text).map_err(|_| "its answer is not valid once it is redacted".into())
}
