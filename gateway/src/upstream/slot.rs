//! One client's place at one server. It outlives the links that fill it.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use parking_lot::{Mutex, RwLock};
use tokio::sync::mpsc;
use warden_model::json::quoted;
use warden_wire::{Era, List, LogLevel, Message, Notice, Plain, envelope};

use super::{Connection, Failure, Hello, Link, Unsolicited, Upstream};
use crate::{detach, idle::LastUse};

/// A link that breaks sooner than this after opening counts as a failed start.
const SETTLED: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// A request waits this long for a restart. Past that, it is refused at once.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Past the first number, a caller's processes of one server end once they have rested. Past the second, regardless.
const PROCESSES_FOR_A_CALLER: [usize; 2] = [16, super::process::MOST_FOR_A_CALLER];
const RESTED: Duration = Duration::from_secs(60);

const SLOTS_FOR_A_SERVER: usize = 8;
pub const MOST_SUBSCRIPTIONS: usize = 1024;

pub struct Slot {
    pub era: Era,
    pub last_use: LastUse,
    /// The latest of each list that was asked for, for when the server is slow.
    pub lists: Mutex<HashMap<List, Option<Arc<Vec<Message>>>>>,
    upstream: Arc<Upstream>,
    hello: Arc<Hello>,
    connection: ArcSwapOption<Connection>,
    opening: tokio::sync::Mutex<Backoff>,
    wishes: Mutex<Wishes>,
    retired: AtomicBool,
}

/// The slots of one session or one caller, by server.
#[derive(Default)]
pub struct Slots(RwLock<HashMap<String, Vec<Arc<Slot>>>>);

/// What each new link has to be told again.
#[derive(Clone, Default)]
struct Wishes {
    level: Option<LogLevel>,
    uris: BTreeSet<String>,
    /// How many of a caller's `subscriptions/listen` requests want each URI.
    holders: HashMap<String, usize>,
    listening: bool,
}

/// Keeps a shared slot's subscriptions for as long as one listener wants them.
pub struct Hold {
    pub slot: Arc<Slot>,
    pub uris: Vec<String>,
}

#[derive(Default)]
struct Backoff {
    failures: u32,
    last: Option<(Instant, Failure)>,
}

