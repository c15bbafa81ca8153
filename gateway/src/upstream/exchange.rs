//! One request to a server, and the messages that come back for it.

use std::{
    pin::pin,
    sync::{Arc, Weak},
};

use http::{HeaderMap, HeaderValue};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use warden_model::{
    Violation,
    json::{Document, Json, quoted},
};
use warden_wire::{
    Era, Message, Method, Plain, Shape, TraceParent,
    bridge::{Client, Edits, Request},
    envelope,
    headers::{self, Mirrors},
    meta,
};

use super::{
    Failure, Link, Turn,
    events::Events,
    link::{Transport, number},
    resumption::{ended, next_event},
    streamable::Answer,
    waiters::Delivery,
    witness::Witness,
};
use crate::{permit::Permit, telemetry::Sending};

/// Dropping it before the response cancels the request.
pub struct Exchange {
    link: Arc<Link>,
    id: u64,
    source: Source,
    in_flight: bool,
    sending: Sending,
    /// Before the turn, so that the call has left the process when the next one comes.
    witness: Option<Witness>,
    turn: Turn,
}

/// A link, and the turn to use it.
pub struct Place {
    pub link: Arc<Link>,
    pub turn: Turn,
}

pub struct ProgressToken {
    link: Weak<Link>,
    id: u64,
}

enum Source {
    Spent,
    Whole(Message),
    Streamed(Box<Events>),
    /// `_feeder` fills it, if the link's reader does not.
    Queue {
        queue: mpsc::Receiver<Delivery>,
        _feeder: Option<AbortOnDropHandle<()>>,
    },
}

struct Outgoing<'a> {
    request: Request<'a>,
    subject: Option<&'a str>,
    /// With the arguments that they mirror.
    mirrors: Option<(&'a Mirrors, Option<Json<'a>>)>,
    /// The Warden task that it is for. None for Warden's own.
    task: Option<&'a str>,
}

impl Place {
    /// The only way to run a tool, read a resource or get a prompt.
    pub async fn forward(self, permit: Permit<'_>, client: Client<'_>) -> Result<Exchange, Failure> {
        let Self { link, mut turn } = self;
        if !permit.grant().is_empty() {
            Box::pin(turn.grant(permit.grant())).await?;
        }
        let call = permit.into_call();
        let subject = quoted(call.subject);
        let edits = [
            (call.method.subject_key(), Some(subject.as_str())),
            ("requestState", call.request_state),
            ("inputResponses", call.input_responses),
            ("task", call.task.filter(|_| link.era == Era::Legacy).map(Json::raw)),
            ("arguments", call.amended.map(Json::raw)),
        ];
        let edits = &edits[..edits.len() - usize::from(call.amended.is_none())];
        let request = Request {
            method: Method::Governed(call.method),
            params: call.request.body(),
            edits,
            client,
            approval: call.approval.as_deref(),
        };
        link.begin(
            turn,
            Outgoing {
                request,
                subject: Some(call.subject),
                mirrors: Some((&call.tool.mirrors, call.amended.or(call.request.get("arguments")))),
                task: Some(call.warden_task),
            },
        )
        .await
    }

    /// Passes on a client's request that runs nothing.
    pub async fn pass(
        self,
        method: Plain,
        task: &str,
        request: &Message,
        edits: Edits<'_>,
        client: Client<'_>,
    ) -> Result<Exchange, Failure> {
        let method = Method::Plain(method);
        let subject = method.subject_key().and_then(|key| request.get_str(key));
        let request = Request { method, params: request.body(), edits, client, approval: None };
        self.link
            .begin(self.turn, Outgoing { request, subject: subject.as_deref(), mirrors: None, task: Some(task) })
            .await
    }
}

impl Link {
    pub(super) async fn begin_own(
        self: &Arc<Self>,
        _held: &Turn,
        method: Plain,
        params: &Document,
    ) -> Result<Exchange, Failure> {
        let request = Request {
            approval: None,
            method: Method::Plain(method),
            params: Some(params.root()),
            edits: &[],
            client: self.own_client(),
        };
        self.begin(Turn::default(), Outgoing { request, subject: None, mirrors: None, task: None }).await
    }

    async fn begin(self: &Arc<Self>, turn: Turn, outgoing: Outgoing<'_>) -> Result<Exchange, Failure> {
        let id = self.new_id();
        let (sending, context) =
            outgoing.task.map(|_| Sending::begin(&self.upstream, outgoing.request.method, id)).unwrap_or_default();
        let text = outgoing.request.write(id, self.era, context);
        // MCP forbids cancelling the handshake.
        let in_flight = outgoing.request.method != Method::Plain(Plain::Initialize);
        let is_call = matches!(outgoing.request.method, Method::Governed(_));
        let witness = is_call.then(|| self.witness(id)).flatten();
        if let Some(gate) = self.gate().filter(|_| turn.is_held()) {
            gate.unfinished.expect_answer(id);
        }
        let mut exchange =
            Exchange { link: self.clone(), id, source: Source::Spent, in_flight, sending, witness, turn };
        let sending = pin!(async {
            match &self.transport {
                Transport::Streamable(_) if is_call && self.borrows_questions() => {
                    let queue = self.waiters.expect(id, outgoing.task, is_call);
                    let feeder = AbortOnDropHandle::new(tokio::spawn(self.clone().feed(id, text, context)));
                    Ok(Source::Queue { queue, _feeder: Some(feeder) })
                }
                Transport::Streamable(streamable) => Ok(streamable
                    .request(id, text, |headers| outgoing.mirror(self.era, context, headers))
                    .await?
                    .into()),
                Transport::Duplex(duplex) => {
                    let queue = self.waiters.expect(id, outgoing.task, is_call);
                    // Checked after joining the queue, which the reader empties after it marks the link.
                    if self.is_broken() {
                        return Err(Failure::Stale);
                    }
                    duplex.write(text).await.map(|()| Source::Queue { queue, _feeder: None })
                }
            }
        });
        let failure = match self.within_timeout(sending).await {
            Ok(source) => {
                exchange.source = source;
                return Ok(exchange);
            }
            Err(failure) => failure,
        };
        exchange.in_flight &= matches!(failure, Failure::Lost(_));
        if matches!(failure, Failure::Stale) || self.upstream.is_process() {
            self.break_off(&failure);
        }
        Err(failure)
    }

