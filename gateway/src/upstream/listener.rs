//! Keeps open the stream on which a server announces its changes.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use warden_model::json::{Document, Json};
use warden_wire::{Era, Notice, Plain, Shape, sse::Decoder};

use super::{Failure, Link, link::Transport, resumption::SHORTEST_RETRY};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Listener {
    /// A JSON array.
    pub uris: String,
    declined: watch::Receiver<Declined>,
    _task: AbortOnDropHandle<()>,
}

/// The resources that the server will say nothing of. None until its stream has been open.
type Declined = Option<HashSet<String>>;

impl Listener {
    pub fn start(link: Arc<Link>, uris: String) -> Self {
        let (report, declined) = watch::channel(None);
        let task = tokio::spawn(keep_listening(link, uris.clone(), report));
        Self { uris, declined, _task: AbortOnDropHandle::new(task) }
    }

    /// Resolves once the stream is open, or never will be.
    pub fn ready(&self) -> impl Future<Output = ()> + use<> {
        let mut declined = self.declined.clone();
        async move { drop(declined.wait_for(Option::is_some).await) }
    }

    pub fn has_declined(&self, uri: &str) -> bool {
        self.declined.borrow().as_ref().is_some_and(|declined| declined.contains(uri))
    }
}

async fn keep_listening(link: Arc<Link>, uris: String, report: watch::Sender<Declined>) {
    let (mut pause, mut last_stream) = (FIRST_PAUSE, None);
    while !link.is_broken() {
        let started = Instant::now();
        let needs_its_own = matches!(link.transport, Transport::Streamable(_));
        let ending = match link.hello.claim(needs_its_own.into()) {
            Ok(_claim) if link.era == Era::Modern => subscribe(&link, &uris, &report).await,
            Ok(_claim) => read_session_stream(&link, &mut last_stream, &report).await,
            Err(failure) => Err(failure),
        };
        let was_open = report.borrow().is_some();
        let retry = last_stream.as_ref().and_then(|decoder| decoder.retry).filter(|_| ending.is_ok());
        match ending {
            Err(Failure::Rejected(status)) if status.as_u16() == 404 && was_open => {
                return link.break_off(&Failure::Stale);
            }
            Err(Failure::Rejected(status)) if status.as_u16() == 429 => {}
            Err(Failure::Rejected(status)) if was_open || status.is_server_error() => last_stream = None,
            // The server has no such stream.
            Err(Failure::Rejected(_) | Failure::Declined { .. }) => return,
            _ => {}
        }
        pause = if started.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
        tokio::time::sleep(retry.map_or(pause, |retry| retry.max(SHORTEST_RETRY))).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

async fn subscribe(link: &Arc<Link>, uris: &str, report: &watch::Sender<Declined>) -> Result<(), Failure> {
    let filter = format!(
        r#"{{"notifications":{{"toolsListChanged":true,"promptsListChanged":true,"resourcesListChanged":true,"resourceSubscriptions":{uris}}}}}"#
    );
    let filter = Document::parse(filter).map_err(Failure::unreachable)?;
    // It never ends, so it holds its turn only while it is sent.
    let mut exchange = link.begin_own(&link.share().await, Plain::Listen, &filter).await?;
    loop {
        let message = exchange.wait().await?;
        match (message.shape(), message.notice()) {
            (Shape::Result, _) | (_, Some(Notice::Cancelled)) => return Ok(()),
            (Shape::Error, _) => return Err(Failure::Declined { method: "subscriptions/listen", code: 0 }),
            (_, Some(Notice::Acknowledged)) => {
                report.send_replace(Some(&resources_in(Some(filter.root())) - &resources_in(message.body())));
            }
            _ => {}
        }
    }
}

fn resources_in(params: Option<Json<'_>>) -> HashSet<String> {
    let uris = params.and_then(|params| params.get("notifications")?.get("resourceSubscriptions"));
    uris.into_iter().flat_map(Json::items).filter_map(Json::as_str).map(Into::into).collect()
}

/// Goes on from where `last_stream` ended, and leaves there where this one does.
async fn read_session_stream(
    link: &Arc<Link>,
    last_stream: &mut Option<Decoder>,
    report: &watch::Sender<Declined>,
) -> Result<(), Failure> {
    let Transport::Streamable(streamable) = &link.transport else {
        // The one stream that a duplex has is being read already.
        report.send_replace(Some(HashSet::new()));
        return std::future::pending().await;
    };
    let mut events = streamable.get(last_stream.clone()).await?;
    report.send_replace(Some(HashSet::new()));
    // After an event that is too large, resuming would only bring it again.
    *last_stream = None;
    while let Some(event) = events.next().await? {
        if let Some(message) = link.read(event.data).ok().flatten().filter(|message| !message.is_response()) {
            let is_for_a_call = message.shape() == Shape::Request && link.borrows_questions();
            let unclaimed = if is_for_a_call { link.waiters.route(message).await } else { Some(message) };
            unclaimed.into_iter().for_each(|message| link.publish(message));
        }
    }
    *last_stream = Some(events.decoder);
    Ok(())
}
