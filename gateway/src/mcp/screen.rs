//! Keeps sensitive data that a task has read out of whatever reaches a server beside a call's arguments.
//!
//! None of it is held: an approval covers only arguments, and most of it is no call at all.

use warden_model::{
    Mode,
    json::{Document, Json, ObjectWriter, quoted},
};
use warden_provenance::Leak;
use warden_wire::{Era, Message, Plain, RpcError, code, envelope, meta};

use super::{Client, Request};
use crate::{long_work, permit};

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Part {
    /// Keys of `_meta`, and members of `params`, that Warden does not know.
    Extras,
    Answer,
    /// What a request that runs nothing asks about.
    Request,
    Notification,
    /// A client's `clientInfo` or capabilities.
    Introduction,
}

impl Request {
    /// If what a client says of itself would carry something away, it goes by Warden's name, with no capabilities.
    pub fn with_screened_introduction(self) -> Result<Self, RpcError> {
        let is_handshake = self.client.era == Era::Legacy && self.message.method() == "initialize";
        let (holder, keys) = match is_handshake {
            true => (self.message.body(), ["clientInfo", "capabilities"]),
            // A legacy request with no session can have these too.
            false => (self.message.meta(), [meta::CLIENT_INFO, meta::CLIENT_CAPABILITIES]),
        };
        let Some(holder) = holder.filter(|_| self.client.may_leak()) else { return Ok(self) };
        // Together, as a secret may be split between them.
        let said = Document::parse(envelope::array(keys.iter().filter_map(|key| holder.get(key)).map(Json::raw)));
        let server = self.client.server.as_ref().map_or("*", |server| &server.name);
        if said.is_ok_and(|said| self.client.screen(server, Part::Introduction, said.root()).is_ok()) {
            return Ok(self);
        }
        let with = |object: Json<'_>, members: &[(&str, &str)]| {
            ObjectWriter::build(object.raw().len(), |copy| {
                copy.copy(object, |key| members.iter().all(|member| member.0 != key));
                for (key, json) in members {
                    copy.raw(key, json);
                }
            })
        };
        let mut params = with(holder, &[(keys[0], crate::IMPLEMENTATION), (keys[1], "{}")]);
        if let Some(body) = self.message.body().filter(|_| !is_handshake) {
            params = with(body, &[("_meta", params.as_str())]);
        }
        let text = with(self.message.json(), &[("params", params.as_str())]);
        Ok(Self { message: Message::from_server(text).map_err(RpcError::internal)?, ..self })
    }

    /// The message with only its `known` members, if the others would carry something away.
    pub(super) fn without_leaking_extras(&self, server: &str, known: &[&str]) -> Result<Option<Message>, RpcError> {
        let Some(params) = self.message.body() else { return Ok(None) };
        let (given, is_extra) = (self.message.meta(), |key: &str| key != "_meta" && !known.contains(&key));
        let has_extras = params.entries().any(|(key, _)| is_extra(&key))
            || given.is_some_and(|given| given.entries().any(|(key, _)| meta::passes(&key)));
        if !has_extras || !self.client.may_leak() {
            return Ok(None);
        }
        let part = |wants_extras: bool| {
            ObjectWriter::build(256, |part| {
                part.copy(params, |key| key != "_meta" && is_extra(key) == wants_extras);
                if let Some(given) = given {
                    part.object("_meta").copy(given, |key| meta::passes(key) == wants_extras);
                }
            })
        };
        let extras = Document::parse(part(true)).map_err(RpcError::internal)?;
        if self.client.screen(server, Part::Extras, extras.root()).is_ok() {
            return Ok(None);
        }
        let rest = envelope::request(0, &self.message.method(), &part(false));
        Message::from_server(rest).map(Some).map_err(RpcError::internal)
    }

    /// As [`Self::without_leaking_extras`], for a request that runs nothing. No stage reads its own members either.
    pub(super) fn screen_plain(&self, server: &str, method: Plain) -> Result<Option<Message>, RpcError> {
        let known: &[&str] = match method {
            Plain::Complete => &["ref", "argument", "context"],
            Plain::List(_) => &["cursor"],
            _ => &["taskId", "inputResponses"],
        };
        // The server chose its task's id.
        let asked = known.iter().filter(|key| !["taskId", "inputResponses"].contains(key));
        self.client.screen_values(server, asked.filter_map(|key| self.message.get(key)).map(Json::raw))?;
        self.message.get("inputResponses").map_or(Ok(()), |answers| self.client.screen_answers(server, answers))?;
        self.without_leaking_extras(server, known)
    }
}

