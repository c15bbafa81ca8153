//! The gateway's hold on one running tool.

use std::{
    io, mem,
    os::fd::{AsFd, OwnedFd},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::Mutex,
    time::timeout,
};
use warden_model::{Grant, Violation};

use crate::{
    Error, Withdrawn,
    linux::{
        firewall::Alarm,
        protocol::{self, Reply, Request, lost},
    },
};

/// For each request. The executor answers in microseconds unless it is stopped or stuck.
const DEADLINE: Duration = Duration::from_secs(10);

/// Keeps a tool running. Once it is dropped the tool gets a moment to exit, then `SIGTERM`, and then its tree is killed.
/// A tool that holds a grant is killed at once.
#[derive(Debug)]
pub struct Lease {
    socket: AsyncFd<OwnedFd>,
    alarm: Option<Alarm>,
    news: OwnedFd,
    exchange: Mutex<Exchange>,
    has_lapsed: AtomicBool,
}

#[derive(Debug, Default)]
struct Exchange {
    /// A request was cancelled before its reply came.
    is_owed_reply: bool,
    collected: Vec<Violation>,
}

impl Lease {
    pub(crate) fn new(socket: AsyncFd<OwnedFd>, alarm: Option<Alarm>, news: OwnedFd) -> Self {
        Self { socket, alarm, news, exchange: Mutex::default(), has_lapsed: AtomicBool::new(false) }
    }

    /// The grant is in force when this returns, and must be withdrawn before the next. If it is refused, nothing is
    /// open and the process carries on. If this is cancelled, the grant may be in force.
    pub async fn grant(&self, grant: &Grant) -> Result<(), Error> {
        match self.ask(&mut *self.exchange.lock().await, &Request::Grant(grant.clone())).await? {
            Reply::Granted => Ok(()),
            _ => Err(Error::Gone),
        }
    }

    /// When this returns, nothing that was opened under the grant works. A process that started with one is killed.
    pub async fn withdraw(&self) -> Result<Withdrawn, Error> {
        match self.ask(&mut *self.exchange.lock().await, &Request::Withdraw).await? {
            Reply::Withdrawn(outcome) => Ok(outcome),
            _ => Err(Error::Gone),
        }
    }

    /// Those since the last call, with every one that came before the tool's latest answer. The executor is asked only
    /// if there are some.
    pub async fn violations(&self) -> Vec<Violation> {
        let mut exchange = self.exchange.lock().await;
        if exchange.is_owed_reply || self.has_news() {
            let _ = self.ask(&mut exchange, &Request::Collect).await;
        }
        mem::take(&mut exchange.collected)
    }

    /// For when the tool's output has ended. The kernel can kill a tool for a limit before the executor hears of it.
    pub async fn last_violations(&self) -> Vec<Violation> {
        let mut exchange = self.exchange.lock().await;
        let _ = self.ask(&mut exchange, &Request::Collect).await;
        mem::take(&mut exchange.collected)
    }

    /// Kills the tree, with no time to exit by itself. Its violations can still be collected.
    pub fn kill(&self) {
        // It fails only if the executor has gone, and then so has the tree.
        let _ = protocol::write(&self.socket, &Request::Kill, &[]);
    }

    /// Whether the executor let a request go unanswered. Every later one fails at once.
    pub fn has_lapsed(&self) -> bool {
        self.has_lapsed.load(Relaxed)
    }

    /// The executor lowers the alarm only once the journal has the news, so the alarm is read first.
    fn has_news(&self) -> bool {
        self.alarm.as_ref().is_some_and(Alarm::is_raised)
            || poll(&mut [PollFd::new(&self.news, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
    }

    async fn ask(&self, exchange: &mut Exchange, request: &Request) -> Result<Reply, Error> {
        if !self.has_lapsed() {
            if let Ok(reply) = timeout(DEADLINE, self.converse(exchange, request)).await {
                return reply;
            }
            self.has_lapsed.store(true, Relaxed);
            self.kill();
        }
        Err(lost(io::ErrorKind::TimedOut.into()))
    }

    async fn converse(&self, exchange: &mut Exchange, request: &Request) -> Result<Reply, Error> {
        if exchange.is_owed_reply {
            self.reply(exchange).await?;
        }
        protocol::write(&self.socket, request, &[]).map_err(lost)?;
        exchange.is_owed_reply = true;
        match self.reply(exchange).await? {
            Reply::Refused(reason) => Err(Error::Refused(reason)),
            reply => Ok(reply),
        }
    }

    async fn reply(&self, exchange: &mut Exchange) -> Result<Reply, Error> {
        let reply = self.socket.async_io(Interest::READABLE, |socket| protocol::read(socket.as_fd())).await;
        exchange.is_owed_reply = false;
        let mut reply = reply.map_err(lost)?;
        if let Reply::Violations(violations) = &mut reply {
            exchange.collected.append(violations);
        }
        Ok(reply)
    }
}
