//! An open link, with what is known about its server's tools and the stream that carries its changes.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use warden_model::{
    Digest,
    json::{Document, Json},
};
use warden_pipeline::{Definition, admittance::Offer};
use warden_wire::{Era, List, Message, Notice, Plain, Shape};

use super::{Failure, Link, Turn, link::Transport};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Some servers send no headers until they have an event.
const LISTEN_WAIT: Duration = Duration::from_millis(500);

pub struct Connection {
    pub link: Arc<Link>,
    pub(super) opened: Instant,
    offers: ArcSwapOption<Offers>,
    listing: tokio::sync::Mutex<()>,
    listener: Mutex<Option<Listener>>,
}

/// The tools that a server offered at one moment.
pub struct Offers {
    digests: HashMap<String, Digest>,
    asked: Instant,
    tool_changes: u64,
    /// Whether these have been compared with the pins for the operator's sake.
    pub reported: AtomicBool,
}

struct Listener {
    uris: String,
    ready: watch::Receiver<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    pub(super) fn new(link: Arc<Link>) -> Self {
        Self {
            link,
            opened: Instant::now(),
            offers: ArcSwapOption::empty(),
            listing: Default::default(),
            listener: Mutex::default(),
        }
    }

    pub fn last_offers(&self) -> Option<Arc<Offers>> {
        self.offers.load_full()
    }

    /// Asks the server again if it has announced a change, or was last asked more than `max_age` ago. While a call has the
    /// process to itself, the last answer stands: the next call is checked again when its turn comes.
    pub async fn offers(&self, max_age: Duration) -> Result<Arc<Offers>, Failure> {
        let turn = match self.link.try_share() {
            Some(turn) => turn,
            None => match self.last_offers() {
                Some(offers) => return Ok(offers),
                None => Box::pin(self.link.share()).await,
            },
        };
        self.offers_during(&turn, max_age).await
    }

    pub async fn offers_during(&self, turn: &Turn, max_age: Duration) -> Result<Arc<Offers>, Failure> {
        let now = Instant::now();
        let fresh = || {
            self.last_offers()
                .filter(|offers| offers.tool_changes == self.link.tool_changes() && offers.asked + max_age >= now)
        };
        if let Some(offers) = fresh() {
            return Ok(offers);
        }
        let _one_at_a_time = self.listing.lock().await;
        if let Some(offers) = fresh() {
            return Ok(offers);
        }
        let (asked, tool_changes) = (Instant::now(), self.link.tool_changes());
        let pages = Box::pin(self.link.list_during(turn, List::Tools)).await?;
        let offers =
            Arc::new(Offers { digests: digests(&pages), asked, tool_changes, reported: AtomicBool::new(false) });
        self.offers.store(Some(offers.clone()));
        Ok(offers)
    }

    /// Makes sure that the server has a stream on which to announce changes. `uris` is a JSON array.
    pub(super) fn listen(&self, uris: String) -> impl Future<Output = ()> + use<> {
        let mut listener = self.listener.lock();
        let outdated = listener.take_if(|listener| self.link.era == Era::Modern && listener.uris != uris);
        let mut ready = listener
            .get_or_insert_with(|| {
                let (report, ready) = watch::channel(false);
                let task = tokio::spawn(keep_listening(self.link.clone(), uris.clone(), report));
                Listener { uris, ready, _task: AbortOnDropHandle::new(task) }
            })
            .ready
            .clone();
        async move {
            let _ready_or_gone = tokio::time::timeout(LISTEN_WAIT, ready.wait_for(|ready| *ready)).await;
            drop(outdated);
        }
    }
}

impl Offers {
    pub fn of(&self, pinned: &Definition) -> Offer {
        match self.digests.get(&*pinned.name()) {
            Some(digest) if *digest == pinned.digest() => Offer::AsPinned,
            Some(_) => Offer::Changed,
            None => Offer::Absent,
        }
    }
}

fn digests(pages: &[Message]) -> HashMap<String, Digest> {
    let mut digests = HashMap::new();
    for tool in pages.iter().filter_map(|page| page.get("tools")).flat_map(Json::items) {
        if let Some(name) = tool.get("name").and_then(Json::as_str) {
            let digest = tool.digest();
            // Two different tools of one name match no pin.
            let known = digests.entry(name.into_owned()).or_insert(digest);
            *known = if *known == digest { digest } else { Digest::default() };
        }
    }
    digests
}

async fn keep_listening(link: Arc<Link>, uris: String, ready: watch::Sender<bool>) {
    let mut pause = FIRST_PAUSE;
    while !link.is_broken() {
        let started = Instant::now();
        let ending = match link.era {
            Era::Modern => subscribe(&link, &uris, &ready).await,
            Era::Legacy => read_session_stream(&link, &ready).await,
        };
        match ending {
            Err(Failure::Rejected(status)) if status.as_u16() == 404 && *ready.borrow() => {
                return link.break_off(&Failure::Stale);
            }
            Err(Failure::Rejected(status)) if *ready.borrow() || status.is_server_error() => {}
            // The server has no such stream.
            Err(Failure::Rejected(_) | Failure::Declined { .. }) => return,
            _ => {}
        }
        pause = if started.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

async fn subscribe(link: &Arc<Link>, uris: &str, ready: &watch::Sender<bool>) -> Result<(), Failure> {
    let filter = format!(
        r#"{{"notifications":{{"toolsListChanged":true,"promptsListChanged":true,"resourcesListChanged":true,"resourceSubscriptions":{uris}}}}}"#
    );
    let filter = Document::parse(filter).map_err(Failure::unreachable)?;
    // It never ends, so it holds its turn only while it is sent.
    let mut exchange = link.begin_own(&link.share().await, Plain::Listen, &filter).await?;
    loop {
        let message = exchange.wait().await?;
        match message.shape() {
            Shape::Result => return Ok(()),
            Shape::Error => return Err(Failure::Declined { method: "subscriptions/listen", code: 0 }),
            _ if message.notice() == Some(Notice::Acknowledged) => drop(ready.send_replace(true)),
            _ => {}
        }
    }
}

async fn read_session_stream(link: &Arc<Link>, ready: &watch::Sender<bool>) -> Result<(), Failure> {
    let Transport::Streamable(streamable) = &link.transport else {
        // The one stream that a duplex has is being read already.
        ready.send_replace(true);
        return std::future::pending().await;
    };
    let mut events = streamable.get(None).await?;
    ready.send_replace(true);
    while let Some(event) = events.next().await? {
        if let Some(message) = Message::from_server(event.data)
            .ok()
            .filter(|message| !message.is_response())
            .and_then(|message| link.sort(message))
        {
            let is_for_a_call = message.shape() == Shape::Request && link.borrows_questions();
            let unclaimed = if is_for_a_call { link.waiters.route(message).await } else { Some(message) };
            unclaimed.into_iter().for_each(|message| link.publish(message));
        }
    }
    Ok(())
}
