//! What servers may ask clients, and the answers on their way back.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use warden_model::{
    Label,
    json::{Document, Json, ObjectWriter},
};
use warden_wire::{Era, Message, Notice, Question, RpcError, Shape, bridge, code, envelope, meta};

use super::{Client, Outlet, perceive::Speaker, screen::Part};
use crate::{catalog::Server, upstream::Link};

/// For one session. Past it, the oldest is forgotten.
const MOST_UNANSWERED: usize = 256;

/// The questions that a session has yet to answer, by the ids that Warden gave them.
#[derive(Default)]
pub(super) struct Asked(Mutex<(u64, BTreeMap<u64, Asker>)>);

pub(super) enum Asker {
    Server {
        link: Weak<Link>,
        server: Arc<Server>,
        id: String,
        progress_token: Option<String>,
    },
    /// Warden, on behalf of a modern server.
    Round(oneshot::Sender<Message>),
}

/// The capabilities that a server is told of: the client's, less those that it may not use or that Warden cannot carry.
pub(super) fn capabilities_for<'a>(client: &Client, server: &Server, declared: Option<Json<'a>>) -> Cow<'a, str> {
    let Some(declared) = declared else { return "{}".into() };
    let server_era = server.view(client.era).era;
    let passes = |name: &str| match name {
        "sampling" => server.settings.sampling,
        "elicitation" => true,
        // A legacy server keeps the roots that it is given, and a modern client's requests share one link.
        "roots" => client.era == Era::Legacy || server_era == Era::Modern,
        // On `/mcp`, one server could read what the client is doing for another.
        "tasks" => server_era == client.era && client.server.is_some(),
        _ => server_era == client.era,
    };
    if declared.entries().all(|(name, _)| passes(&name)) {
        return declared.raw().into();
    }
    Cow::Owned(ObjectWriter::build(declared.raw().len(), |passed| {
        passed.copy(declared, passes);
    }))
}

/// Whether a server may ask this. With `invited`, the capabilities that it was told of, it must also be among them.
pub(super) fn vet(server: &Server, method: &str, invited: Option<&str>) -> Result<(), RpcError> {
    let unknown = || RpcError::new(code::METHOD_NOT_FOUND, "the server asked for something that Warden does not carry");
    let question = Question::parse(method).ok_or_else(unknown)?;
    if question == Question::Sampling && !server.settings.sampling {
        let reason = format!(
            "Warden refused the server's request for a completion from the agent's model; `mcpServers.{}.sampling: allow` would let it",
            server.name
        );
        return Err(RpcError::new(code::REFUSED, reason));
    }
    let is_missing = |(name, invited): &(&str, &str)| {
        !Document::parse(*invited).is_ok_and(|invited| invited.root().get(name).is_some())
    };
    match question.capability().zip(invited).filter(is_missing) {
        Some((name, _)) => Err(RpcError::new(
            code::METHOD_NOT_FOUND,
            format!("the server needs the client's `{name}` capability, which it lacks"),
        )),
        None => Ok(()),
    }
}

impl Asked {
    /// Sends a question to the client. Its id stands in for its progress token too, as servers may choose the same one.
    pub fn ask(&self, outlet: &Outlet, method: &str, params: Option<Json<'_>>, asker: Asker) {
        let mut guard = self.0.lock();
        let (last_id, askers) = &mut *guard;
        *last_id += 1;
        askers.insert(*last_id, asker);
        if askers.len() > MOST_UNANSWERED {
            askers.pop_first();
        }
        let meta = params.and_then(|params| params.get("_meta")).map(|meta| {
            let token = meta.get(meta::PROGRESS_TOKEN).map(|_| last_id.to_string());
            bridge::edited_meta(meta, &[(meta::PROGRESS_TOKEN, token.as_deref())])
        });
        outlet.push(envelope::request(*last_id, method, &bridge::edited(params, &[("_meta", meta.as_deref())])));
    }

    pub fn clear(&self) {
        self.0.lock().1.clear();
    }
}

