//! `/mcp` and `/mcp/SERVER`: Streamable HTTP in both eras, and the HTTP+SSE transport of 2024.

use std::{pin::Pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{Method, StatusCode, header::ACCEPT, request::Parts};
use hyper::body::{Body, Incoming};
use warden_wire::{
    Era, Message, Revision, RpcError, Shape,
    headers::{self, EVENT_STREAM},
    sse,
};

use super::{
    read_json,
    response::{Answered, LARGEST_PIECE, Response, empty, events, json, keeping, problem, wrong_method},
};
use crate::{
    caller::Caller,
    capacity::{Claim, Full},
    catalog::Catalog,
    detach::FinishAnyway,
    gateway::Gateway,
    mcp::{Client, Outlet, Reply, Request, Session},
};

/// After this long without an answer, a stream is opened so that there is something to keep alive.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// In bytes, for a caller that has no room.
const LARGEST_UNCOUNTED: u64 = 16 << 10;

type Work = Pin<Box<dyn Future<Output = Option<Unsent>> + Send>>;

/// A reply, and the room for a large one.
type Unsent = (Reply, Option<Claim>);

pub struct Visit<'a> {
    pub gateway: &'static Gateway,
    pub catalog: Arc<Catalog>,
    pub caller: Caller,
    pub server: Option<&'a str>,
    pub query: Option<&'a str>,
    pub head: Parts,
}

impl Visit<'_> {
    pub async fn respond(self, body: Incoming, room: Result<Claim, Full>) -> Answered {
        let room = match room {
            Err(full) if !self.may_make_room(&body) => return Err(full.into()),
            room => room,
        };
        if self.server.is_some_and(|name| !self.catalog.servers.contains_key(name)) {
            return Err(problem(StatusCode::NOT_FOUND, "`mcpServers` has no server of this name").into());
        }
        match self.head.method {
            Method::POST => self.post(body, room).await,
            Method::GET if self.accepts_events() && !self.claims_modern() => self.get(),
            Method::DELETE if let Some(session) = self.session()? => {
                self.caller.principal.sessions.end(&session);
                Ok(empty(StatusCode::OK))
            }
            // Only a session has a use for these.
            Method::GET | Method::DELETE => Ok(wrong_method("POST")),
            _ => Ok(wrong_method("GET, POST, DELETE")),
        }
    }

    /// A caller that has no room can still cancel a call, answer a question or end a session.
    fn may_make_room(&self, body: &Incoming) -> bool {
        let is_small = body.size_hint().exact().is_some_and(|size| size <= LARGEST_UNCOUNTED);
        is_small && self.head.method != Method::GET && matches!(self.session(), Ok(Some(_)))
    }

    async fn post(mut self, body: Incoming, mut room: Result<Claim, Full>) -> Answered {
        let (limit, patience) = (self.catalog.config.max_message_size, self.catalog.config.client_timeout);
        let body = read_json(&self.head.headers, body, limit, patience, room.as_mut().ok()).await?;
        let size = body.len();
        super::sign_in::catch_up(self.gateway, &mut self.caller).await?;
        let message = Message::from_client(body)
            .map_err(|malformed| json(StatusCode::BAD_REQUEST, malformed.error.response(&malformed.id)))?;
        let era = headers::era_of(&message, &self.head.headers)
            .map_err(|error| json(StatusCode::BAD_REQUEST, error.response(message.raw_id())))?;
        let claim = if message.shape() == Shape::Request { Some(room?) } else { None };
        let is_http_sse = self.session_in_query().is_some();
        let opens_session =
            era == Era::Legacy && !is_http_sse && message.shape() == Shape::Request && message.method() == "initialize";
        let session = match era {
            Era::Legacy if opens_session => Some(self.open_session()),
            Era::Legacy => self.session()?,
            Era::Modern => None,
        };
        let (streams, headers) = (self.accepts_events(), std::mem::take(&mut self.head.headers));
        let mut client = self.client(era, session.clone());
        let opens_stream = !is_http_sse && client.is_listen(&message);
        // Thousands of clients may connect at once, and they should not queue.
        if message.shape() == Shape::Request && !opens_session && !opens_stream {
            client.caller.account().take_turn(size).await;
        }
        // The body may have taken a minute to arrive.
        if client.is_outdated() {
            client = client.renewed().ok_or_else(|| problem(StatusCode::UNAUTHORIZED, Client::GONE))?;
        }
        if message.shape() != Shape::Request {
            client.receive(&message);
            return Ok(empty(StatusCode::ACCEPTED));
        }

        let (gateway, outlet) = (
            client.gateway,
            session.as_ref().filter(|_| is_http_sse).map_or_else(Arc::default, |session| session.outlet.clone()),
        );
        let opener = opens_session.then(|| client.caller.principal.clone());
        let request = Request { client, message, headers, outlet: outlet.clone(), own: None };
        let request =
            request.with_screened_introduction().map_err(|error| problem(StatusCode::BAD_REQUEST, error.message))?;
        if opens_stream {
            let stream = request.client.caller.account().stream()?;
            // The stream keeps its request.
            let held = (stream, claim.filter(|_| size > LARGEST_PIECE), gateway.in_flight.token());
            let work = request.answer_listen(held).map(|reply| Some((reply?, None)));
            return Ok(deliver(Box::pin(work), outlet, streams, era, None).await);
        }
        if is_http_sse && outlet.is_backed_up() {
            return Err(Full::of_replies().into());
        }
        let held = (claim, gateway.in_flight.token());
        let work: Work = Box::pin(async move {
            let _held = held;
            let reply = request.answer().await?;
            Some(find_room(&request, reply))
        });
        if is_http_sse {
            tokio::spawn(async move { work.await.map(|(reply, _)| outlet.push(reply.text)) });
            return Ok(empty(StatusCode::ACCEPTED));
        }
        // A legacy client that disconnects has not cancelled.
        let work: Work = if era == Era::Legacy { Box::pin(FinishAnyway::new(work)) } else { work };
        let mut response = deliver(work, outlet, streams, era, session.as_deref()).await;
        match session.zip(opener) {
            Some((session, opener)) if session.revision().is_none() => opener.sessions.end(&session),
            Some((session, _)) => {
                response.headers_mut().extend(session.id.parse().ok().map(|id| (headers::SESSION_ID, id)))
            }
            None => {}
        }
        Ok(response)
    }

    fn get(self) -> Answered {
        let claim = self.caller.account().stream()?;
        let (session, opening) = match self.session()? {
            Some(session) => (session, None),
            None => {
                let (session, server) =
                    (self.open_session(), self.server.map(|name| format!("/{name}")).unwrap_or_default());
                let prefix = self.catalog.config.public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'));
                let endpoint = sse::endpoint(&format!("{prefix}/mcp{server}?session={}", session.id));
                (session, Some(Bytes::from(endpoint)))
            }
        };
        let last_event = self.head.headers.get(headers::LAST_EVENT_ID).map(|id| id.to_str().unwrap_or_default());
        // An empty stream would only be asked for again.
        if last_event.is_some_and(|id| session.has_ended_at(id)) {
            return Ok(empty(StatusCode::NO_CONTENT));
        }
        let reader = session
            .reader(last_event, opening.is_none())
            .ok_or_else(|| problem(StatusCode::BAD_REQUEST, "that stream can no longer be resumed"))?;
        let (is_http_sse, first) = (opening.is_some(), opening.unwrap_or_else(|| session.opening(last_event)));
        let attending = self.client(Era::Legacy, Some(session)).attend_session(is_http_sse);
        Ok(events(stream::iter([first]).chain(reader).take_until(attending.map(|()| drop(claim)))))
    }

    fn client(self, era: Era, session: Option<Arc<Session>>) -> Client {
        let server = self.server.and_then(|name| self.catalog.servers.get(name)).cloned();
        Client { gateway: self.gateway, catalog: self.catalog, caller: self.caller, server, era, session }
    }

    fn open_session(&self) -> Arc<Session> {
        self.caller.principal.sessions.open(&self.caller.task, self.server)
    }

    /// Another caller's session is as unknown as one that never was.
    fn session(&self) -> Result<Option<Arc<Session>>, Box<Response>> {
        let in_header = self.head.headers.get(headers::SESSION_ID).map(|id| id.to_str().unwrap_or_default());
        let Some(id) = self.session_in_query().or(in_header) else { return Ok(None) };
        let session = self.caller.principal.sessions.find(id, &self.caller.task, self.server);
        session
            .map(Some)
            .ok_or_else(|| problem(StatusCode::NOT_FOUND, "Session not found; initialize a new one").into())
    }

    fn session_in_query(&self) -> Option<&str> {
        self.query?.split('&').find_map(|pair| pair.strip_prefix("session="))
    }

    fn accepts_events(&self) -> bool {
        let mut accepted =
            self.head.headers.get_all(ACCEPT).iter().map(|value| value.to_str().unwrap_or_default()).peekable();
        accepted.peek().is_none() || accepted.any(|value| value.contains(EVENT_STREAM) || value.contains("*/*"))
    }

    fn claims_modern(&self) -> bool {
        self.head.headers.get(headers::PROTOCOL_VERSION).is_some_and(|version| version == Revision::MODERN.as_str())
    }
}

