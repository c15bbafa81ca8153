//! A listener's connections. When there are too many, one that serves no signed-in request is closed.
//!
//! Refusing the newcomer instead would let anyone who can open a socket lock every caller out.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{DESCRIPTORS, count_shed};

pub(super) const NAME: &str = "connections";

pub static AGENTS: LazyLock<Connections> = LazyLock::new(|| Connections::new(*DESCRIPTORS / 16 * 13));
pub static ADMIN: LazyLock<Connections> = LazyLock::new(|| Connections::new((*DESCRIPTORS / 64).max(16)));

const MOST_STRANGERS: usize = 16_384;
const MOST_HEAVY: usize = 512;
/// A connection that sends more bytes than this before it signs in is heavy.
const LIGHT: usize = 32 << 10;

pub struct Connections {
    most: usize,
    /// The length of the lists, to be read without their lock.
    open: AtomicUsize,
    lists: Mutex<Lists>,
}

/// Each by order of arrival.
#[derive(Default)]
struct Lists {
    /// They have never signed in.
    strangers: List,
    heavy: List,
    known: List,
    arrivals: u64,
    /// Where the last search of `known` ended.
    hand: u64,
    lent: usize,
}

type List = BTreeMap<u64, Arc<Visitor>>;

/// One connection.
pub struct Visitor {
    pub closing: CancellationToken,
    connections: &'static Connections,
    number: u64,
    is_known: AtomicBool,
    is_busy: AtomicBool,
    /// Since the hand last passed it.
    was_used: AtomicBool,
    /// Since it last signed in.
    bytes_read: AtomicUsize,
}

/// Keeps a connection in the lists.
pub struct Presence(pub Arc<Visitor>);

/// Descriptors that connections have to do without.
pub struct Loan(&'static Connections, usize);

impl Connections {
    fn new(most: usize) -> Self {
        Self { most, open: AtomicUsize::new(0), lists: Mutex::default() }
    }

    pub fn open(&self) -> usize {
        self.open.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.change(|lists| lists.len() + lists.lent >= self.most)
    }

    pub fn admit(&'static self, closing: CancellationToken) -> Presence {
        self.change(|lists| {
            lists.arrivals += 1;
            let visitor = Arc::new(Visitor {
                closing,
                connections: self,
                number: lists.arrivals,
                is_known: AtomicBool::new(false),
                is_busy: AtomicBool::new(false),
                was_used: AtomicBool::new(false),
                bytes_read: AtomicUsize::new(0),
            });
            lists.strangers.insert(visitor.number, visitor.clone());
            Presence(visitor)
        })
    }

    /// For when the system has no descriptor left. Says whether there was one to close.
    pub fn close_one(&self) -> bool {
        self.change(|lists| lists.take_least_missed(self.most).map(close).is_some())
    }

    pub(super) fn lend(&'static self, count: usize) -> Loan {
        self.change(|lists| lists.lent += count);
        Loan(self, count)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Lists) -> T) -> T {
        let mut lists = self.lists.lock();
        let output = change(&mut lists);
        while let Some(surplus) = lists.take_surplus(self.most) {
            close(surplus);
        }
        self.open.store(lists.len(), Relaxed);
        output
    }
}

impl Lists {
    fn len(&self) -> usize {
        self.strangers.len() + self.heavy.len() + self.known.len()
    }

    fn remove(&mut self, number: u64) -> Option<Arc<Visitor>> {
        [&mut self.known, &mut self.strangers, &mut self.heavy].into_iter().find_map(|list| list.remove(&number))
    }

    fn take_surplus(&mut self, most: usize) -> Option<Arc<Visitor>> {
        if self.heavy.len() > MOST_HEAVY.min(most / 4) {
            take_oldest(&mut self.heavy)
        } else if self.strangers.len() > MOST_STRANGERS {
            take_oldest(&mut self.strangers)
        } else if self.len() + self.lent > most {
            self.take_least_missed(most)
        } else {
            None
        }
    }

    /// Every connection starts as a stranger, so a few of those are spared, or newcomers would only close each other.
    fn take_least_missed(&mut self, most: usize) -> Option<Arc<Visitor>> {
        let idle = if self.strangers.len() <= most / 16 { self.take_idle() } else { None };
        idle.or_else(|| take_oldest(&mut self.strangers)).or_else(|| take_oldest(&mut self.heavy))
    }

    /// Goes round twice, as one that was used lately gets a second chance.
    fn take_idle(&mut self) -> Option<Arc<Visitor>> {
        let lap = self.known.range(self.hand..).chain(self.known.range(..self.hand)).map(|(_, visitor)| visitor);
        let idle = lap.clone().chain(lap).find(|visitor| !visitor.is_busy() && !visitor.was_used.swap(false, Relaxed));
        self.hand = idle?.number;
        self.known.remove(&self.hand)
    }
}

impl Visitor {
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    /// From now until [`Self::rest`], it is not closed to make room.
    pub fn sign_in(&self) {
        self.is_busy.store(true, Relaxed);
        self.was_used.store(true, Relaxed);
        self.bytes_read.store(0, Relaxed);
        if !self.is_known.load(Relaxed) {
            self.is_known.store(true, Relaxed);
            self.move_to(|lists| &mut lists.known);
        }
    }

    pub fn rest(&self) {
        self.is_busy.store(false, Relaxed);
    }

    /// Only its own task calls this.
    pub fn has_read(&self, count: usize) {
        let before = self.bytes_read.load(Relaxed);
        if before <= LIGHT && !self.is_busy() {
            self.bytes_read.store(before + count, Relaxed);
            if before + count > LIGHT {
                self.is_known.store(false, Relaxed);
                self.move_to(|lists| &mut lists.heavy);
            }
        }
    }

    fn move_to(&self, list: impl FnOnce(&mut Lists) -> &mut List) {
        self.connections.change(|lists| {
            if let Some(visitor) = lists.remove(self.number) {
                list(lists).insert(self.number, visitor);
            }
        });
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.connections.change(|lists| lists.remove(self.0.number));
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.change(|lists| lists.lent -= self.1);
    }
}

fn take_oldest(list: &mut List) -> Option<Arc<Visitor>> {
    list.pop_first().map(|(_, visitor)| visitor)
}

fn close(visitor: Arc<Visitor>) {
    count_shed(NAME, 1);
    visitor.closing.cancel();
}
