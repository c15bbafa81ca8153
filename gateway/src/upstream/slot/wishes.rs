//! What a client has asked to hear from a server: its log, its changes, and updates to resources.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use warden_model::json::quoted;
use warden_wire::{Era, LogLevel, Plain, envelope};

use super::Slot;
use crate::{
    detach,
    upstream::{Connection, Failure, Link},
};

pub const MOST_SUBSCRIPTIONS: usize = 1024;

/// What each new link has to be told again.
#[derive(Clone, Default)]
pub(super) struct Wishes {
    pub level: Option<LogLevel>,
    pub uris: BTreeSet<String>,
    /// How many of a caller's `subscriptions/listen` requests want each URI.
    holders: HashMap<String, usize>,
    pub listening: bool,
}

/// Keeps a shared slot's subscriptions for as long as one listener wants them.
pub struct Interest {
    pub slot: Arc<Slot>,
    pub uris: Vec<String>,
}

impl Slot {
    pub fn is_subscribed(&self, uri: &str) -> bool {
        self.wishes.lock().uris.contains(uri)
    }

    pub fn has_declined(&self, uri: &str) -> bool {
        self.current().is_some_and(|connection| connection.has_declined(uri))
    }

    /// From now on, each link opens a stream for the server's announcements.
    pub fn want_changes(&self) {
        self.wishes.lock().listening = true;
    }

    /// Returns once the server's announcements, and its updates to `uris`, will arrive.
    pub async fn watch(&self, uris: &[String]) -> Result<(), Failure> {
        self.want_changes();
        let connection = self.connect().await?;
        let mut outcome = Ok(());
        for uri in uris {
            outcome = outcome.and(self.subscribe(&connection.link, uri).await);
        }
        let uris = self.wishes.lock().uris_as_json();
        connection.listen(uris).await;
        outcome
    }

    async fn subscribe(&self, link: &Arc<Link>, uri: &str) -> Result<(), Failure> {
        if self.is_subscribed(uri) {
            return Ok(());
        }
        if self.wishes.lock().uris.len() >= MOST_SUBSCRIPTIONS {
            return Err(Failure::Unreachable(format!(
                "a client may subscribe to {MOST_SUBSCRIPTIONS} of its resources at most"
            )));
        }
        if self.era == Era::Legacy {
            link.ask(Plain::Subscribe, &uri_params(uri)).await?;
        }
        self.wishes.lock().uris.insert(uri.to_owned());
        Ok(())
    }

    pub async fn unsubscribe(&self, uri: &str) -> Result<(), Failure> {
        let was_subscribed = {
            let mut wishes = self.wishes.lock();
            !wishes.holders.contains_key(uri) && wishes.uris.remove(uri)
        };
        match self.current().filter(|_| was_subscribed) {
            Some(connection) if self.era == Era::Legacy => {
                connection.link.ask(Plain::Unsubscribe, &uri_params(uri)).await.map(drop)
            }
            Some(_) => self.watch(&[]).await,
            None => Ok(()),
        }
    }

    pub fn want(self: Arc<Self>, uris: Vec<String>) -> Interest {
        uris.iter().for_each(|uri| *self.wishes.lock().holders.entry(uri.clone()).or_default() += 1);
        Interest { slot: self, uris }
    }

    /// Whether a reload has left a client's subscriptions here with no server.
    pub fn is_stranded(&self) -> bool {
        self.retired.load(Relaxed) && !self.wishes.lock().uris.is_empty()
    }

    pub async fn set_level(&self, level: LogLevel) {
        self.wishes.lock().level = Some(level);
        self.pool.spares().iter().for_each(|spare| spare.wish_level(Some(level)));
        for link in self.links() {
            if link.is_taken() {
                drop(self.upstream.errand(async move { tell_level(&link, level).await }));
            } else {
                tell_level(&link, level).await;
            }
        }
    }

    pub fn wish_level(&self, level: Option<LogLevel>) {
        self.wishes.lock().level = level;
    }

    pub(super) async fn renew_subscriptions(&self, connection: &Connection) {
        let wishes = self.wishes.lock().clone();
        for uri in wishes.uris.iter().filter(|_| self.era == Era::Legacy) {
            // A resource that has gone must not cost the client the whole link.
            let _ = connection.link.ask(Plain::Subscribe, &uri_params(uri)).await;
        }
        if connection.link.borrows_questions() {
            connection.listen(wishes.uris_as_json()).await;
        } else if wishes.listening {
            drop(connection.listen(wishes.uris_as_json()));
        }
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        let (slot, uris) = (self.slot.clone(), std::mem::take(&mut self.uris));
        for uri in &uris {
            if let Entry::Occupied(mut holders) = slot.wishes.lock().holders.entry(uri.clone()) {
                *holders.get_mut() -= 1;
                (*holders.get() == 0).then(|| holders.remove());
            }
        }
        detach::spawn(async move {
            for uri in uris {
                // An update that still comes finds no listener.
                let _ = slot.unsubscribe(&uri).await;
            }
        });
    }
}

impl Wishes {
    fn uris_as_json(&self) -> String {
        envelope::array(self.uris.iter().map(|uri| quoted(uri)))
    }
}

pub(super) async fn tell_level(link: &Arc<Link>, level: LogLevel) {
    if link.era == Era::Legacy {
        // A server may have no logging. Warden filters by level too.
        let _ = link.ask(Plain::SetLevel, &format!(r#"{{"level":"{}"}}"#, level.name())).await;
    }
}

fn uri_params(uri: &str) -> String {
    format!(r#"{{"uri":{}}}"#, quoted(uri))
}
