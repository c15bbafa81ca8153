//! Sessions of the legacy era. They hold no authority: limits and taint belong to the task.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::Stream;
use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;
use warden_model::json::{Document, Json};
use warden_wire::{LogLevel, Revision, sse};

use super::{Outlet, questions::Asked, server_tasks::TaskProgress};
use crate::{idle::LastUse, random, store::Task, telemetry::Lifetime, upstream::Slots};

/// For one caller. Past it, the one that has been idle longest ends.
const MOST_SESSIONS: usize = 16_384;

/// Finished streams that can still be resumed, and for how long.
const MOST_FINISHED_STREAMS: usize = 16;
const FINISHED_STREAM_LIFE: Duration = Duration::from_secs(120);

/// The number of the stream that a GET opens.
const OWN_STREAM: u64 = 0;

#[derive(Default)]
pub struct Sessions(RwLock<HashMap<String, Arc<Session>>>);

pub struct Session {
    pub id: String,
    /// For messages that belong to no request.
    pub outlet: Arc<Outlet>,
    pub(super) slots: Slots,
    pub(super) asked: Asked,
    pub(super) task_progress: TaskProgress,
    pub(super) handshake: OnceLock<Handshake>,
    pub(super) log_level: Mutex<Option<LogLevel>>,
    task: Arc<Task>,
    server: Option<String>,
    last_use: LastUse,
    _lifetime: Lifetime,
    counter: AtomicU64,
    streams: Mutex<BTreeMap<u64, Arc<Outlet>>>,
    /// Requests in flight. Some clients give them all the same id.
    requests: Mutex<HashMap<u64, (String, oneshot::Sender<()>)>>,
}

pub(super) struct Handshake {
    pub revision: Revision,
    pub capabilities: Document,
    pub client_info: Option<String>,
}

struct InFlight<'a>(&'a Session, u64);

impl Sessions {
    pub fn open(&self, task: &Arc<Task>, server: Option<&str>) -> Arc<Session> {
        let session = Arc::new(Session {
            id: random::id(),
            outlet: Arc::default(),
            slots: Slots::default(),
            asked: Asked::default(),
            task_progress: TaskProgress::default(),
            handshake: OnceLock::new(),
            log_level: Mutex::default(),
            task: task.clone(),
            server: server.map(str::to_owned),
            last_use: LastUse::default(),
            _lifetime: Lifetime::of_client(),
            counter: AtomicU64::new(OWN_STREAM + 1),
            streams: Mutex::default(),
            requests: Mutex::default(),
        });
        let mut sessions = self.0.write();
        if sessions.len() == MOST_SESSIONS
            && let Some(oldest) = sessions.values().max_by_key(|session| session.last_use.idle()).cloned()
        {
            sessions.remove(&oldest.id);
            oldest.end();
        }
        sessions.insert(session.id.clone(), session.clone());
        session
    }

    pub fn find(&self, id: &str, task: &Arc<Task>, server: Option<&str>) -> Option<Arc<Session>> {
        let session = self
            .0
            .read()
            .get(id)
            .filter(|session| Arc::ptr_eq(&session.task, task) && session.server.as_deref() == server)?
            .clone();
        session.last_use.touch();
        Some(session)
    }

    pub fn end(&self, session: &Session) {
        self.0.write().remove(&session.id);
        session.end();
    }

    /// Ends the sessions of tasks that have closed.
    pub fn drop_closed(&self) {
        self.0
            .write()
            .extract_if(|_, session| session.task.closed.is_cancelled())
            .for_each(|(_, session)| session.end());
    }

    /// Says whether any are left.
    pub fn sweep(&self, idle: Duration) -> bool {
        self.drop_closed();
        let mut sessions = self.0.write();
        sessions.values().for_each(|session| session.tidy());
        sessions.extract_if(|_, session| session.last_use.idle() > idle).for_each(|(_, session)| session.end());
        !sessions.is_empty()
    }
}

impl Session {
    /// The stream that `last_event` was on, from there on, or else the session's own.
    pub fn reader(&self, last_event: Option<&str>, resumable: bool) -> Option<impl Stream<Item = Bytes> + use<>> {
        let Some(last_event) = last_event else {
            return Some(self.outlet.reader(resumable.then_some(OWN_STREAM), None));
        };
        let (stream, outlet, number) = self.find_event(last_event)?;
        Some(outlet.reader(Some(stream), Some(number)))
    }

