//! An open link, with what is known about its server's tools and the stream that carries its changes.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use warden_model::{Digest, json::Json};
use warden_pipeline::{Definition, admittance::Offer};
use warden_wire::{Era, List, Message};

use super::{Failure, Link, Turn, listener::Listener};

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
        let ready = listener.get_or_insert_with(|| Listener::start(self.link.clone(), uris)).ready();
        async move {
            let _ready_or_gone = tokio::time::timeout(LISTEN_WAIT, ready).await;
            drop(outdated);
        }
    }

    /// Whether a modern server has acknowledged a subscription that leaves this resource out.
    pub fn has_declined(&self, uri: &str) -> bool {
        self.listener.lock().as_ref().is_some_and(|listener| listener.has_declined(uri))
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
