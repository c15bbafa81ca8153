//! Transports on which every request shares one stream each way: stdio, and the HTTP+SSE of 2024.

use std::sync::{Arc, Weak};

use http::Uri;
use tokio::{io::AsyncWriteExt, net::unix::pipe, sync::OwnedSemaphorePermit};
use warden_enforcer::Lease;
use warden_wire::{Era, Notice, lines, sse::Decoder};

use super::{
    Failure, Link,
    events::Events,
    link::{number, number_in},
    process::Diary,
    remote::Remote,
};
use crate::{detach::FinishAnyway, identity::SignIn, lines::Lines};

/// The way out.
pub enum Duplex {
    Pipe(Arc<tokio::sync::Mutex<pipe::Sender>>),
    Post { remote: Arc<Remote>, endpoint: Uri, sign_in: Option<Arc<SignIn>> },
}

/// The way in.
pub enum Reader {
    Pipe { lines: Lines<pipe::Receiver>, diary: Arc<Diary>, lease: Arc<Lease>, _places: [OwnedSemaphorePermit; 2] },
    Events(Events),
}

impl Duplex {
    pub fn over_pipe(stdin: pipe::Sender) -> Self {
        Self::Pipe(Arc::new(stdin.into()))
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
        Ok((Self::Post { remote, endpoint, sign_in }, Reader::Events(events)))
    }

    pub async fn write(&self, message: String) -> Result<(), Failure> {
        match self {
            Self::Pipe(pipe) => {
                let (pipe, line) = (pipe.clone(), lines::encode(message));
                // Half a line would corrupt the next one.
                let written = FinishAnyway::new(async move { pipe.lock().await.write_all(&line).await }).await;
                written.map_err(|_| Failure::lost("its process has ended"))
            }
            Self::Post { remote, endpoint, sign_in } => {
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
}

impl Reader {
    /// Runs until the server stops or the link is dropped. Dropping this ends the process.
    pub async fn run(mut self, link: Weak<Link>) {
        loop {
            let next = self.next().await;
            let Some(link) = link.upgrade() else { return };
            let waiters = &link.waiters;
            let bytes = match next {
                Some(Ok(bytes)) => bytes,
                // A message that cannot be read could have been any request's answer.
                Some(Err(failure)) if matches!(self, Self::Pipe { .. }) => {
                    waiters.fail_all(&failure);
                    continue;
                }
                ending => {
                    if let Self::Pipe { lease, .. } = &self {
                        link.note_last_violations(lease).await;
                    }
                    let failure = ending.and_then(Result::err).unwrap_or_else(|| self.ending(&link));
                    link.break_off(&failure);
                    return waiters.fail_all(&failure);
                }
            };
            if !looks_like_a_message(&bytes) {
                if let Self::Pipe { diary, .. } = &self {
                    diary.note(link.server(), &bytes);
                }
                continue;
            }
            match link.read(bytes) {
                Ok(None) => {}
                // A modern server asks nothing, so this is how it ends a subscription of Warden's.
                Ok(Some(message)) if link.era == Era::Modern && message.notice() == Some(Notice::Cancelled) => {
                    if let Some(id) = number(message.get("requestId")) {
                        waiters.hand(id, message).await;
                    }
                }
                Ok(Some(message)) => waiters.route(message).await.into_iter().for_each(|it| link.publish(it)),
                Err(malformed) => {
                    let failure = Failure::malformed(&malformed);
                    match number_in(&malformed.id) {
                        Some(id) => waiters.finish(id, Err(failure)),
                        None => waiters.fail_all(&failure),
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

    fn ending(&self, link: &Link) -> Failure {
        Failure::lost(match self {
            Self::Pipe { .. } if link.was_killed() => "its sandbox ended its process",
            Self::Pipe { .. } => "its process has ended",
            Self::Events(_) => "it closed its stream",
        })
    }
}

/// Servers print banners and logs on standard output, some of them in JSON, and send heartbeats as events.
fn looks_like_a_message(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"{") && memchr::memmem::find(line, b"\"jsonrpc\"").is_some()
}
