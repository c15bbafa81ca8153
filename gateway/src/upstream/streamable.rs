//! The Streamable HTTP transport, towards a server.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use warden_model::json::Json;
use warden_wire::{
    Message, Shape, TooLarge, code,
    headers::{self, EVENT_STREAM, has_media_type},
    sse::Decoder,
};

use super::{Failure, events::Events, remote::Remote};
use crate::{detach, identity::SignIn};

pub struct Streamable {
    remote: Arc<Remote>,
    sign_in: Option<Arc<SignIn>>,
    limit: usize,
    pub revision: OnceLock<&'static str>,
    session: OnceLock<HeaderValue>,
    expired: AtomicBool,
}

pub enum Answer {
    Whole(Message),
    Streamed(Box<Events>),
}

impl Streamable {
    pub fn new(remote: Arc<Remote>, sign_in: Option<Arc<SignIn>>, limit: usize) -> Self {
        Self {
            remote,
            sign_in,
            limit,
            revision: OnceLock::new(),
            session: OnceLock::new(),
            expired: AtomicBool::new(false),
        }
    }

    /// Whether the server has answered a request by saying that the session has ended.
    pub fn has_expired(&self) -> bool {
        self.expired.load(Relaxed)
    }

    pub async fn request(
        &self,
        id: u64,
        message: String,
        mirror: impl FnOnce(&mut HeaderMap),
    ) -> Result<Answer, Failure> {
        let mut request = self.remote.post(message);
        mirror(request.headers_mut());
        let response = self.send(request).await?;
        let status = response.status();
        if status.is_success()
            && self.revision.get().is_none()
            && let Some(session) = response.headers().get(headers::SESSION_ID)
        {
            self.session.get_or_init(|| session.clone());
        }
        if status.is_success() && has_media_type(response.headers(), EVENT_STREAM) {
            return Ok(Answer::Streamed(Box::new(Events::of(response, Decoder::new(self.limit))?)));
        }
        let body = Limited::new(response.into_body(), self.limit).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() { Failure::lost(TooLarge(self.limit)) } else { Failure::lost(error) }
        })?;
        let body = body.to_bytes();
        // The specification asks for 404. Many servers say 400, and name the session.
        let blames_session = || {
            String::from_utf8_lossy(&body)
                .to_lowercase()
                .split(|letter: char| !letter.is_alphabetic())
                .any(|word| matches!(word, "session" | "initialized"))
        };
        let is_stale = self.session.get().is_some()
            && (status == StatusCode::NOT_FOUND || (status == StatusCode::BAD_REQUEST && blames_session()));
        match Message::from_server(body) {
            Ok(message) if message.is_response() && super::link::number(message.id()) == Some(id) => {
                // The server has read this request, so it is not sent again. Some give 404 for an unknown method too.
                if is_stale && message.get("code").and_then(Json::as_i64) != Some(code::METHOD_NOT_FOUND) {
                    self.expired.store(true, Relaxed);
                }
                Ok(Answer::Whole(message))
            }
            _ if is_stale => Err(Failure::Stale),
            Ok(message) if status.is_success() && message.shape() == Shape::Error => Ok(Answer::Whole(message)),
            Ok(_) if status.is_success() => Err(Failure::lost("its answer was not to this request")),
            Err(malformed) if status.is_success() => Err(Failure::malformed(&malformed)),
            _ if status.is_server_error() => Err(Failure::lost(Failure::Rejected(status))),
            _ => Err(Failure::Rejected(status)),
        }
    }

    /// Posts a notification or a response.
    pub async fn tell(&self, message: String) -> Result<(), Failure> {
        let status = self.send(self.remote.post(message)).await?.status();
        if status.is_success() { Ok(()) } else { Err(Failure::Rejected(status)) }
    }

    /// Opens the session's own stream, or resumes the one that `decoder` was reading.
    pub async fn get(&self, decoder: Option<Decoder>) -> Result<Events, Failure> {
        let (mut request, decoder) = (self.remote.get(), decoder.unwrap_or_else(|| Decoder::new(self.limit)));
        if let Some(id) = decoder.last_id.as_deref().and_then(|id| HeaderValue::from_bytes(id).ok()) {
            request.headers_mut().insert(headers::LAST_EVENT_ID, id);
        }
        Events::of(self.send(request).await?, decoder)
    }

    async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Failure> {
        self.identify(request.headers_mut());
        self.remote.send(request, self.sign_in.as_ref()).await
    }

    fn identify(&self, headers: &mut HeaderMap) {
        if let Some(revision) = self.revision.get() {
            headers.insert(headers::PROTOCOL_VERSION, HeaderValue::from_static(revision));
        }
        if let Some(session) = self.session.get() {
            headers.insert(headers::SESSION_ID, session.clone());
        }
    }
}

impl Drop for Streamable {
    fn drop(&mut self) {
        if self.session.get().is_some() {
            let (remote, sign_in, mut request) = (self.remote.clone(), self.sign_in.take(), self.remote.delete());
            self.identify(request.headers_mut());
            detach::spawn(async move {
                tokio::time::timeout(Duration::from_secs(5), remote.send(request, sign_in.as_ref())).await
            });
        }
    }
}
