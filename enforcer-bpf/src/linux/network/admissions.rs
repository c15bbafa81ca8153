//! The addresses that one process tree may reach, and the names that led to them.

use std::{
    collections::{HashSet, VecDeque},
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use warden_model::{Allowlist, Endpoint};

use super::names::Listed;
use crate::linux::firewall::{ALWAYS, Gate};

/// Addresses answered for always-open names. Past this, the one that was answered longest ago is closed.
const MAX_LEARNED: usize = 1024;
const MAX_GRANTED: usize = 2048;
/// Programs cache answers whatever their time to live, so a new grant of a name also admits its latest addresses.
const MAX_REMEMBERED: usize = 256;
const REMEMBERED_FOR: Duration = Duration::from_mins(5);
const READMITTED_FOR_NAME: usize = 16;

pub struct Admissions {
    gate: Arc<Gate>,
    listed: Listed,
    fixed: HashSet<SocketAddr>,
    learned: VecDeque<SocketAddr>,
    grant: Vec<Endpoint>,
    grant_number: u64,
    granted: HashSet<SocketAddr>,
    /// The latest first.
    answers: VecDeque<Answer>,
}

struct Answer {
    name: String,
    address: IpAddr,
    at: Instant,
}

impl Admissions {
    pub fn new(gate: Arc<Gate>, allowlist: &Allowlist) -> io::Result<Self> {
        let listed = Listed::new(allowlist);
        let admissions = Self {
            gate,
            fixed: listed.open.iter().flat_map(|endpoint| listed.needing_no_lookup(endpoint)).collect(),
            listed,
            learned: VecDeque::new(),
            grant: Vec::new(),
            grant_number: ALWAYS,
            granted: HashSet::new(),
            answers: VecDeque::new(),
        };
        admissions.fixed.iter().try_for_each(|peer| admissions.gate.admit(*peer, ALWAYS))?;
        Ok(admissions)
    }

    pub fn grant(&mut self, endpoints: &[Endpoint]) -> io::Result<()> {
        self.grant = endpoints.iter().filter(|endpoint| !self.listed.open.contains(endpoint)).cloned().collect();
        self.grant_number += 1;
        let mut peers: Vec<_> =
            self.grant.iter().flat_map(|endpoint| self.listed.needing_no_lookup(endpoint)).collect();
        for endpoint in &self.grant {
            let is_fresh = |answer: &&Answer| answer.name == endpoint.host && answer.at.elapsed() < REMEMBERED_FOR;
            let addresses = self.answers.iter().filter(is_fresh).map(|answer| answer.address);
            let allowed = addresses.filter(|address| self.listed.may_lead_to(endpoint, *address));
            peers.extend(allowed.take(READMITTED_FOR_NAME).map(|address| SocketAddr::new(address, endpoint.port)));
        }
        peers.into_iter().try_for_each(|peer| self.admit_for_grant(peer))
    }

    pub fn withdraw(&mut self) -> io::Result<()> {
        self.grant.clear();
        let failures: Vec<_> = self.granted.drain().filter_map(|peer| self.gate.expel(peer).err()).collect();
        failures.into_iter().next().map_or(Ok(()), Err)
    }

    pub fn allows(&self, name: &str) -> bool {
        self.listed.open.iter().chain(&self.grant).any(|endpoint| endpoint.host == name)
    }

    /// Opens the ports that `name` has now at an address that it leads to. False if it may not lead there.
    pub fn admit_answer(&mut self, name: &str, address: IpAddr) -> io::Result<bool> {
        let peers = |endpoints: &[Endpoint]| -> Vec<_> {
            let is_allowed = |endpoint: &&Endpoint| endpoint.host == name && self.listed.may_lead_to(endpoint, address);
            endpoints.iter().filter(is_allowed).map(|endpoint| SocketAddr::new(address, endpoint.port)).collect()
        };
        let (always, for_grant) = (peers(&self.listed.open), peers(&self.grant));
        if always.is_empty() && for_grant.is_empty() {
            return Ok(false);
        }
        always.into_iter().try_for_each(|peer| self.admit_always(peer))?;
        for_grant.into_iter().try_for_each(|peer| self.admit_for_grant(peer))?;
        self.answers.retain(|answer| answer.name != name || answer.address != address);
        self.answers.truncate(MAX_REMEMBERED - 1);
        self.answers.push_front(Answer { name: name.to_owned(), address, at: Instant::now() });
        Ok(true)
    }

    /// The peer under the name that last led to it.
    pub fn name_of(&self, peer: SocketAddr) -> Option<Endpoint> {
        let answer = self.answers.iter().find(|answer| answer.address == peer.ip())?;
        Some(Endpoint { host: answer.name.clone(), port: peer.port() })
    }

    fn admit_always(&mut self, peer: SocketAddr) -> io::Result<()> {
        if self.fixed.contains(&peer) {
            return Ok(());
        }
        self.gate.admit(peer, ALWAYS)?;
        self.granted.remove(&peer);
        self.learned.retain(|other| *other != peer);
        self.learned.push_front(peer);
        let oldest = self.learned.split_off(self.learned.len().min(MAX_LEARNED));
        oldest.into_iter().try_for_each(|peer| self.gate.expel(peer))
    }

    fn admit_for_grant(&mut self, peer: SocketAddr) -> io::Result<()> {
        if self.fixed.contains(&peer) || self.learned.contains(&peer) || self.granted.contains(&peer) {
            return Ok(());
        }
        if self.granted.len() == MAX_GRANTED {
            return Err(io::Error::other(format!("the call has {MAX_GRANTED} addresses already")));
        }
        self.gate.admit(peer, self.grant_number)?;
        self.granted.insert(peer);
        Ok(())
    }
}

impl Drop for Admissions {
    fn drop(&mut self) {
        for peer in self.fixed.iter().chain(&self.learned).chain(&self.granted) {
            let _ = self.gate.expel(*peer);
        }
    }
}
