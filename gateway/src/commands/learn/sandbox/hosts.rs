//! Finds the name behind each address that a server connected to, and the argument that gave it.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
};

use warden_model::{Endpoint, is_public};
use warden_pipeline::grant::endpoint_in;

use super::diary::Argument;

/// Asks again for what the server has looked up, as its answers are not seen.
#[derive(Default)]
pub struct Names(HashMap<String, Vec<IpAddr>>);

impl Names {
    /// `looked_up` has the latest name last.
    pub fn behind(&mut self, peer: SocketAddr, arguments: &[&Argument], looked_up: &[&String]) -> Endpoint {
        let given = arguments.iter().filter_map(|argument| endpoint_in(&argument.text));
        let given = given.filter(|endpoint| endpoint.port == peer.port()).map(|endpoint| endpoint.host);
        let mut candidates = given.chain(looked_up.iter().rev().map(|&name| name.clone()));
        let found = candidates.find(|name| self.addresses(name).contains(&peer.ip()));
        // A large site answers with other addresses each time.
        let latest = || looked_up.last().filter(|_| is_public(peer.ip())).map(|&name| name.clone());
        Endpoint { host: found.or_else(latest).unwrap_or_else(|| peer.ip().to_string()), port: peer.port() }
    }

    fn addresses(&mut self, name: &str) -> &[IpAddr] {
        let resolve = || (name, 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip().to_canonical());
        self.0.entry(name.to_owned()).or_insert_with(|| resolve().collect())
    }
}

/// The template by which this argument names this host.
pub fn template(argument: &Argument, endpoint: &Endpoint) -> Option<String> {
    if endpoint_in(&argument.text).as_ref() == Some(endpoint) {
        return Some(format!("{{{}}}", argument.name));
    }
    argument.text.eq_ignore_ascii_case(&endpoint.host).then(|| format!("{{{}}}:{}", argument.name, endpoint.port))
}
