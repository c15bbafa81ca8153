//! Takes each of the client's messages to the gateway, in its own era.
//!
//! Requests run side by side. The handshake, notifications and responses each arrive before the next line is taken.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::{sync::mpsc, task::AbortHandle};
use tokio_util::task::TaskTracker;
use warden_model::json::Json;
use warden_wire::{Era, Governed, List, Message, Method, Notice, Plain, RpcError, Shape, TooLarge, headers::Mirrors};

use super::{
    endpoint::{self, Endpoint, Failure},
    session::Session,
};

/// A cancellation travels on another connection, and would be ignored if it overtook its request.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Relay {
    stateless: Arc<Stateless>,
    session: Option<Arc<Session>>,
    /// By id.
    in_flight: HashMap<String, InFlight>,
    /// Those of `in_flight` that will end by themselves.
    finite: TaskTracker,
}

struct InFlight {
    task: AbortHandle,
    /// The session that must hear of a cancellation. With none, closing the stream says it.
    session: Option<Arc<Session>>,
    started: Instant,
}

/// Carries the requests that need no session.
struct Stateless {
    endpoint: Arc<Endpoint>,
    output: mpsc::Sender<String>,
    /// For each tool that has been listed.
    mirrors: Mutex<HashMap<String, Mirrors>>,
}

impl Relay {
    pub fn new(endpoint: Endpoint, output: mpsc::Sender<String>) -> Self {
        let stateless = Arc::new(Stateless { endpoint: Arc::new(endpoint), output, mirrors: Mutex::default() });
        Self { stateless, session: None, in_flight: HashMap::new(), finite: TaskTracker::new() }
    }

    pub async fn take(&mut self, line: Result<Vec<u8>, TooLarge>) {
        let message = match line {
            Ok(line) if line.trim_ascii().is_empty() => return,
            // The gateway is the judge of anything stricter.
            Ok(line) => Message::from_server(line).map_err(|malformed| malformed.error.response(&malformed.id)),
            Err(too_large) => Err(RpcError::invalid_request(too_large.to_string()).response("null")),
        };
        match message {
            Err(error) => self.stateless.say(error).await,
            Ok(message) if message.shape() != Shape::Request => self.tell(message).await,
            Ok(message) if message.method() == Method::Plain(Plain::Initialize).name() => self.open(message).await,
            Ok(message) => self.start(message),
        }
    }

    /// Waits for the replies that are still due.
    pub async fn drain(&self) {
        self.finite.close();
        self.finite.wait().await;
    }

    pub async fn close(&mut self) {
        self.in_flight.drain().for_each(|(_, request)| request.task.abort());
        if let Some(session) = self.session.take() {
            session.end().await;
        }
    }

    async fn open(&mut self, initialize: Message) {
        let (id, Stateless { endpoint, output, .. }) = (initialize.raw_id().to_owned(), &*self.stateless);
        let opened = Session::open(endpoint.clone(), output.clone(), initialize).await;
        let (session, reply) = opened.map_or_else(|failure| (None, Err(failure)), |(new, reply)| (new, Ok(reply)));
        self.stateless.conclude(&id, reply).await;
        if let Some(replaced) = session.and_then(|session| self.session.replace(session)) {
            replaced.end().await;
        }
    }

    fn start(&mut self, request: Message) {
        // Sweeping only when the map is full keeps the cost of a request constant.
        if self.in_flight.len() == self.in_flight.capacity() {
            self.in_flight.retain(|_, request| !request.task.is_finished());
            self.in_flight.reserve(self.in_flight.len());
        }
        let (id, mirrored) = (request.raw_id().to_owned(), endpoint::mirrored(&request));
        let session = self.session.clone().filter(|_| mirrored.is_none());
        let awaited = (request.method() != Method::Plain(Plain::Listen).name()).then(|| self.finite.token());
        let (stateless, own_session) = (self.stateless.clone(), session.clone());
        let task = tokio::spawn(async move {
            let _held = awaited;
            let reply = match own_session {
                Some(session) => session.request(&request).await,
                None => stateless.request(&request, mirrored.unwrap_or_default()).await,
            };
            stateless.conclude(request.raw_id(), reply).await;
        });
        self.in_flight.insert(id, InFlight { task: task.abort_handle(), session, started: Instant::now() });
    }

    async fn tell(&mut self, message: Message) {
        let cancelled = message.get("requestId").filter(|_| message.notice() == Some(Notice::Cancelled));
        let session = match cancelled.and_then(|id| self.in_flight.remove(id.raw())) {
            Some(request) => {
                if request.session.is_some() {
                    tokio::time::sleep(HEAD_START.saturating_sub(request.started.elapsed())).await;
                }
                request.task.abort();
                request.session
            }
            None => self.session.clone(),
        };
        if let Some(session) = session
            && let Err(failure) = session.tell(&message).await
        {
            tracing::warn!("{failure}");
        }
    }
}

impl Stateless {
    async fn request(&self, request: &Message, mut headers: HeaderMap) -> Result<Message, Failure> {
        let method = Method::parse(&request.method(), Era::Modern);
        if method == Some(Method::Governed(Governed::CallTool))
            && let Some(mirrors) = self.mirrors.lock().get(&*request.get_str("name").unwrap_or_default())
        {
            mirrors.write(request.get("arguments"), &mut headers);
        }
        let mut answer = self.endpoint.post(request, headers).await?;
        loop {
            let message = answer.next().await?;
            if message.is_response() {
                if method == Some(Method::Plain(Plain::List(List::Tools))) {
                    self.learn(&message);
                }
                return Ok(message);
            }
            self.say(message.text().to_owned()).await;
        }
    }

    fn learn(&self, list: &Message) {
        let tools = list.get("tools").into_iter().flat_map(Json::items);
        self.mirrors.lock().extend(tools.filter_map(|tool| {
            Some((tool.get("name")?.as_str()?.into_owned(), Mirrors::of(tool.get("inputSchema")?).ok()?))
        }));
    }

    async fn conclude(&self, id: &str, reply: Result<Message, Failure>) {
        let text = reply.map(|reply| reply.text().to_owned()).unwrap_or_else(|failure| {
            tracing::warn!("{failure}");
            RpcError::internal(failure).response(id)
        });
        self.say(text).await;
    }

    async fn say(&self, message: String) {
        let _client_may_be_gone = self.output.send(message).await;
    }
}
