//! One conversation with a server.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use warden_model::{
    Grant, Layers,
    json::{Json, ObjectWriter},
};
use warden_wire::{
    Era, Likeness, Malformed, Message, Notice, Plain, Question, Revision, RpcError, Shape, bridge::Client, envelope,
};

use super::{
    Dialer, Failure, Hello, Unsolicited, Upstream,
    confinement::Confinement,
    duplex::{Duplex, Reader},
    leased,
    streamable::Streamable,
    turn::Gate,
    waiters::Waiters,
};
use crate::{detach, lines::Lines, telemetry::Lifetime};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

/// The bytes that may wait to be told to a server, beyond one message of the largest size, and what each wait costs.
const BACKLOG: usize = 1 << 20;
const COST_OF_A_WAIT: usize = 4096;
/// Over HTTP, each takes a connection.
const MOST_TOLD_AT_ONCE: usize = 8;

pub struct Link {
    pub era: Era,
    pub layers: Layers,
    pub(super) upstream: Arc<Upstream>,
    pub(super) transport: Transport,
    pub(super) waiters: Waiters,
    pub(super) confinement: Option<Confinement>,
    pub(super) broken: AtomicBool,
    pub(super) hello: Arc<Hello>,
    backlog: AtomicUsize,
    telling: Semaphore,
    next_id: AtomicU64,
    tool_changes: AtomicU64,
    _reader: Option<AbortOnDropHandle<()>>,
    _lifetime: Option<Lifetime>,
}

pub(super) enum Transport {
    Streamable(Streamable),
    Duplex(Duplex),
}

impl Link {
    /// Also gives the result of the handshake, in the era that has one. A process holds `grant` for all its life.
    pub async fn open(
        upstream: &Arc<Upstream>,
        era: Era,
        hello: &Arc<Hello>,
        grant: &Grant,
    ) -> Result<(Arc<Self>, Option<Message>), Failure> {
        let opening = async {
            let link = Self::dial(upstream, era, hello, grant).await?;
            let greeting = match era {
                Era::Legacy => Some(link.initialize().await?),
                Era::Modern => {
                    link.settle_on(Revision::MODERN);
                    None
                }
            };
            Ok((link, greeting))
        };
        tokio::time::timeout(HANDSHAKE_TIMEOUT, opening)
            .await
            .map_err(|_| Failure::unreachable("it did not answer the handshake within 60 s"))?
    }

    pub fn server(&self) -> &str {
        &self.upstream.name
    }

    pub fn is_broken(&self) -> bool {
        self.broken.load(Relaxed) || matches!(&self.transport, Transport::Streamable(it) if it.has_expired())
    }

    /// Whether no client's request is running on it.
    pub(super) fn is_free(&self) -> bool {
        self.waiters.has_no_client() && !self.is_taken()
    }

    /// How often the server has said that its tools changed.
    pub fn tool_changes(&self) -> u64 {
        self.tool_changes.load(Relaxed)
    }

    /// Sends a notification or a response.
    pub async fn tell(&self, message: String) -> Result<(), Failure> {
        let sent = async {
            let _place = self.telling.acquire().await;
            match &self.transport {
                Transport::Streamable(streamable) => streamable.tell(message).await,
                Transport::Duplex(duplex) => duplex.write(message).await,
            }
        };
        self.within_timeout(sent).await
    }

    /// A server that asks for more than it reads loses its link.
    pub fn tell_later(self: &Arc<Self>, message: String) {
        let (link, cost) = (self.clone(), message.len() + COST_OF_A_WAIT);
        if self.backlog.load(Relaxed) > BACKLOG.saturating_add(self.upstream.max_message_size) {
            return self.give_up(&Failure::lost("it does not read what it is sent"));
        }
        self.backlog.fetch_add(cost, Relaxed);
        detach::spawn(async move {
            match link.tell(message).await {
                // A write to a pipe outlives its timeout, so it stays in the backlog.
                Err(_) if link.upstream.is_process() => {}
                _ => _ = link.backlog.fetch_sub(cost, Relaxed),
            }
        });
    }