impl Slot {
    pub fn new(upstream: &Arc<Upstream>, era: Era, hello: Hello) -> Arc<Self> {
        let slot = Arc::new(Self {
            era,
            last_use: LastUse::default(),
            lists: Mutex::default(),
            upstream: upstream.clone(),
            hello: Arc::new(hello),
            connection: ArcSwapOption::empty(),
            opening: Default::default(),
            wishes: Mutex::default(),
            retired: AtomicBool::new(false),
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

    pub fn is_subscribed(&self, uri: &str) -> bool {
        self.wishes.lock().uris.contains(uri)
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
            return Err(Failure::unreachable("a client may subscribe to 1024 of its resources at most"));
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

    pub fn hold(self: Arc<Self>, uris: Vec<String>) -> Hold {
        uris.iter().for_each(|uri| *self.wishes.lock().holders.entry(uri.clone()).or_default() += 1);
        Hold { slot: self, uris }
    }

    /// Whether a reload has left a client's subscriptions here with no server.
    pub fn is_stranded(&self) -> bool {
        self.retired.load(Relaxed) && !self.wishes.lock().uris.is_empty()
    }

    pub async fn set_level(&self, level: LogLevel) {
        self.wishes.lock().level = Some(level);
        if let Some(connection) = self.current() {
            tell_level(&connection.link, level).await;
        }
    }

    pub fn wish_level(&self, level: Option<LogLevel>) {
        self.wishes.lock().level = level;
    }

    pub(super) fn tend(self: Arc<Self>, idle: Duration) {
        if self.last_use.idle() > idle {
            self.connection.store(None);
            self.lists.lock().clear();
        } else if self.current().is_none() && self.is_awaited() && self.opening.try_lock().is_ok() {
            tokio::spawn(async move { self.reconnect().await.map(drop) });
        }
    }

    pub(super) fn retire(&self) {
        self.retired.store(true, Relaxed);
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
            Some(old) if old.opened.elapsed() < SETTLED => backoff.record(Failure::unreachable("it keeps stopping")),
            Some(_) => *backoff = Backoff::default(),
            None => {}
        }
        backoff.wait().await?;
        let connection = Arc::new(self.open().await.inspect_err(|failure| {
            tracing::warn!(server = self.server(), "cannot reach the server: {failure}{}", self.upstream.last_words());
            backoff.record(failure.clone());
        })?);
        if !self.retired.load(Relaxed) {
            self.connection.store(Some(connection.clone()));
        }
        Ok(connection)
    }

    async fn open(&self) -> Result<Connection, Failure> {
        if self.upstream.is_process() {
            self.make_room();
        }
        let connection = Connection::new(Link::open(&self.upstream, self.era, &self.hello).await?.0);
        let wishes = self.wishes.lock().clone();
        if let Some(level) = wishes.level {
            tell_level(&connection.link, level).await;
        }
        for uri in wishes.uris.iter().filter(|_| self.era == Era::Legacy) {
            // A resource that has gone must not cost the client the whole link.
            let _ = connection.link.ask(Plain::Subscribe, &uri_params(uri)).await;
        }
        if connection.link.borrows_questions() {
            connection.listen(wishes.uris_as_json()).await;
        } else if wishes.listening {
            drop(connection.listen(wishes.uris_as_json()));
        }
        Ok(connection)
    }

    /// Ends the caller's least recently used process of this server, if it has its fill.
    fn make_room(&self) {
        let caller = |slot: &Self| slot.hello.sign_in.as_ref().map(Arc::as_ptr);
        let others = self
            .upstream
            .live_slots()
            .into_iter()
            .filter(|slot| caller(slot) == caller(self) && !std::ptr::eq(&**slot, self));
        let (running, rest): (Vec<_>, Vec<_>) = others.partition(|slot| slot.current().is_some());
        let count = running.len() + rest.iter().filter(|slot| slot.opening.try_lock().is_err()).count();
        let [plenty, most] = PROCESSES_FOR_A_CALLER;
        // One with a request in flight would run on regardless.
        let is_free =
            |slot: &&Arc<Self>| slot.current().is_some_and(|connection| connection.link.waiters.has_no_client());
        let oldest = running.iter().filter(is_free).max_by_key(|slot| slot.last_use.idle());
        if let Some(oldest) =
            oldest.filter(|oldest| count >= most || (count >= plenty && oldest.last_use.idle() > RESTED))
        {
            oldest.connection.store(None);
        }
    }
}

impl Slots {
    /// The slot at `upstream` that `fits`, if there is one.
    pub fn find(&self, upstream: &Arc<Upstream>, fits: impl Fn(&Slot) -> bool) -> Option<Arc<Slot>> {
        self.0
            .read()
            .get(&upstream.name)?
            .iter()
            .find(|slot| Arc::ptr_eq(&slot.upstream, upstream) && fits(slot))
            .cloned()
    }

    pub fn find_or_add(
        &self,
        upstream: &Arc<Upstream>,
        fits: impl Fn(&Slot) -> bool,
        new: impl FnOnce() -> Arc<Slot>,
    ) -> Arc<Slot> {
        if let Some(slot) = self.find(upstream, &fits) {
            return slot;
        }
        let mut by_server = self.0.write();
        let slots = by_server.entry(upstream.name.clone()).or_default();
        if let Some(slot) = slots.iter().find(|slot| Arc::ptr_eq(&slot.upstream, upstream) && fits(slot)) {
            return slot.clone();
        }
        let slot = new();
        // A reload that replaces the server keeps the client's subscriptions.
        for old in slots.extract_if(.., |old| old.retired.load(Relaxed) && fits(old)) {
            slot.wishes.lock().uris.extend(old.wishes.lock().uris.iter().cloned());
        }
        if slots.len() == SLOTS_FOR_A_SERVER {
            slots.remove(0);
        }
        slots.push(slot.clone());
        slot
    }

    pub fn all(&self) -> Vec<Arc<Slot>> {
        self.0.read().values().flatten().cloned().collect()
    }

    pub fn clear(&self) {
        self.0.write().clear();
    }
}

impl Drop for Hold {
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

impl Backoff {
    fn record(&mut self, failure: Failure) {
        let delay =
            self.failures.checked_sub(1).map_or(Duration::ZERO, |doublings| FIRST_BACKOFF * (1 << doublings.min(8)));
        self.failures += 1;
        self.last = Some((Instant::now() + delay.min(LONGEST_BACKOFF), failure));
    }

    async fn wait(&self) -> Result<(), Failure> {
        let Some((retry_at, failure)) = &self.last else { return Ok(()) };
        let remaining = retry_at.saturating_duration_since(Instant::now());
        if remaining > LONGEST_WAIT {
            return Err(Failure::Unreachable(format!(
                "{failure}; Warden will try it again in {} s",
                remaining.as_secs() + 1
            )));
        }
        tokio::time::sleep(remaining).await;
        Ok(())
    }
}

async fn tell_level(link: &Arc<Link>, level: LogLevel) {
    if link.era == Era::Legacy {
        // A server may have no logging. Warden filters by level too.
        let _ = link.ask(Plain::SetLevel, &format!(r#"{{"level":"{}"}}"#, level.name())).await;
    }
}

fn uri_params(uri: &str) -> String {
    format!(r#"{{"uri":{}}}"#, quoted(uri))
}
