//! One client's place at one server. It outlives the links that fill it.

mod backoff;
mod seats;
mod slots;
mod wishes;

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use warden_model::Grant;
use warden_wire::{Era, List, Message, Notice, envelope};

use self::{
    backoff::Backoff,
    seats::Pool,
    wishes::{Wishes, tell_level},
};
pub use self::{
    seats::Seat,
    slots::Slots,
    wishes::{Interest, MOST_SUBSCRIPTIONS},
};
use super::{Connection, Failure, Hello, Link, Unsolicited, Upstream};
use crate::idle::LastUse;

const IDLE_FOR_A_SPARE: Duration = Duration::from_mins(5);

/// A link that breaks sooner than this after opening counts as a failed start.
const SETTLED: Duration = Duration::from_secs(10);

/// Past the first number, a caller's processes of one server end once they have rested. Past the second, regardless.
const PROCESSES_FOR_A_CALLER: [usize; 2] = [16, super::process::MOST_FOR_A_CALLER];
const RESTED: Duration = Duration::from_secs(60);

pub struct Slot {
    pub era: Era,
    pub last_use: LastUse,
    /// The latest of each list that was asked for, for when the server is slow.
    pub lists: Mutex<HashMap<List, Option<Arc<Vec<Message>>>>>,
    pub upstream: Arc<Upstream>,
    hello: Arc<Hello>,
    connection: ArcSwapOption<Connection>,
    opening: tokio::sync::Mutex<Backoff>,
    wishes: Mutex<Wishes>,
    retired: AtomicBool,
    pool: Pool,
    /// It is in another slot's pool.
    is_spare: bool,
}

impl Slot {
    pub fn new(upstream: &Arc<Upstream>, era: Era, hello: Hello) -> Arc<Self> {
        Self::with_hello(upstream, era, Arc::new(hello), false)
    }

    fn with_hello(upstream: &Arc<Upstream>, era: Era, hello: Arc<Hello>, is_spare: bool) -> Arc<Self> {
        let slot = Arc::new(Self {
            era,
            last_use: LastUse::default(),
            lists: Mutex::default(),
            upstream: upstream.clone(),
            hello,
            connection: ArcSwapOption::empty(),
            opening: Default::default(),
            wishes: Mutex::default(),
            retired: AtomicBool::new(false),
            pool: Pool::new(upstream.pool),
            is_spare,
        });
        upstream.slots.lock().push(Arc::downgrade(&slot));
        slot
    }

    pub fn server(&self) -> &str {
        &self.upstream.name
    }

    /// The client capabilities that its links declare, as JSON.
    pub fn capabilities(&self) -> &str {
        &self.hello.capabilities
    }

    pub fn current(&self) -> Option<Arc<Connection>> {
        self.connection.load_full().filter(|connection| !connection.link.is_broken())
    }

    pub async fn connect(&self) -> Result<Arc<Connection>, Failure> {
        self.last_use.touch();
        match self.current() {
            Some(connection) => Ok(connection),
            None => Box::pin(self.reconnect()).await,
        }
    }

    pub fn unsolicited(&self) -> mpsc::Receiver<Unsolicited> {
        self.hello.audience.join()
    }

    /// Tells its listeners that a list has changed, as if the server had.
    pub fn announce(&self, notice: Notice) {
        if let Ok(message) = Message::from_server(envelope::notification(notice, None)) {
            self.hello.audience.send(&Unsolicited { message: Arc::new(message), link: Weak::new() });
        }
    }

    /// A link that nothing has used for `idle` is closed, and opened again when needed.
    pub(super) fn tend(self: Arc<Self>, idle: Duration) {
        let idle = if self.is_spare { idle.min(IDLE_FOR_A_SPARE) } else { idle };
        if self.last_use.idle() > idle && self.current().is_none_or(|connection| connection.link.is_free()) {
            self.connection.store(None);
            self.lists.lock().clear();
        } else if self.current().is_none() && self.is_awaited() && self.opening.try_lock().is_ok() {
            tokio::spawn(async move { self.reconnect().await.map(drop) });
        }
    }

    pub(super) fn retire(&self) {
        self.retired.store(true, Relaxed);
        self.disconnect();
    }

    pub(super) fn disconnect(&self) {
        self.connection.store(None);
    }

    /// Whether a client would miss updates while there is no link.
    fn is_awaited(&self) -> bool {
        let wishes = self.wishes.lock();
        let was_running = !self.upstream.is_process() || self.connection.load().is_some();
        let has_listener = !self.hello.audience.is_empty();
        has_listener
            && !self.retired.load(Relaxed)
            && (!wishes.uris.is_empty() || (wishes.listening && !self.hello.for_session && was_running))
    }

    async fn reconnect(&self) -> Result<Arc<Connection>, Failure> {
        let mut backoff = self.opening.lock().await;
        if let Some(connection) = self.current() {
            return Ok(connection);
        }
        match self.connection.swap(None) {
            Some(old) if old.link.was_killed() => {}
            Some(old) if old.opened.elapsed() < SETTLED => backoff.record(Failure::unreachable("it keeps stopping")),
            Some(_) => *backoff = Backoff::default(),
            None => {}
        }
        backoff.wait().await?;
        let connection = Arc::new(self.open(&Grant::default()).await.inspect_err(|failure| {
            self.log_unreachable(failure);
            backoff.record(failure.clone());
        })?);
        self.renew_subscriptions(&connection).await;
        if !self.retired.load(Relaxed) {
            self.connection.store(Some(connection.clone()));
        }
        Ok(connection)
    }

    fn log_unreachable(&self, failure: &Failure) {
        // A refusal quotes the call's grant, and only a first line is exported.
        let gap = if matches!(failure, Failure::Refused(_)) { "\n  " } else { " " };
        let failure = crate::terminal::printable(&failure.to_string());
        tracing::warn!(server = self.server(), "cannot reach the server:{gap}{failure}{}", self.upstream.last_words());
    }

    async fn open(&self, grant: &Grant) -> Result<Connection, Failure> {
        if self.upstream.is_process() {
            self.make_room();
        }
        let connection = Connection::new(Link::open(&self.upstream, self.era, &self.hello, grant).await?.0);
        let level = self.wishes.lock().level;
        if let Some(level) = level {
            tell_level(&connection.link, level).await;
        }
        Ok(connection)
    }

    /// Ends the caller's least recently used process of this server, if it has its fill.
    fn make_room(&self) {
        // A task with leases has a sign-in of its own, which shares this with its caller's.
        let caller = |slot: &Self| slot.hello.sign_in.as_ref().map(|sign_in| Arc::as_ptr(&sign_in.jwt));
        let others = self
            .upstream
            .live_slots()
            .into_iter()
            .filter(|slot| caller(slot) == caller(self) && !std::ptr::eq(&**slot, self));
        let (running, rest): (Vec<_>, Vec<_>) = others.partition(|slot| slot.current().is_some());
        let count = running.len() + rest.iter().filter(|slot| slot.opening.try_lock().is_err()).count();
        let [plenty, most] = PROCESSES_FOR_A_CALLER;
        // One with a request in flight would run on regardless.
        let is_free = |slot: &&Arc<Self>| slot.current().is_some_and(|connection| connection.link.is_free());
        let oldest = running.iter().filter(is_free).max_by_key(|slot| slot.last_use.idle());
        if let Some(oldest) =
            oldest.filter(|oldest| count >= most || (count >= plenty && oldest.last_use.idle() > RESTED))
        {
            oldest.connection.store(None);
        }
    }
}
