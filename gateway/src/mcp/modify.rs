//! MODIFY: arguments that a policy changes before a call is judged, and results that it redacts.

use std::{borrow::Cow, sync::Arc};

use warden_model::{Verdict, json::ObjectWriter};
use warden_pipeline::Amendment;
use warden_wire::{Message, Method, RpcError, Shape, bridge};

use super::{Answered, Request, perceive::Speaker, rounds, ruling::Ask};
use crate::{
    catalog::Tool,
    permit::{self, Modification},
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
        let response = self.redacted(response, modification).map_err(RpcError::internal)?;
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
        modification: Option<&Modification>,
    ) -> Result<Message, String> {
        let is_last_word = message.shape() == Shape::Error || message.is_response() && !rounds::wants_input(&message);
        match modification.filter(|_| !is_last_word) {
            Some(modification) => self.redacted(&message, modification).map(Cow::into_owned),
            None => Ok(message),
        }
    }

    fn redacted<'a>(&self, message: &'a Message, modification: &Modification) -> Result<Cow<'a, Message>, String> {
        let redaction = Some(&modification.redaction).filter(|redaction| !redaction.is_empty());
        let Some((text, redacted)) = redaction.and_then(|it| warden_provenance::redact(message.json(), it)) else {
            return Ok(Cow::Borrowed(message));
        };
        permit::note(&self.client.gateway.log, "redaction", |receipt| {
            self.client.caller.task.name_in(receipt);
            receipt.string("decision", &modification.receipt).value("redacted", &redacted);
        });
        Message::from_server(text).map(Cow::Owned).map_err(|_| "its answer is not valid once it is redacted".into())
    }
}