/// The request has run by now, so its client is not told to send it again.
fn find_room(request: &Request, reply: Reply) -> Unsent {
    let Client { caller, catalog, .. } = &request.client;
    let size = Some(reply.text.len()).filter(|size| *size > LARGEST_PIECE);
    match size.map(|size| caller.account().reply(size, catalog.config.max_message_size)).transpose() {
        Ok(claim) => (reply, claim),
        Err(full) => {
            let error =
                RpcError::internal(format!("the request has run, but its answer is lost, as {}", full.counted()));
            (error.response(request.message.raw_id()).into(), None)
        }
    }
}

/// Ends a stream with its reply, and gives that reply's room.
fn conclude(outlet: &Outlet, unsent: Option<Unsent>) -> Option<Claim> {
    let (reply, claim) = unsent.unzip();
    outlet.close(reply.map(|reply| reply.text));
    claim.flatten()
}

/// Answers in JSON if the reply is the first thing there is to say, and by a stream if not.
async fn deliver(mut work: Work, outlet: Arc<Outlet>, streams: bool, era: Era, session: Option<&Session>) -> Response {
    let finished = tokio::select! {
        biased;
        reply = &mut work => Some(reply),
        _ = tokio::time::timeout(LONGEST_SILENCE, outlet.has_spoken()), if streams => None,
    };
    let finished = match finished {
        Some(Some((reply, claim))) if !streams || outlet.is_silent() => {
            return keeping(json(reply.status, reply.text), claim);
        }
        finished => finished,
    };
    let reader = match session.filter(|_| finished.is_none()) {
        Some(session) => session.resumable(&outlet).boxed(),
        None => outlet.reader(None, None).boxed(),
    };
    if let Some(unsent) = finished {
        return keeping(events(reader), conclude(&outlet, unsent));
    }
    tokio::spawn(async move {
        let unsent = tokio::select! {
            unsent = work => unsent,
            () = outlet.abandoned(), if era == Era::Modern => return,
        };
        if let Some(_claim) = conclude(&outlet, unsent) {
            outlet.abandoned().await;
        }
    });
    events(reader)
}
