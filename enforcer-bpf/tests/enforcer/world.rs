//! A network namespace that holds public-looking addresses and a nameserver, so that no test's packet can leave.

#![allow(unsafe_code)]

use std::{
    fs,
    net::{IpAddr, UdpSocket},
    panic,
    process::Command,
    sync::Arc,
    thread,
};

use parking_lot::Mutex;
use rustix::{
    mount::{MountPropagationFlags, mount_bind, mount_change},
    thread::{UnshareFlags, unshare_unsafe},
};
use simple_dns::{CLASS, Packet, PacketFlag, RCODE, ResourceRecord, rdata::RData};
use warden_model::{Allowlist, Attempt, Ceiling, Grant, Network, Sandbox, Violation};

use crate::rig::{ROOT, Rig};

pub const DOCS_V4: &str = "93.184.216.1";
pub const DOCS_V6: &str = "2606:2800::1";
pub const NAMESERVER: &str = "93.184.216.53";
const ZONE: [(&str, &str); 5] = [
    ("docs.example.com", DOCS_V4),
    ("docs.example.com", DOCS_V6),
    ("api.example.com", "93.184.216.2"),
    ("other.example.org", "93.184.216.3"),
    ("inward.example.com", "127.0.0.9"),
];

pub struct World {
    pub rig: Rig,
    /// Every name that has reached the nameserver.
    pub asked: Arc<Mutex<Vec<String>>>,
}

/// Namespaces belong to a thread, and pass to the threads and processes that it starts.
pub fn within(test: impl AsyncFnOnce(World) + Send + 'static) {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { test(World::enter()).await });
    };
    thread::spawn(run).join().unwrap_or_else(|failure| panic::resume_unwind(failure));
}

impl World {
    fn enter() -> Self {
        // SAFETY: the descriptor table stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWNS) }.unwrap();
        mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE).unwrap();
        for change in ["link set lo up", "addr add 93.184.216.0/24 dev lo", "addr add 2606:2800::1 dev lo nodad"] {
            assert!(Command::new("ip").args(change.split(' ')).status().unwrap().success());
        }
        let (rig, asked) = (Rig::new(ROOT), Arc::<Mutex<Vec<String>>>::default());
        fs::write(rig.file("resolv.conf"), format!("nameserver {NAMESERVER}\n")).unwrap();
        mount_bind(rig.path("resolv.conf"), "/etc/resolv.conf").unwrap();
        let (socket, log) = (UdpSocket::bind((NAMESERVER, 53)).unwrap(), asked.clone());
        thread::spawn(move || (0..10_000).for_each(|_| answer(&socket, &log)));
        Self { rig, asked }
    }
}

fn answer(socket: &UdpSocket, asked: &Mutex<Vec<String>>) {
    let mut bytes = [0; 512];
    let (length, asker) = socket.recv_from(&mut bytes).unwrap();
    let mut reply = Packet::parse(&bytes[..length]).unwrap().into_reply();
    reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
    let question = reply.questions[0].clone();
    let name = question.qname.to_string();
    let records = ZONE.iter().filter(|(known, _)| *known == name).map(|(_, address)| match address.parse().unwrap() {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    });
    reply.answers.extend(records.map(|data| ResourceRecord::new(question.qname.clone(), CLASS::IN, 60, data)));
    *reply.rcode_mut() = match reply.answers.is_empty() {
        true if name == "broken.example.com" => RCODE::ServerFailure,
        true => RCODE::NameError,
        false => RCODE::NoError,
    };
    reply.answers.retain(|record| record.match_qtype(question.qtype));
    asked.lock().push(name);
    socket.send_to(&reply.build_bytes_vec().unwrap(), asker).unwrap();
}

pub fn allowlist(open: &[&str], ceiling: &[&str], harmless: &[&str]) -> Allowlist {
    Allowlist {
        network: Network::Only(hosts(open).network),
        ceiling: Ceiling {
            network: ceiling.iter().map(|hosts| hosts.parse().unwrap()).collect(),
            ..Ceiling::default()
        },
        harmless: harmless.iter().map(|&target| target.to_owned()).collect(),
        ..Allowlist::default()
    }
}

pub fn sandbox(open: &[&str], ceiling: &[&str], harmless: &[&str]) -> Sandbox {
    Sandbox::Confined(allowlist(open, ceiling, harmless))
}

pub fn hosts(endpoints: &[&str]) -> Grant {
    Grant { network: endpoints.iter().map(|endpoint| endpoint.parse().unwrap()).collect(), ..Grant::default() }
}

/// Each violation's kind and target, and whether it killed.
pub fn gist(violations: &[Violation]) -> Vec<(Attempt, &str, bool)> {
    violations.iter().map(|violation| (violation.attempt, violation.target.as_str(), violation.killed)).collect()
}
