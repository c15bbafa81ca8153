//! The executor's own judgement of a grant. It does not take the gateway's word that one is within the ceiling.

use std::net::IpAddr;

use warden_model::{Allowlist, Endpoint, Grant};

use crate::Error;

pub fn check_hosts(allowlist: &Allowlist, grant: &Grant) -> Result<(), Error> {
    if grant.network.len() + grant.files().count() > Grant::MOST_TARGETS {
        return Err(Error::LargeGrant { limit: Grant::MOST_TARGETS });
    }
    let is_allowed = |endpoint| {
        allowlist.network.is_open(endpoint) || (is_canonical(endpoint) && allowlist.ceiling.covers_host(endpoint))
    };
    match grant.network.iter().find(|endpoint| !is_allowed(endpoint)) {
        Some(beyond) => Err(Error::BeyondCeiling { target: beyond.to_string(), list: "network".to_owned() }),
        None => Ok(()),
    }
}

fn is_canonical(endpoint: &Endpoint) -> bool {
    let Endpoint { host, port } = endpoint;
    *port != 0 && (host.parse::<IpAddr>().is_ok() || Endpoint::name(host).as_ref() == Some(host))
}
