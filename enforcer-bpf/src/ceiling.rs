//! The executor's own judgement of a grant. It does not take the gateway's word that one is within the ceiling.

use std::net::IpAddr;

use warden_model::{Allowlist, Endpoint, Grant, Network};

use crate::Error;

/// Paths and hosts in one grant. Each path holds a descriptor while its call runs.
const MAX_ENTRIES: usize = 256;

pub fn check_hosts(allowlist: &Allowlist, grant: &Grant) -> Result<(), Error> {
    if grant.network.len() + grant.files().count() > MAX_ENTRIES {
        return Err(Error::LargeGrant { limit: MAX_ENTRIES });
    }
    let is_open = |endpoint| match &allowlist.network {
        Network::None => false,
        Network::Any => true,
        Network::Only(listed) => listed.contains(endpoint),
    };
    let is_allowed =
        |endpoint| is_open(endpoint) || (is_canonical(endpoint) && allowlist.ceiling.covers_host(endpoint));
    match grant.network.iter().find(|endpoint| !is_allowed(endpoint)) {
        Some(beyond) => Err(Error::BeyondCeiling { target: beyond.to_string(), list: "network".to_owned() }),
        None => Ok(()),
    }
}

fn is_canonical(endpoint: &Endpoint) -> bool {
    let Endpoint { host, port } = endpoint;
    *port != 0 && (host.parse::<IpAddr>().is_ok() || Endpoint::name(host).as_ref() == Some(host))
}
