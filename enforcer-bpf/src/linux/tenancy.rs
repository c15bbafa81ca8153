//! The executor's side of one lease: it starts the tool, obeys the gateway's requests, and ends the tool.

use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
};
use warden_model::Grant;

use crate::{
    Child, Launch, Withdrawn,
    linux::{
        firewall::Gate,
        protocol::{self, MAX_NAME_BYTES, Opening, Reply, Request},
        reserve::Reserve,
    },
};

/// Making the next standby would slow a call that ends within this time, so it waits until then.
const QUICK_CALL: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

pub type Launches<'a> = &'a (dyn Fn(&str) -> Result<Launch, String> + Sync);

enum Event {
    Request,
    TreeEnded,
    GatewayLeft,
}

/// Returns, with the tool ended, when the lease or the gateway's connection closes.
pub fn hold(lease: &OwnedFd, connection: &UnixStream, launches: Launches, reserve: &Reserve) -> io::Result<()> {
    let start = |(launch, grant)| Ok((reserve.start(&launch, &grant).map_err(|error| error.to_string())?, launch));
    let (mut child, launch) = match wanted(lease, launches).and_then(start) {
        Ok(started) => started,
        Err(reason) => return protocol::write(lease, &Reply::refusal(&reason), &[]),
    };
    let journal = child.journal().clone();
    let pipes = [child.stdin.take(), child.stdout.take(), child.stderr.take()];
    let (alarms, alarm_slot) = child.gate().map(Gate::alarm).unzip();
    let descriptors: Vec<_> = pipes.iter().flatten().map(AsFd::as_fd).chain([journal.news()]).chain(alarms).collect();
    protocol::write(lease, &Reply::Started { layers: child.layers(), alarm_slot }, &descriptors)?;
    drop(pipes);
    let is_quick = retry_on_intr(|| poll(&mut [PollFd::new(lease, PollFlags::IN)], Some(&QUICK_CALL))) == Ok(1);
    if !is_quick {
        reserve.replenish(&launch);
    }
    let outcome = obey(lease, connection, child);
    if is_quick {
        reserve.replenish(&launch);
    }
    outcome
}

/// Refuses whatever [`hold`] would, and starts nothing.
pub fn check(lease: &OwnedFd, launches: Launches) -> io::Result<()> {
    let checked =
        wanted(lease, launches).and_then(|(launch, _)| crate::check(&launch).map_err(|error| error.to_string()));
    protocol::write(lease, &checked.map_or_else(|reason| Reply::refusal(&reason), |_| Reply::Checked), &[])
}

fn obey(lease: &OwnedFd, connection: &UnixStream, child: Child) -> io::Result<()> {
    // The journal outlasts the tree, so that the gateway can learn why it ended.
    let (journal, mut child) = (child.journal().clone(), Some(child));
    loop {
        match next_event(lease, connection, child.as_ref().map(Child::ended))? {
            Event::GatewayLeft => break,
            Event::TreeEnded => child.take().iter_mut().for_each(Child::settle),
            Event::Request => {
                // A gateway that breaks the protocol loses the tool.
                let reply = match (protocol::read(lease.as_fd())?, &mut child) {
                    (Request::Grant(grant), Some(child)) => {
                        child.grant(&grant).map_or_else(|error| Reply::refusal(&error.to_string()), |()| Reply::Granted)
                    }
                    (Request::Grant(_), None) => Reply::refusal("the server's process has ended"),
                    (Request::Withdraw, child) => {
                        Reply::Withdrawn(child.as_mut().map_or(Withdrawn::Killed, Child::withdraw))
                    }
                    (Request::Collect, child) => {
                        child.iter_mut().for_each(Child::settle);
                        Reply::Violations(journal.take())
                    }
                    (Request::Kill, _) => {
                        journal.kill();
                        continue;
                    }
                };
                protocol::write(lease, &reply, &[])?;
            }
        }
    }
    child.into_iter().for_each(Child::stop);
    Ok(())
}

fn wanted(lease: &OwnedFd, launches: Launches) -> Result<(Launch, Grant), String> {
    let Opening { server, grant } =
        protocol::read(lease.as_fd()).map_err(|error| format!("cannot read what to start: {error}"))?;
    if server.len() > MAX_NAME_BYTES {
        return Err(format!("the server's name is longer than {MAX_NAME_BYTES} bytes"));
    }
    Ok((launches(&server)?, grant))
}

fn next_event(lease: &OwnedFd, connection: &UnixStream, ended: Option<BorrowedFd>) -> io::Result<Event> {
    let mut watched = [
        PollFd::new(lease, PollFlags::IN),
        PollFd::new(connection, PollFlags::RDHUP),
        PollFd::from_borrowed_fd(ended.unwrap_or(lease.as_fd()), PollFlags::IN),
    ];
    retry_on_intr(|| poll(&mut watched, None))?;
    let [from_lease, from_connection, _] = watched.map(|watched| watched.revents());
    let has_left = !from_connection.is_empty() || from_lease.intersects(PollFlags::HUP | PollFlags::ERR);
    // A request to kill may be waiting in a lease that has closed since.
    let is_waiting = || rustix::io::ioctl_fionread(lease).is_ok_and(|bytes| bytes > 0);
    Ok(match from_lease.is_empty() {
        _ if has_left && (!from_connection.is_empty() || !is_waiting()) => Event::GatewayLeft,
        false => Event::Request,
        true => Event::TreeEnded,
    })
}