impl Client {
    /// Takes a client's notification or response.
    pub fn receive(&self, message: &Message) {
        let Some(session) = &self.session else { return };
        if message.is_response() {
            let id = message.id().and_then(Json::as_i64).and_then(|id| u64::try_from(id).ok());
            let asker = id.and_then(|id| session.asked.0.lock().1.remove(&id));
            return asker.into_iter().for_each(|asker| asker.hear(self, message));
        }
        let Some(notice) = message.notice() else { return };
        let legacy_links =
            || session.slots.all().into_iter().filter(|slot| slot.era == Era::Legacy).flat_map(|slot| slot.links());
        let (links, token): (Vec<_>, _) = match notice {
            Notice::Cancelled => return message.get("requestId").into_iter().for_each(|id| session.cancel(id.raw())),
            Notice::RootsChanged => (legacy_links().collect(), None),
            Notice::TaskStatus if self.server.is_some() => (legacy_links().collect(), None),
            Notice::Progress => {
                let id = message.get(meta::PROGRESS_TOKEN).and_then(|token| token.raw().parse().ok());
                match id.and_then(|id| session.asked.0.lock().1.get(&id).and_then(Asker::progress)) {
                    Some((link, token)) => (vec![link], Some(token)),
                    None => return,
                }
            }
            _ => return,
        };
        let params = bridge::edited(message.body(), &[(meta::PROGRESS_TOKEN, token.as_deref())]);
        let may_hear = |link: &&Arc<Link>| {
            message.body().is_none_or(|body| self.screen(link.server(), Part::Notification, body).is_ok())
        };
        links.iter().filter(may_hear).for_each(|link| link.tell_later(envelope::notification(notice, Some(&params))));
    }

    /// Puts a legacy server's question to a legacy client, or answers it with why not.
    pub(super) async fn put_question(
        &self,
        outlet: &Outlet,
        server: &Arc<Server>,
        label: Label,
        link: &Arc<Link>,
        question: &Message,
    ) {
        let put = async {
            let session = self.session.as_ref().ok_or_else(RpcError::method_not_found)?;
            vet(server, &question.method(), Some(&capabilities_for(self, server, session.capabilities())))?;
            if outlet.is_backed_up() {
                return Err(RpcError::internal("the client is not reading what it is sent"));
            }
            // A request for roots says nothing, so it taints nothing.
            let says_something = Question::parse(&question.method()) != Some(Question::Roots);
            if says_something {
                self.perceive(Speaker::server(server, label), question.body()).await?;
            }
            let progress_token = question.get_meta(meta::PROGRESS_TOKEN).map(|token| token.raw().to_owned());
            let asker = Asker::Server {
                link: Arc::downgrade(link),
                server: server.clone(),
                id: question.raw_id().to_owned(),
                progress_token,
            };
            session.asked.ask(outlet, &question.method(), question.body().filter(|_| says_something), asker);
            Ok::<_, RpcError>(())
        };
        if let Err(error) = put.await {
            link.tell_later(error.response(question.raw_id()));
        }
    }

    /// A server has cancelled its question.
    pub(super) fn withdraw_question(&self, outlet: &Outlet, from: &Arc<Link>, its_id: Option<&str>) {
        let Some(session) = &self.session else { return };
        let is_it = |_: &u64, asker: &mut Asker| matches!(asker, Asker::Server { link, id, .. } if link.as_ptr() == Arc::as_ptr(from) && Some(id.as_str()) == its_id);
        for (id, _) in session.asked.0.lock().1.extract_if(.., is_it) {
            outlet.push(envelope::cancelled(id));
        }
    }
}

impl Asker {
    fn hear(self, client: &Client, response: &Message) {
        match (self, response.body()) {
            (Self::Round(round), _) => drop(round.send(response.clone())),
            (Self::Server { link, server, id, .. }, Some(body)) => {
                if client.screen(&server.name, Part::Answer, body).is_err() {
                    // Where the data came from is no business of this server's.
                    let error = RpcError::new(code::REFUSED, "Warden withheld the answer, as it held sensitive data");
                    return link.upgrade().into_iter().for_each(|link| link.tell_later(error.response(&id)));
                }
                let (member, body) = if response.shape() == Shape::Result {
                    ("result", server.roots.narrow(body))
                } else {
                    ("error", body.raw().into())
                };
                link.upgrade().inspect(|link| link.tell_later(envelope::response(&id, member, &body)));
            }
            (Self::Server { .. }, None) => {}
        }
    }

    fn progress(&self) -> Option<(Arc<Link>, String)> {
        let Self::Server { link, progress_token, .. } = self else { return None };
        link.upgrade().zip(progress_token.clone())
    }
}
