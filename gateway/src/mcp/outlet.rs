//! Messages on their way to a client, in order, on one stream of events.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use warden_wire::sse;

const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Bytes that may wait for a slow client before notifications are dropped and questions refused. Replies never are.
const BACKLOG: usize = 4 << 20;

/// Bytes of sent events that are kept for a client that resumes.
const REPLAY: usize = 64 << 10;

#[derive(Default)]
pub struct Outlet {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    events: VecDeque<Bytes>,
    /// The numbers of the first event that is kept, and of the first that is not yet sent.
    first: usize,
    unsent: usize,
    sent_bytes: usize,
    unsent_bytes: usize,
    closed: Option<Instant>,
    /// Counts readers. Only the latest is served.
    generation: u64,
    attached: bool,
}

struct Reader {
    outlet: Arc<Outlet>,
    generation: u64,
    /// What its events' ids start with, if the stream can be resumed.
    stream: Option<u64>,
}

impl Outlet {
    pub fn push(&self, message: String) {
        let event = Bytes::from(sse::encode(message));
        self.update(|state| {
            state.unsent_bytes += event.len();
            state.events.push_back(event);
        });
    }

    pub fn notify(&self, message: String) {
        if !self.is_backed_up() {
            self.push(message);
        }
    }

    pub fn is_backed_up(&self) -> bool {
        self.state.lock().unsent_bytes >= BACKLOG
    }

    /// Puts an empty event first, so that a client has an id to resume from.
    pub fn prime(&self) {
        let mut state = self.state.lock();
        state.unsent_bytes += sse::PRIMING.len();
        state.events.push_front(Bytes::from_static(sse::PRIMING));
    }

    pub fn close(&self, last: Option<String>) {
        last.into_iter().for_each(|message| self.push(message));
        self.update(|state| state.closed = Some(Instant::now()));
    }

    pub fn is_silent(&self) -> bool {
        let state = self.state.lock();
        state.first + state.events.len() == 0
    }

    pub fn closed_for(&self) -> Option<Duration> {
        self.state.lock().closed.map(|closed| closed.elapsed())
    }

    /// Whether it has closed with nothing after this event.
    pub fn ends_at(&self, event: usize) -> bool {
        let state = self.state.lock();
        state.closed.is_some() && event.saturating_add(1) >= state.first + state.events.len()
    }

    pub fn is_attached(&self) -> bool {
        self.state.lock().attached
    }

    pub async fn has_spoken(&self) {
        self.until(|state| (!state.events.is_empty()).then_some(())).await;
    }

    /// Resolves once a reader has come and gone.
    pub async fn abandoned(&self) {
        self.until(|state| (state.generation > 0 && !state.attached).then_some(())).await;
    }

    /// The stream's bytes, from after event `resume_after` if that is given. It ends any earlier reader.
    pub fn reader(
        self: &Arc<Self>,
        stream: Option<u64>,
        resume_after: Option<usize>,
    ) -> impl Stream<Item = Bytes> + use<> {
        let generation = self.update(|state| {
            while resume_after.is_some_and(|after| state.unsent > state.first.max(after.saturating_add(1))) {
                state.unsent -= 1;
                let size = state.events[state.unsent - state.first].len();
                (state.sent_bytes, state.unsent_bytes) = (state.sent_bytes - size, state.unsent_bytes + size);
            }
            (state.generation, state.attached) = (state.generation + 1, true);
            state.generation
        });
        let reader = Reader { outlet: self.clone(), generation, stream };
        stream::unfold(reader, async |reader| Some((stream::iter(reader.next().await?.into_iter().flatten()), reader)))
            .flatten()
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let output = change(&mut self.state.lock());
        self.changed.notify_waiters();
        output
    }

    async fn until<T>(&self, check: impl Fn(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check(&mut self.state.lock()) {
                return found;
            }
            changed.await;
        }
    }
}

impl Reader {
    /// An event's id and the event, or a comment when there has been nothing to say.
    async fn next(&self) -> Option<[Option<Bytes>; 2]> {
        let next = self.outlet.until(|state| match state.generation == self.generation {
            true => state.take(self.stream.is_some()).map(Some).or(state.closed.map(|_| None)),
            false => Some(None),
        });
        let Ok(next) = tokio::time::timeout(KEEP_ALIVE, next).await else {
            return Some([None, Some(Bytes::from_static(sse::KEEP_ALIVE))]);
        };
        let (number, event) = next?;
        Some([self.stream.map(|stream| sse::id(&format!("{stream}-{number}")).into()), Some(event)])
    }
}

impl State {
    fn take(&mut self, keep: bool) -> Option<(usize, Bytes)> {
        let event = self.events.get(self.unsent - self.first)?.clone();
        // The newest is always kept, as it may be the reply.
        while self.first < self.unsent && (!keep || self.sent_bytes > REPLAY) {
            self.sent_bytes -= self.events.pop_front()?.len();
            self.first += 1;
        }
        (self.sent_bytes, self.unsent_bytes) = (self.sent_bytes + event.len(), self.unsent_bytes - event.len());
        self.unsent += 1;
        Some((self.unsent - 1, event))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.outlet.update(|state| state.attached &= state.generation != self.generation);
    }
}