    /// Posts a legacy request and queues what comes back, so that questions from elsewhere can join it.
    async fn feed(self: Arc<Self>, id: u64, text: String, context: Option<TraceParent>) {
        let Transport::Streamable(streamable) = &self.transport else { return };
        let response = async {
            let mut events = match streamable.request(id, text, |headers| TraceParent::write(context, headers)).await? {
                Answer::Whole(response) => return Ok(response),
                Answer::Streamed(events) => events,
            };
            loop {
                let message = next_event(&self, id, &mut events).await?;
                if message.is_response() {
                    events.finish();
                    return Ok(message);
                }
                self.waiters.hand(id, message).await.into_iter().for_each(|question| self.publish(question));
            }
        };
        let response = response.await;
        if let Err(failure @ Failure::Stale) = &response {
            self.break_off(failure);
        }
        self.waiters.finish(id, response);
    }
}

impl From<Answer> for Source {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Whole(message) => Self::Whole(message),
            Answer::Streamed(events) => Self::Streamed(events),
        }
    }
}

impl Outgoing<'_> {
    fn mirror(&self, era: Era, context: Option<TraceParent>, headers: &mut HeaderMap) {
        TraceParent::write(context, headers);
        if era == Era::Legacy {
            return;
        }
        headers.insert(headers::METHOD, HeaderValue::from_static(self.request.method.name()));
        if let Some(subject) = self.subject {
            headers.insert(headers::NAME, headers::encode(subject));
        }
        if let Some((mirrors, arguments)) = self.mirrors {
            mirrors.write(arguments, headers);
        }
    }
}

impl Exchange {
    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }

    /// While its client is away answering one question, others go to a call that can take them.
    pub fn set_parked(&self, parked: bool) {
        self.link.waiters.set_can_be_asked(self.id, !parked);
    }

    /// What the sandbox has refused so far.
    pub async fn violations(&self) -> Vec<Violation> {
        match &self.witness {
            Some(witness) => witness.violations(self.in_flight && self.link.is_broken()).await,
            None => Vec::new(),
        }
    }

    /// Ends the call's grant, and gives what the sandbox refused.
    pub async fn end(&mut self) -> Vec<Violation> {
        if self.in_flight {
            self.turn.abandon();
        }
        if self.turn.is_held() {
            Box::pin(self.turn.withdraw()).await;
        }
        self.violations().await
    }

    /// For the next round of a call whose process would end with its turn.
    pub fn keep_place(&mut self) -> Box<Place> {
        Box::new(Place { link: self.link.clone(), turn: std::mem::take(&mut self.turn) })
    }

    /// The progress token that the server was given.
    pub fn token(&self) -> ProgressToken {
        ProgressToken { link: Arc::downgrade(&self.link), id: self.id }
    }

    /// The next notification or question, or at last the response.
    pub async fn next(&mut self) -> Result<Message, Failure> {
        if matches!(self.source, Source::Whole(_)) {
            return self.wait().await;
        }
        let link = self.link.clone();
        link.within_timeout(pin!(self.wait())).await
    }

    /// As [`Self::next`], with no time limit.
    pub(super) async fn wait(&mut self) -> Result<Message, Failure> {
        let message = match &mut self.source {
            Source::Queue { queue, .. } => queue.recv().await.unwrap_or_else(|| Err(ended()))?,
            Source::Streamed(events) => Box::pin(next_event(&self.link, self.id, events)).await?,
            Source::Whole(_) | Source::Spent => match std::mem::replace(&mut self.source, Source::Spent) {
                Source::Whole(message) => message,
                _ => return Err(ended()),
            },
        };
        if message.is_response() {
            self.in_flight = false;
            self.sending.end(&message);
            if let Source::Streamed(events) = std::mem::replace(&mut self.source, Source::Spent) {
                events.finish();
            }
        }
        Ok(message)
    }
}

impl ProgressToken {
    pub fn is_in(&self, progress: &Message, from: &Arc<Link>) -> bool {
        self.link.as_ptr() == Arc::as_ptr(from) && number(progress.get(meta::PROGRESS_TOKEN)) == Some(self.id)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.in_flight {
            self.turn.abandon();
        }
        let has_own_streams = self.link.has_own_streams();
        if !has_own_streams {
            self.link.waiters.forget(self.id);
        }
        if let Source::Queue { queue, .. } = &mut self.source {
            // A question that nobody will read is still owed an answer.
            std::iter::from_fn(|| queue.try_recv().ok())
                .flatten()
                .filter(|message| message.shape() == Shape::Request)
                .for_each(|question| self.link.publish(question));
        }
        // Modern HTTP cancels by closing the stream.
        if self.in_flight && !self.link.is_broken() && (!has_own_streams || self.link.era == Era::Legacy) {
            self.link.tell_later(envelope::cancelled(self.id));
        }
    }
}