    pub(super) fn own_client(&self) -> Client<'_> {
        Client { capabilities: &self.hello.capabilities, info: Some(&self.hello.client_info), log_level: None }
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Whether a log or a question on a request's stream is sure to be about that request.
    pub fn has_own_streams(&self) -> bool {
        matches!(self.transport, Transport::Streamable(_)) && !self.borrows_questions()
    }

    /// A legacy HTTP server may put a call's question on its session's stream. With no client's session to pass that
    /// to, it has to reach the call.
    pub(super) fn borrows_questions(&self) -> bool {
        let is_legacy_http = self.era == Era::Legacy && matches!(self.transport, Transport::Streamable(_));
        is_legacy_http && !self.hello.for_session && self.hello.sign_in.is_some() && self.hello.capabilities != "{}"
    }

    pub(super) async fn within_timeout<T>(&self, step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let timeout = self.upstream.timeout;
        let outcome = tokio::time::timeout(timeout, step).await;
        outcome.unwrap_or_else(|_| {
            Err(Failure::Lost(format!("it said nothing for {timeout:?} (`mcpServers.{}.timeout`)", self.server())))
        })
    }

    pub(super) fn break_off(&self, failure: &Failure) {
        if !self.broken.swap(true, Relaxed) && self.hello.sign_in.is_some() {
            tracing::warn!(server = self.server(), "lost the server: {failure}{}", self.upstream.last_words());
        }
    }

    /// Ends the link and every request on it.
    pub(super) fn give_up(&self, failure: &Failure) {
        self.break_off(failure);
        self.kill();
        self.waiters.fail_all(failure);
    }

    /// Deals with what concerns the link as a whole, and gives back what may belong to a request.
    pub(super) fn read(self: &Arc<Self>, bytes: Vec<u8>) -> Result<Option<Message>, Malformed> {
        match Message::from_server(bytes) {
            Ok(message) => Ok(self.sort(message)),
            Err(malformed) => match malformed.likeness {
                Likeness::Response => Err(malformed),
                Likeness::Request => {
                    self.tell_later(malformed.error.response(&malformed.id));
                    Ok(None)
                }
                Likeness::Other => Ok(None),
            },
        }
    }

    fn sort(self: &Arc<Self>, message: Message) -> Option<Message> {
        if let Some(gate) = self.gate().filter(|_| message.is_response())
            && let Some(id) = number(message.id())
        {
            gate.unfinished.note_answer(id);
        }
        if message.shape() == Shape::Request && Question::parse(&message.method()) == Some(Question::Ping) {
            self.tell_later(envelope::response(message.raw_id(), "result", "{}"));
            return None;
        }
        let Some(
            notice @ (Notice::ToolsChanged
            | Notice::PromptsChanged
            | Notice::ResourcesChanged
            | Notice::ResourceUpdated),
        ) = message.notice()
        else {
            return Some(message);
        };
        self.tool_changes.fetch_add((notice == Notice::ToolsChanged).into(), Relaxed);
        self.publish(message);
        None
    }

    pub(super) fn publish(self: &Arc<Self>, message: Message) {
        let unsolicited = Unsolicited { message: Arc::new(message), link: Arc::downgrade(self) };
        let is_question = unsolicited.message.shape() == Shape::Request;
        let is_heard = (self.hello.for_session || !is_question) && self.hello.audience.send(&unsolicited);
        if is_question && !is_heard {
            self.tell_later(
                RpcError::internal("Warden cannot tell which client to ask").response(unsolicited.message.raw_id()),
            );
        }
    }

