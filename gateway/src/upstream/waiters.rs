//! The requests in flight on a link, for messages that do not arrive on their request's own stream.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::mpsc::{self, OwnedPermit};
use warden_wire::{Message, Notice, Shape, meta};

use super::{Failure, link::number};

/// Messages for one request that may wait for its client.
const BACKLOG: usize = 256;

/// A message joins a queue only if a queue that long, of messages of its size, would take no more bytes than this.
const BACKLOG_BYTES: usize = 16 << 20;

/// How long a full backlog may hold up the other requests before its message is dropped.
const PATIENCE: Duration = Duration::from_millis(50);

pub type Delivery = Result<Message, Failure>;

#[derive(Default)]
pub struct Waiters(Mutex<BTreeMap<u64, Waiter>>);

struct Waiter {
    interim: mpsc::Sender<Delivery>,
    /// Room kept in the same queue for the response, which so comes last and is never dropped.
    last: OwnedPermit<Delivery>,
    /// The Warden task whose client is behind it. None for Warden's own requests.
    task: Option<String>,
    /// It is a call, and its client is not busy with an earlier question.
    can_be_asked: bool,
    /// When it was sent, if it is a call.
    called: Option<Instant>,
}

impl Waiters {
    pub fn expect(&self, id: u64, task: Option<&str>, is_call: bool) -> mpsc::Receiver<Delivery> {
        let (interim, queue) = mpsc::channel(BACKLOG);
        if let Ok(last) = interim.clone().try_reserve_owned() {
            let (task, called) = (task.map(str::to_owned), is_call.then(Instant::now));
            self.0.lock().insert(id, Waiter { interim, last, task, can_be_asked: is_call, called });
        }
        queue
    }

    pub fn set_can_be_asked(&self, id: u64, can_be_asked: bool) {
        self.0.lock().entry(id).and_modify(|waiter| waiter.can_be_asked = can_be_asked);
    }

    pub fn has_no_client(&self) -> bool {
        self.0.lock().values().all(|waiter| waiter.task.is_none())
    }

    pub fn oldest_call(&self) -> Option<Instant> {
        self.0.lock().values().find_map(|waiter| waiter.called)
    }

    pub fn forget(&self, id: u64) {
        self.0.lock().remove(&id);
    }

    /// Hands a message to the request that it belongs to, or gives it back.
    pub async fn route(&self, message: Message) -> Option<Message> {
        if message.is_response() {
            // An error with no id is from a server that could not read a request.
            let only = || Some(self.0.lock()).filter(|waiters| waiters.len() == 1)?.keys().next().copied();
            self.finish(if message.id().is_some() { number(message.id()) } else { only() }?, Ok(message));
            return None;
        }
        let addressee = match message.notice() {
            Some(Notice::Progress) => match number(message.get(meta::PROGRESS_TOKEN))? {
                id if self.0.lock().contains_key(&id) => id,
                // An MCP task reports progress after its request has ended.
                _ => return Some(message),
            },
            Some(Notice::Acknowledged) => number(message.get_meta(meta::SUBSCRIPTION_ID))?,
            _ => match self.likeliest() {
                Some(id) => id,
                None => return Some(message),
            },
        };
        self.hand(addressee, message).await
    }

    /// Gives back a question that could not be queued, as its server is owed an answer.
    pub async fn hand(&self, id: u64, message: Message) -> Option<Message> {
        let queue = self.0.lock().get(&id).map(|waiter| waiter.interim.clone());
        // One place is the response's.
        let free = (BACKLOG - 1).saturating_sub(most_ahead_of(&message)).max(1);
        if let Some(queue) = queue
            && let Ok(Ok(mut places)) = tokio::time::timeout(PATIENCE, queue.reserve_many(free)).await
        {
            places.next()?.send(Ok(message));
            return None;
        }
        Some(message).filter(|message| message.shape() == Shape::Request)
    }

    pub fn finish(&self, id: u64, delivery: Delivery) {
        let waiter = self.0.lock().remove(&id);
        if let Some(waiter) = waiter {
            waiter.last.send(delivery);
        }
    }

    pub fn fail_all(&self, failure: &Failure) {
        for waiter in std::mem::take(&mut *self.0.lock()).into_values() {
            waiter.last.send(Err(failure.clone()));
        }
    }

    /// Nothing says which request a log or a question is about. A guess is safe only within one task.
    fn likeliest(&self) -> Option<u64> {
        let waiters = self.0.lock();
        let attended = waiters.iter().filter(|(_, waiter)| waiter.task.is_some());
        let (id, chosen) = attended.clone().max_by_key(|(id, waiter)| (waiter.can_be_asked, **id))?;
        attended.into_iter().all(|(_, waiter)| waiter.task == chosen.task).then_some(*id)
    }
}

/// How many others may be waiting in a queue that this message joins.
pub(super) fn most_ahead_of(message: &Message) -> usize {
    BACKLOG_BYTES / message.text().len().max(1)
}
