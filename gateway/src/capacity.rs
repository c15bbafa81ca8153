//! What the gateway has room for, and each caller's share of that.
//!
//! A caller may take seven eighths of what the others have left, so a newcomer finds room beside one that takes all
//! that it can. `docs/limits.md` has the figures.

mod connections;
mod per_caller;

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

pub use connections::{ADMIN, AGENTS, Connections, Loan, Presence, Visitor};
pub use per_caller::PerCaller;
use rustix::process::{Resource::Nofile, getrlimit};
use tokio::sync::Semaphore;

use crate::telemetry::{self, Counter};

/// Connections get 13/16 of these, requests' connections to servers 1/8, and files and the admin port the rest.
static DESCRIPTORS: LazyLock<usize> =
    LazyLock::new(|| getrlimit(Nofile).current.unwrap_or(u64::MAX).clamp(64, 1 << 17) as usize);

const LEAST_MEMORY: usize = 512 << 20;
const MOST_REQUESTS: usize = 8192;

/// A caller's small requests that may start in one round of the scheduler, and the bytes that count as one more.
const TURNS: usize = 32;
const BYTES_FOR_A_TURN: usize = 64 << 10;
/// With no more connections than this, no caller can make a round long with small requests.
const FEW_CONNECTIONS: usize = 256;

static TAKEN: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
static SHED: Counter = Counter::new("warden.shed", "What was refused, withheld or closed for want of room");

#[derive(Clone, Copy, Debug)]
enum Resource {
    /// In bytes.
    Requests,
    /// In bytes.
    Replies,
    /// In descriptors.
    Streams,
}

/// What one caller has taken.
pub struct Account {
    taken: [AtomicUsize; 3],
    turns: Semaphore,
}

/// Room that is given back when this is dropped.
pub struct Claim {
    account: Arc<Account>,
    resource: Resource,
    amount: usize,
    total: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("{} too many {}", if self.is_callers_own { "this caller has" } else { "the gateway has" }, self.resource.excess())]
pub struct Full {
    resource: Resource,
    /// It has taken more than all the others.
    pub is_callers_own: bool,
}

impl Account {
    /// For a request with a body of `size` bytes. `largest` is `max_message_size`.
    pub fn request(self: &Arc<Self>, size: usize, largest: usize) -> Result<Claim, Full> {
        let total = memory(largest);
        // Early, as a refused request loses nothing and a withheld reply does.
        if self.taken[Resource::Replies as usize].load(Relaxed) > total / 4 {
            return Err(Full::of_replies());
        }
        self.claim(Resource::Requests, least_weight(total) + size.min(largest), total)
    }

    /// For a reply of `size` bytes, until its client has read it.
    pub fn reply(self: &Arc<Self>, size: usize, largest: usize) -> Result<Claim, Full> {
        let total = memory(largest);
        self.claim(Resource::Replies, size.max(least_weight(total)), total)
    }

    /// For a client's stream that belongs to no call.
    pub fn stream(self: &Arc<Self>) -> Result<Claim, Full> {
        self.streams(1)
    }

    /// For the streams or pipes that a link keeps open to its server.
    pub fn link(self: &Arc<Self>, descriptors: usize) -> Result<(Claim, Loan), Full> {
        Ok((self.streams(descriptors).map_err(Full::counted)?, AGENTS.lend(descriptors)))
    }

    /// The scheduler is fair to connections. This makes it fair to callers, however many connections each has.
    pub async fn take_turn(&self, size: usize) {
        if size >= BYTES_FOR_A_TURN || AGENTS.open() > FEW_CONNECTIONS {
            let _turn = self.turns.acquire_many(TURNS.min(1 + size / BYTES_FOR_A_TURN) as u32).await;
            tokio::task::yield_now().await;
        }
    }

    fn streams(self: &Arc<Self>, count: usize) -> Result<Claim, Full> {
        self.claim(Resource::Streams, count, *DESCRIPTORS / 8 * 5)
    }

    fn claim(self: &Arc<Self>, resource: Resource, amount: usize, total: usize) -> Result<Claim, Full> {
        let mut claim = Claim { account: self.clone(), resource, amount: 0, total };
        claim.grow(amount).map(|()| claim)
    }
}

impl Default for Account {
    fn default() -> Self {
        Self { taken: Default::default(), turns: Semaphore::new(TURNS) }
    }
}

impl Claim {
    /// Threads that race here can pass a share by one claim each.
    pub fn grow(&mut self, amount: usize) -> Result<(), Full> {
        let [own, all] = self.counts().map(|count| count.load(Relaxed));
        let others = all.saturating_sub(own);
        if own + amount > self.total.saturating_sub(others) / 8 * 7 {
            return Err(Full { resource: self.resource, is_callers_own: own > others });
        }
        for count in self.counts() {
            count.fetch_add(amount, Relaxed);
        }
        self.amount += amount;
        Ok(())
    }

    fn counts(&self) -> [&AtomicUsize; 2] {
        [&self.account.taken[self.resource as usize], &TAKEN[self.resource as usize]]
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        for count in self.counts() {
            count.fetch_sub(self.amount, Relaxed);
        }
    }
}

impl Full {
    /// For a caller that leaves too much unread.
    pub fn of_replies() -> Self {
        Self { resource: Resource::Replies, is_callers_own: true }
    }

    /// For when something is refused because of it.
    pub fn counted(self) -> Self {
        count_shed(self.resource.name(), 1);
        self
    }
}

impl Resource {
    fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Replies => "replies",
            Self::Streams => "streams",
        }
    }

    fn excess(self) -> &'static str {
        match self {
            Self::Requests => "requests open, or too large ones",
            Self::Replies => "replies unread",
            Self::Streams => "streams and processes open",
        }
    }
}

pub fn publish_metrics() {
    for resource in [Resource::Requests, Resource::Replies, Resource::Streams] {
        count_shed(resource.name(), 0);
    }
    count_shed(connections::NAME, 0);
    telemetry::gauge("warden.connections.open", "Connections on `listen`", || AGENTS.open() as u64);
}

fn count_shed(resource: &'static str, count: u64) {
    SHED.add(count, &[("warden.resource", resource)]);
}

fn memory(largest_message: usize) -> usize {
    LEAST_MEMORY.max(largest_message.saturating_mul(16))
}

/// Each request or reply keeps a connection open, so even the smallest takes this much of `memory`.
fn least_weight(memory: usize) -> usize {
    memory / MOST_REQUESTS.min(*DESCRIPTORS / 8)
}