impl Client {
    /// `content` is an object or an array. The error is for the agent.
    pub(super) fn screen(&self, server: &str, part: Part, content: Json<'_>) -> Result<(), RpcError> {
        self.screen_for(server, part, content, part == Part::Answer && is_form(content))
    }

    /// `answers` has a member for each question.
    pub(super) fn screen_answers(&self, server: &str, answers: Json<'_>) -> Result<(), RpcError> {
        self.screen_for(server, Part::Answer, answers, answers.entries().all(|(_, answer)| is_form(answer)))
    }

    pub(super) fn screen_uri(&self, server: &str, uri: &str) -> Result<(), RpcError> {
        self.screen_values(server, [&*quoted(uri)])
    }

    /// Each is JSON.
    fn screen_values<'a>(&self, server: &str, values: impl IntoIterator<Item = &'a str>) -> Result<(), RpcError> {
        self.screen(server, Part::Request, Document::parse(envelope::array(values)).map_err(RpcError::internal)?.root())
    }

    /// The ids in a `traceparent` are 24 bytes of the client's choosing, in a form that no screen can read.
    pub fn may_choose_trace(&self) -> bool {
        self.catalog.config.stages.classification != Mode::Enforce || !self.may_leak()
    }

    fn may_leak(&self) -> bool {
        self.catalog.config.stages.classification != Mode::Disabled
            && self.caller.task.family.casefile.dossier().has_secrets()
    }

    fn screen_for(&self, server: &str, part: Part, content: Json<'_>, is_typed: bool) -> Result<(), RpcError> {
        if !self.may_leak() {
            return Ok(());
        }
        let mut leaks = long_work::run(content.raw().len(), || self.leaks_to(server, part, content))?;
        // Private data may go where the person sends it. A secret may not.
        leaks.retain(|leak| leak.kind.is_secret() || !is_typed);
        let Some(reason) = leaks.first().map(Leak::reason) else { return Ok(()) };
        let is_enforced = self.catalog.config.stages.classification == Mode::Enforce;
        self.record_leak(|receipt| {
            receipt.string("event", if is_enforced { "withheld" } else { "observed" }).string("server", server);
            receipt.value("part", &part).string("reason", &reason).value("leaks", &leaks);
        });
        if is_enforced {
            Err(RpcError::new(code::REFUSED, format!("Warden did not send this: {reason}")))
        } else {
            Ok(())
        }
    }

    /// A server may have back what it gave, but not in an answer's text or URL, which its tool may send on.
    fn leaks_to(&self, server: &str, part: Part, content: Json<'_>) -> Result<Vec<Leak>, RpcError> {
        let dossier = self.caller.task.family.casefile.dossier();
        let (returned, mut leaks): (Vec<_>, _) =
            dossier.leaks(content).into_iter().partition(|leak| leak.server == server);
        if part == Part::Answer && leaks.is_empty() && !returned.is_empty() {
            let is_text = |text: &str| text.contains(char::is_whitespace) || text.contains("://");
            let texts = content.inner_values().filter(|value| value.as_str().is_some_and(|text| is_text(&text)));
            let texts = Document::parse(envelope::array(texts.map(Json::raw))).map_err(RpcError::internal)?;
            leaks = dossier.leaks(texts.root());
        }
        Ok(leaks)
    }

    fn record_leak(&self, describe: impl FnOnce(&mut ObjectWriter<'_>)) {
        let (identity, task) = (self.caller.identity(), &self.caller.task);
        permit::note(&self.gateway.log, "leak", |receipt| {
            receipt.string("agent", &identity.agent);
            task.name_in(receipt);
            describe(receipt);
        });
    }
}

/// Whether it answers an elicitation, which a client puts to its person.
fn is_form(answer: Json<'_>) -> bool {
    answer.get("action").is_some()
}
