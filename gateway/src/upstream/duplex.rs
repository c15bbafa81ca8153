//! Transports on which every request shares one stream each way: stdio, and the HTTP+SSE of 2024.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use http::Uri;
use parking_lot::Mutex;
use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe,
    sync::mpsc::{self, OwnedPermit},
};
use warden_enforcer::Lease;
use warden_wire::{Message, Notice, Shape, lines, meta, sse::Decoder};

use super::{
    Failure, Link,
    events::Events,
    link::number,
    process::{Diary, Lines},
    remote::Remote,
};
use crate::{detach::FinishAnyway, identity::SignIn};

/// Messages for one request that may wait for its client.
const BACKLOG: usize = 256;

/// How long a full backlog may hold up the other requests before its message is dropped.
const PATIENCE: Duration = Duration::from_millis(50);

pub type Delivery = Result<Message, Failure>;

pub struct Duplex {
    writer: Writer,
    waiting: Mutex<BTreeMap<u64, Waiter>>,
}

enum Writer {
    Pipe(Arc<tokio::sync::Mutex<pipe::Sender>>),
    Post { remote: Arc<Remote>, endpoint: Uri, sign_in: Option<Arc<SignIn>> },
}

pub enum Reader {
    Pipe { lines: Lines, diary: Arc<Diary>, _lease: Lease },
    Events(Events),
}

struct Waiter {
    interim: mpsc::Sender<Delivery>,
    /// Room kept in the same queue for the response, which so comes last and is never dropped.
    last: OwnedPermit<Delivery>,
    /// A client is behind it, who can take logs and questions.
    attended: bool,
}

impl Duplex {
    pub fn over_pipe(stdin: pipe::Sender) -> Self {
        Self { writer: Writer::Pipe(Arc::new(stdin.into())), waiting: Mutex::default() }
    }

    pub async fn over_http_sse(
        remote: Arc<Remote>,
        sign_in: Option<Arc<SignIn>>,
        limit: usize,
    ) -> Result<(Self, Reader), Failure> {
        let mut events = Events::of(remote.send(remote.get(), sign_in.as_ref()).await?, Decoder::new(limit))?;
        let first = events.next().await?.filter(|event| event.name == b"endpoint");
        // Another origin would be sent this server's credentials.
        let endpoint = first
            .and_then(|event| remote.url.join(str::from_utf8(&event.data).ok()?).ok())
            .filter(|endpoint| endpoint.origin() == remote.url.origin())
            .and_then(|endpoint| endpoint.as_str().parse().ok())
            .ok_or_else(|| Failure::unreachable("its stream did not name an endpoint at its own origin"))?;
        Ok((
            Self { writer: Writer::Post { remote, endpoint, sign_in }, waiting: Mutex::default() },
            Reader::Events(events),
        ))
    }

    pub fn expect(&self, id: u64, attended: bool) -> mpsc::Receiver<Delivery> {
        let (interim, queue) = mpsc::channel(BACKLOG);
        if let Ok(last) = interim.clone().try_reserve_owned() {
            self.waiting.lock().insert(id, Waiter { interim, last, attended });
        }
        queue
    }

    pub fn forget(&self, id: u64) {
        self.waiting.lock().remove(&id);
    }

    pub async fn write(&self, message: String) -> Result<(), Failure> {
        match &self.writer {
            Writer::Pipe(pipe) => {
                let (pipe, line) = (pipe.clone(), lines::encode(message));
                // Half a line would corrupt the next one.
                let written = FinishAnyway::new(async move { pipe.lock().await.write_all(&line).await }).await;
                written.map_err(|_| Failure::lost("its process has ended"))
            }
            Writer::Post { remote, endpoint, sign_in } => {
                let mut request = remote.post(message);
                *request.uri_mut() = endpoint.clone();
                match Box::pin(remote.send(request, sign_in.as_ref())).await?.status() {
                    status if status.is_success() => Ok(()),
                    status if status.as_u16() == 404 => Err(Failure::Stale),
                    status => Err(Failure::lost(Failure::Rejected(status))),
                }
            }
        }
    }

