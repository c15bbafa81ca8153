//! Answers one process tree's DNS. No query is passed on: the executor looks an allowed name up for itself.

use std::{
    collections::HashMap,
    io::{self, PipeReader, PipeWriter},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    os::fd::AsFd,
    sync::{Arc, LazyLock},
    thread,
};

use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
    net::{self, AddressFamily, SocketFlags, SocketType},
};
use warden_model::Attempt;

use super::{Tree, names::Habits, resolver};
use crate::linux::{
    dns::{self, MAX_ADDRESSES, Query, RCODE},
    firewall::Firewall,
};

/// Names that are being looked up at once, and queries that wait for each. Further queries fail.
const MAX_LOOKUPS: usize = 32;
const MAX_WAITING: usize = 256;

static HABITS: LazyLock<Habits> = LazyLock::new(Habits::of_this_machine);

/// On 127.0.0.1, and on ::1 if the machine has it.
pub struct Sockets(Vec<UdpSocket>);

struct Answerer {
    sockets: Sockets,
    tree: Arc<Tree>,
    waiting: Mutex<HashMap<String, Vec<Question>>>,
}

struct Question {
    query: Query,
    asker: SocketAddr,
}

impl Sockets {
    pub fn bind(firewall: &Firewall) -> io::Result<Self> {
        let bind = |family, address: IpAddr| {
            let socket =
                net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
            firewall.reserve_for_queries(socket.as_fd())?;
            net::bind(&socket, &SocketAddr::new(address, 0))?;
            io::Result::Ok(UdpSocket::from(socket))
        };
        let mut sockets = vec![bind(AddressFamily::INET, Ipv4Addr::LOCALHOST.into())?];
        sockets.extend(bind(AddressFamily::INET6, Ipv6Addr::LOCALHOST.into()));
        Ok(Self(sockets))
    }

    pub fn ports(&self) -> io::Result<[u16; 2]> {
        let port =
            |index| self.0.get(index).map_or(Ok(0), |socket: &UdpSocket| socket.local_addr().map(|own| own.port()));
        Ok([port(0)?, port(1)?])
    }
}

/// Answers until the result is dropped.
pub fn start(sockets: Sockets, tree: Arc<Tree>) -> io::Result<PipeWriter> {
    let (stopped, running) = io::pipe()?;
    let answerer = Arc::new(Answerer { sockets, tree, waiting: Mutex::default() });
    thread::Builder::new().name("warden-names".to_owned()).spawn(move || answerer.serve(&stopped))?;
    Ok(running)
}

impl Answerer {
    fn serve(self: &Arc<Self>, stopped: &PipeReader) {
        let descriptors = [stopped.as_fd()].into_iter().chain(self.sockets.0.iter().map(AsFd::as_fd));
        let mut watched: Vec<_> = descriptors.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)).collect();
        let mut bytes = [0; dns::MAX_BYTES];
        while retry_on_intr(|| poll(&mut watched, None)).is_ok() && watched[0].revents().is_empty() {
            for socket in &self.sockets.0 {
                // A forged source address would have the answer carry the query's text off the machine.
                if let Ok((length, asker)) = socket.recv_from(&mut bytes)
                    && asker.ip().is_loopback()
                {
                    match Query::parse(&bytes[..length]) {
                        Some(query) => self.consider(Question { query, asker }),
                        None => self.tree.journal.report(Attempt::Resolve, "(a malformed query)", None),
                    }
                }
            }
        }
    }

    fn consider(self: &Arc<Self>, question: Question) {
        let name = question.query.name();
        let allows = |name: &str| self.tree.admissions.lock().allows(name);
        if allows(&name) {
            return match question.query.is_for_addresses() {
                true => self.await_lookup(name, question),
                false => self.reply(&question, RCODE::NoError, &[]),
            };
        }
        if name == "localhost" || name.ends_with(".localhost") {
            // This opens nothing, but lets a tool use the name for a listed 127.0.0.1.
            return self.reply(&question, RCODE::NoError, &[Ipv4Addr::LOCALHOST.into()]);
        }
        let journal = &self.tree.journal;
        if !HABITS.explain(&name, |stem| allows(stem) || journal.is_harmless(Attempt::Resolve, stem)) {
            journal.report(Attempt::Resolve, &name, None);
        }
        self.reply(&question, RCODE::NameError, &[]);
    }

    fn await_lookup(self: &Arc<Self>, name: String, question: Question) {
        let mut waiting = self.waiting.lock();
        if !waiting.contains_key(&name) && waiting.len() < MAX_LOOKUPS {
            let (answerer, wanted) = (self.clone(), name.clone());
            if thread::Builder::new().spawn(move || answerer.look_up(&wanted)).is_ok() {
                waiting.insert(name.clone(), Vec::new());
            }
        }
        match waiting.get_mut(&name).filter(|questions| questions.len() < MAX_WAITING) {
            Some(questions) => questions.push(question),
            None => self.reply(&question, RCODE::ServerFailure, &[]),
        }
    }

    fn look_up(&self, name: &str) {
        let (code, admitted) = match self.tree.look_up(name) {
            Ok(admitted) if admitted.is_empty() => (RCODE::NameError, admitted),
            Ok(admitted) => (RCODE::NoError, admitted),
            Err(_) => (RCODE::ServerFailure, Vec::new()),
        };
        let questions = self.waiting.lock().remove(name);
        for question in questions.into_iter().flatten() {
            self.reply(&question, code, &admitted);
        }
    }

    fn reply(&self, question: &Question, code: RCODE, addresses: &[IpAddr]) {
        let socket = self.sockets.0.get(usize::from(question.asker.is_ipv6()));
        if let (Some(bytes), Some(socket)) = (question.query.reply(code, addresses), socket) {
            let _ = socket.send_to(&bytes, question.asker);
        }
    }
}

impl Tree {
    /// Returns the addresses that were admitted.
    pub(super) fn look_up(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let (mut v4, mut v6): (Vec<_>, Vec<_>) = resolver::addresses(name)?.into_iter().partition(IpAddr::is_ipv4);
        for family in [&mut v4, &mut v6] {
            family.dedup();
            family.truncate(MAX_ADDRESSES);
        }
        self.admit(name, &[v4, v6].concat())
    }

    fn admit(&self, name: &str, found: &[IpAddr]) -> io::Result<Vec<IpAddr>> {
        let (mut admissions, mut admitted) = (self.admissions.lock(), Vec::new());
        for address in found {
            if admissions.admit_answer(name, *address)? {
                admitted.push(*address);
            }
        }
        // The grant may have ended during the lookup.
        if let Some(private) = found.first().filter(|_| admitted.is_empty() && admissions.allows(name)) {
            self.journal.report(Attempt::PrivateAnswer, &format!("{name} is {private}"), None);
        }
        Ok(admitted)
    }
}
