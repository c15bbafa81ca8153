//! Turns a list of hosts into addresses for the firewall, and into an `/etc/hosts` for a tool that has no DNS.

use std::{
    collections::BTreeSet,
    ffi::CStr,
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
};

use rustix::{
    mount::{self, MountPropagationFlags},
    thread::{self, UnshareFlags},
};
use warden_model::Network;

use crate::Error;

#[derive(Default)]
pub struct Peers {
    pub addresses: Vec<SocketAddr>,
    names: BTreeSet<(String, IpAddr)>,
}

impl Peers {
    pub fn resolve(network: &Network) -> Result<Self, Error> {
        let mut peers = Self::default();
        let Network::Only(endpoints) = network else { return Ok(peers) };
        for endpoint in endpoints {
            let host = &endpoint.host;
            let found = (host.as_str(), endpoint.port).to_socket_addrs();
            for address in found.map_err(|cause| Error::Unresolved { host: host.clone(), cause })? {
                peers.addresses.push(address);
                if host.parse::<IpAddr>().is_err() {
                    peers.names.insert((host.clone(), address.ip()));
                }
            }
        }
        Ok(peers)
    }

    /// `None` when every host was given by address.
    pub fn hosts_file(&self) -> Option<String> {
        let lines = self.names.iter().map(|(name, address)| format!("{address} {name}\n"));
        (!self.names.is_empty()).then(|| lines.collect())
    }
}

/// Puts `file` over `/etc/hosts`, for the calling process and its children alone. Does not allocate.
pub fn use_hosts_file(file: &CStr) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is unsafe, and this unshares mounts.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount::mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)?;
    Ok(mount::mount_bind(file, c"/etc/hosts")?)
}