    /// Hands a message to the request that it belongs to, or gives it back.
    async fn route(&self, message: Message) -> Option<Message> {
        if message.is_response() {
            self.finish(number(message.id())?, Ok(message));
            return None;
        }
        let named = match message.notice() {
            Some(Notice::Progress) => Some(message.get(meta::PROGRESS_TOKEN)),
            Some(Notice::Acknowledged) => Some(message.get_meta(meta::SUBSCRIPTION_ID)),
            _ => None,
        };
        let queue = {
            let waiting = self.waiting.lock();
            match named {
                Some(id) => Some(waiting.get(&number(id)?)?.interim.clone()),
                // Nothing says which request a log or a question is about. They all have the same caller.
                None => waiting.values().rfind(|waiter| waiter.attended).map(|waiter| waiter.interim.clone()),
            }
        };
        let Some(queue) = queue else { return Some(message) };
        let undelivered = queue.send_timeout(Ok(message), PATIENCE).await.err()?;
        undelivered.into_inner().ok().filter(|message| message.shape() == Shape::Request)
    }

    fn finish(&self, id: u64, delivery: Delivery) {
        let waiter = self.waiting.lock().remove(&id);
        if let Some(waiter) = waiter {
            waiter.last.send(delivery);
        }
    }

    fn fail_all(&self, failure: &Failure) {
        for waiter in std::mem::take(&mut *self.waiting.lock()).into_values() {
            waiter.last.send(Err(failure.clone()));
        }
    }
}

impl Reader {
    /// Runs until the server stops or the link is dropped. Dropping this ends the process.
    pub async fn run(mut self, link: Weak<Link>) {
        loop {
            let next = self.next().await;
            let Some(link) = link.upgrade() else { return };
            let Some(duplex) = link.duplex() else { return };
            let bytes = match next {
                Some(Ok(bytes)) => bytes,
                // A message that cannot be read could have been any request's answer.
                Some(Err(failure)) if matches!(self, Self::Pipe { .. }) => {
                    duplex.fail_all(&failure);
                    continue;
                }
                ending => {
                    let failure = ending.and_then(Result::err).unwrap_or_else(|| self.ending());
                    link.break_off(&failure);
                    return duplex.fail_all(&failure);
                }
            };
            if let Self::Pipe { diary, .. } = &self
                && !looks_like_a_message(&bytes)
            {
                diary.note(link.server(), &bytes);
                continue;
            }
            match Message::from_server(bytes) {
                Ok(message) => {
                    if let Some(message) = link.sort(message)
                        && let Some(unclaimed) = duplex.route(message).await
                    {
                        link.publish(unclaimed);
                    }
                }
                // A log line that quotes a message.
                Err(malformed) if malformed.is_other_json => {}
                Err(malformed) => {
                    let failure =
                        Failure::Lost(format!("its answer was malformed (JSON-RPC error {})", malformed.error.code));
                    match malformed.id.parse() {
                        Ok(id) => duplex.finish(id, Err(failure)),
                        Err(_) => duplex.fail_all(&failure),
                    }
                }
            }
        }
    }

    async fn next(&mut self) -> Option<Result<Vec<u8>, Failure>> {
        match self {
            Self::Pipe { lines, .. } => Some(lines.next().await?.map_err(Failure::lost)),
            Self::Events(events) => events.next().await.map(|event| event.map(|event| event.data)).transpose(),
        }
    }

    fn ending(&self) -> Failure {
        Failure::lost(if matches!(self, Self::Pipe { .. }) { "its process has ended" } else { "it closed its stream" })
    }
}

/// Servers print banners and logs on standard output, some of them in JSON.
fn looks_like_a_message(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"{") && memchr::memmem::find(line, b"\"jsonrpc\"").is_some()
}