    async fn dial(upstream: &Arc<Upstream>, era: Era, hello: &Arc<Hello>, grant: &Grant) -> Result<Arc<Self>, Failure> {
        let (limit, sign_in) = (upstream.max_message_size, hello.sign_in.clone());
        let claim = hello.claim(match upstream.dialer {
            Dialer::Process(_) => 3,
            Dialer::HttpSse(_) => 1,
            Dialer::Streamable(_) | Dialer::Agent => 0,
        })?;
        let mut drawn = crate::vault::Drawn::default();
        let (transport, reader, layers) = match &upstream.dialer {
            Dialer::Streamable(remote) => {
                (Transport::Streamable(Streamable::new(remote.clone(), sign_in, limit)), None, Layers::default())
            }
            Dialer::HttpSse(remote) => {
                let (duplex, reader) = Duplex::over_http_sse(remote.clone(), sign_in, limit).await?;
                (Transport::Duplex(duplex), Some(reader), Layers::default())
            }
            Dialer::Agent => return Err(Failure::unreachable("the agent runs its tools itself")),
            Dialer::Process(spawner) => {
                let caller = sign_in.as_ref().map(|sign_in| &sign_in.identity);
                drawn = leased::draw(&upstream.name, &spawner.leased, sign_in.as_ref()).await?;
                let ((process, places), diary) =
                    (spawner.start(caller, grant, &drawn.values).await?, spawner.diary.clone());
                tokio::spawn(diary.clone().drain(upstream.name.clone(), process.stderr));
                let reader = Reader::Pipe {
                    lines: Lines::new(process.stdout, limit),
                    diary,
                    lease: Arc::new(process.lease),
                    _places: places,
                };
                (Transport::Duplex(Duplex::over_pipe(process.stdin)), Some(reader), process.layers)
            }
        };
        let lease = if let Some(Reader::Pipe { lease, .. }) = &reader { Some(Arc::downgrade(lease)) } else { None };
        let (start, started) = tokio::sync::oneshot::channel();
        let reader = reader.map(|reader| {
            AbortOnDropHandle::new(tokio::spawn(async {
                let _claim = claim;
                let link: Weak<Self> = started.await.unwrap_or_default();
                tokio::select! { () = reader.run(link.clone()) => {}, () = leased::watch(link, drawn) => {} }
            }))
        });
        let link = Arc::new_cyclic(|link| Self {
            confinement: lease.zip(upstream.allowlist.as_ref()).map(|(lease, allowlist)| {
                Confinement::new(lease, upstream.takes_turns().then(Gate::default), link.clone(), allowlist.limits.time)
            }),
            era,
            layers,
            upstream: upstream.clone(),
            transport,
            waiters: Waiters::default(),
            hello: hello.clone(),
            backlog: AtomicUsize::new(0),
            telling: Semaphore::new(MOST_TOLD_AT_ONCE),
            next_id: AtomicU64::new(1),
            tool_changes: AtomicU64::new(0),
            broken: AtomicBool::new(false),
            _reader: reader,
            _lifetime: (era == Era::Legacy).then(|| Lifetime::at_server(&upstream.name)),
        });
        // Streamable HTTP has no reader to start.
        let _ = start.send(Arc::downgrade(&link));
        Ok(link)
    }

    async fn initialize(self: &Arc<Self>) -> Result<Message, Failure> {
        // Always the same revision, whatever the client's, so that the server's tools match their pins.
        let params = ObjectWriter::build(256, |params| {
            params.string("protocolVersion", Revision::LATEST_LEGACY.as_str());
            params.raw("capabilities", &self.hello.capabilities).raw("clientInfo", &self.hello.client_info);
        });
        let greeting = self.ask(Plain::Initialize, &params).await?;
        let revision = greeting
            .get_str("protocolVersion")
            .and_then(|text| Revision::parse(&text))
            .filter(|revision| revision.era() == Era::Legacy);
        self.settle_on(
            revision.ok_or_else(|| Failure::unreachable("it chose a revision of MCP that Warden does not speak"))?,
        );
        self.tell(envelope::notification(Notice::Initialized, None)).await?;
        Ok(greeting)
    }

    fn settle_on(&self, revision: Revision) {
        if let Transport::Streamable(streamable) = &self.transport {
            streamable.revision.get_or_init(|| revision.as_str());
        }
    }
}

/// An id or a token that Warden chose, as a server gives it back.
pub(super) fn number(id: Option<Json<'_>>) -> Option<u64> {
    number_in(id?.raw())
}

pub(super) fn number_in(json: &str) -> Option<u64> {
    json.trim_matches('"').parse().ok()
}