    pub fn has_ended_at(&self, last_event: &str) -> bool {
        self.find_event(last_event).is_some_and(|(_, outlet, number)| outlet.ends_at(number))
    }

    /// What a GET's stream starts with. Clients forget `last_event` unless the new stream repeats it, and would then
    /// come back for the session's own stream in place of this one.
    pub fn opening(&self, last_event: Option<&str>) -> Bytes {
        match last_event.filter(|_| self.takes_empty_events()) {
            Some(id) => [&sse::id(id), sse::PRIMING].concat().into(),
            None => Bytes::from_static(sse::KEEP_ALIVE),
        }
    }

    /// None until `initialize` has succeeded.
    pub fn revision(&self) -> Option<Revision> {
        Some(self.handshake.get()?.revision)
    }

    /// Reads a request's stream, and keeps it for a client that has to reconnect.
    pub fn resumable(&self, outlet: &Arc<Outlet>) -> impl Stream<Item = Bytes> + use<> {
        if self.takes_empty_events() {
            outlet.prime();
        }
        let (number, mut streams) = (self.next_number(), self.streams.lock());
        let surplus = streams
            .values()
            .filter(|stream| stream.closed_for().is_some())
            .count()
            .saturating_sub(MOST_FINISHED_STREAMS);
        streams.extract_if(.., |_, stream| stream.closed_for().is_some()).take(surplus).for_each(drop);
        streams.insert(number, outlet.clone());
        outlet.reader(Some(number), None)
    }

    pub(super) fn capabilities(&self) -> Option<Json<'_>> {
        Some(self.handshake.get()?.capabilities.root())
    }

    pub(super) fn client_info(&self) -> Option<&str> {
        self.handshake.get()?.client_info.as_deref()
    }

    pub(super) fn log_level(&self) -> Option<LogLevel> {
        *self.log_level.lock()
    }

    pub(super) async fn unless_cancelled<T>(&self, id: &str, work: impl Future<Output = T>) -> Option<T> {
        let ((cancel, cancelled), in_flight) = (oneshot::channel(), InFlight(self, self.next_number()));
        self.requests.lock().insert(in_flight.1, (id.to_owned(), cancel));
        tokio::select! {
            biased;
            output = work => Some(output),
            _ = cancelled => None,
        }
    }

    /// Resolves once its requests have ended and their replies have had a moment to leave.
    pub(super) async fn drained(&self) {
        while !self.requests.lock().is_empty() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }

    /// If several requests have this id, nothing says which is meant, so none is cancelled.
    pub(super) fn cancel(&self, id: &str) {
        let mut requests = self.requests.lock();
        if requests.values().filter(|request| request.0 == id).count() == 1 {
            requests.retain(|_, request| request.0 != id);
        }
    }

    /// Earlier clients take one for a malformed message.
    fn takes_empty_events(&self) -> bool {
        self.revision() >= Some(Revision::LATEST_LEGACY)
    }

    /// An event's stream, with that stream's outlet, and its number there.
    fn find_event(&self, id: &str) -> Option<(u64, Arc<Outlet>, usize)> {
        let (stream, number) = id.split_once('-')?;
        let stream = stream.parse().ok()?;
        let outlet = if stream == OWN_STREAM { self.outlet.clone() } else { self.streams.lock().get(&stream)?.clone() };
        Some((stream, outlet, number.parse().ok()?))
    }

    fn next_number(&self) -> u64 {
        self.counter.fetch_add(1, Relaxed)
    }

    /// An open stream shows that the client is still there, so its task and its processes stay too.
    fn tidy(&self) {
        self.streams.lock().retain(|_, stream| stream.closed_for().is_none_or(|time| time < FINISHED_STREAM_LIFE));
        if self.outlet.is_attached() {
            self.last_use.touch();
            self.task.family.last_use.touch();
            self.slots.all().iter().for_each(|slot| slot.last_use.touch());
        }
    }

    fn end(&self) {
        self.outlet.close(None);
        self.requests.lock().clear();
        self.asked.clear();
        self.slots.clear();
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.requests.lock().remove(&self.1);
    }
}
