//! A legacy client's session, which outlives the gateway's own: when that ends, another is opened in its place.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use warden_wire::{Era, Message, Method, Notice, Plain, Shape, envelope, headers};

use super::endpoint::{Answer, Endpoint, Failure};

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

pub struct Session {
    endpoint: Arc<Endpoint>,
    output: mpsc::Sender<String>,
    initialize: Message,
    /// Names the gateway's current session. Locked while that is replaced, so that it is replaced once.
    headers: tokio::sync::Mutex<HeaderMap>,
    /// The requests that set the log level and subscriptions in force, by URI.
    settings: Mutex<BTreeMap<Option<String>, Message>>,
    /// The ids of the gateway's requests that the client has yet to answer.
    questions: Mutex<HashSet<String>>,
    ended: CancellationToken,
}

impl Session {
    /// Also gives the reply to `initialize`. If that is an error, there is no session.
    pub async fn open(
        endpoint: Arc<Endpoint>,
        output: mpsc::Sender<String>,
        initialize: Message,
    ) -> Result<(Option<Arc<Self>>, Message), Failure> {
        let (headers, reply) = shake_hands(&endpoint, &initialize).await?;
        let session = (reply.shape() == Shape::Result).then(|| Self {
            endpoint,
            output,
            initialize,
            headers: headers.into(),
            settings: Mutex::default(),
            questions: Mutex::default(),
            ended: CancellationToken::new(),
        });
        Ok((session.map(Arc::new), reply))
    }

    /// Passes on what the gateway says first, and gives the response.
    pub async fn request(self: &Arc<Self>, request: &Message) -> Result<Message, Failure> {
        let mut headers = self.headers().await;
        let mut answer = self.endpoint.post(request, headers.clone()).await?;
        // The gateway has not read a request for a session that it does not know, so this one still runs only once.
        if answer.status() == StatusCode::NOT_FOUND {
            headers = self.renew(&headers).await?;
            answer = self.endpoint.post(request, headers.clone()).await?;
        }
        let reply = loop {
            let failure = match self.follow(&mut answer).await {
                Ok(reply) => break reply,
                Err(failure) => failure,
            };
            let Some(last_event) = answer.last_event() else { return Err(failure) };
            let resumed = self.endpoint.get(headers.clone(), Some(last_event)).await;
            answer = resumed.ok().filter(|resumed| resumed.status().is_success()).ok_or(failure)?;
        };
        if reply.shape() == Shape::Result {
            self.remember(request);
        }
        Ok(reply)
    }

    /// Posts a notification or a response.
    pub async fn tell(self: &Arc<Self>, message: &Message) -> Result<(), Failure> {
        let headers = self.headers().await;
        if message.is_response() && !self.questions.lock().remove(message.raw_id()) {
            return Ok(());
        }
        let told = self.endpoint.post(message, headers).await;
        if message.notice() == Some(Notice::Initialized) {
            tokio::spawn(self.ended.clone().run_until_cancelled_owned(self.clone().listen()));
        }
        match told? {
            answer if answer.status().is_success() => Ok(()),
            mut refusal => refusal.reply().await.map(drop),
        }
    }

    pub async fn end(&self) {
        self.ended.cancel();
        if let Err(failure) = self.endpoint.delete(self.headers().await).await {
            tracing::debug!("the session is left to expire: {failure}");
        }
    }

    async fn headers(&self) -> HeaderMap {
        self.headers.lock().await.clone()
    }

    /// Keeps the session's own stream open.
    async fn listen(self: Arc<Self>) {
        let (mut listened_to, mut last_event) = (HeaderMap::new(), None);
        loop {
            let headers = self.headers().await;
            let resume_at = last_event.take().filter(|_| headers == listened_to);
            match self.endpoint.get(headers.clone(), resume_at.clone()).await {
                Ok(mut stream) if stream.status().is_success() => {
                    let _ended = self.follow(&mut stream).await;
                    last_event = stream.last_event().or(resume_at);
                }
                Ok(refusal) if refusal.status() == StatusCode::NOT_FOUND => drop(self.renew(&headers).await),
                Ok(_) => {}
                Err(_) => last_event = resume_at,
            }
            listened_to = headers;
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn follow(&self, answer: &mut Answer) -> Result<Message, Failure> {
        loop {
            let message = answer.next().await?;
            if message.is_response() {
                return Ok(message);
            } else if message.shape() == Shape::Request {
                self.questions.lock().insert(message.raw_id().to_owned());
            } else if let Some(id) = message.get("requestId").filter(|_| message.notice() == Some(Notice::Cancelled)) {
                self.questions.lock().remove(id.raw());
            }
            let _client_may_be_gone = self.output.send(message.text().to_owned()).await;
        }
    }

    async fn renew(self: &Arc<Self>, stale: &HeaderMap) -> Result<HeaderMap, Failure> {
        let mut current = self.headers.lock().await;
        if *current != *stale {
            return Ok(current.clone());
        }
        let (headers, reply) = shake_hands(&self.endpoint, &self.initialize).await?;
        if reply.shape() != Shape::Result {
            return Err(Failure::Rejected { status: StatusCode::NOT_FOUND, reason: "the session has ended".into() });
        }
        if let Ok(initialized) = Message::from_client(envelope::notification(Notice::Initialized, None)) {
            self.endpoint.post(&initialized, headers.clone()).await?;
        }
        current.clone_from(&headers);
        // The new session numbers its questions afresh, so a late answer to an old one must never reach it.
        let withdrawn = std::mem::take(&mut *self.questions.lock()).into_iter().map(envelope::cancelled);
        for notice in withdrawn.chain([envelope::notification(Notice::ToolsChanged, None)]) {
            let _client_may_be_gone = self.output.send(notice).await;
        }
        // Apart from the lock, as a server may have a question for the client before it answers these.
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(self.clone().restore(headers.clone())));
        Ok(headers)
    }

    fn remember(&self, request: &Message) {
        let uri = || request.get_str("uri").map(Into::into);
        match Method::parse(&request.method(), Era::Legacy) {
            Some(Method::Plain(Plain::SetLevel)) => drop(self.settings.lock().insert(None, request.clone())),
            Some(Method::Plain(Plain::Subscribe)) => drop(self.settings.lock().insert(uri(), request.clone())),
            Some(Method::Plain(Plain::Unsubscribe)) => drop(self.settings.lock().remove(&uri())),
            _ => {}
        }
    }

    async fn restore(self: Arc<Self>, headers: HeaderMap) {
        let settings = self.settings.lock().clone();
        for request in settings.values() {
            let restored = async { self.follow(&mut self.endpoint.post(request, headers.clone()).await?).await };
            if let Err(failure) = restored.await {
                tracing::warn!("`{}` is not restored in the new session: {failure}", request.method());
            }
        }
    }
}

async fn shake_hands(endpoint: &Endpoint, initialize: &Message) -> Result<(HeaderMap, Message), Failure> {
    let mut answer = endpoint.post(initialize, HeaderMap::new()).await?;
    let reply = answer.reply().await?;
    let version =
        reply.get_str("protocolVersion").map(|version| (headers::PROTOCOL_VERSION, headers::encode(&version)));
    let session = answer.session_id().map(|id| (headers::SESSION_ID, id));
    Ok((version.into_iter().chain(session).collect(), reply))
}
