//! The executor's own judgement of a grant. It does not take the gateway's word that one is within the ceiling.

use std::{fs, net::IpAddr, path::Path};

use warden_model::{Access, Allowlist, Endpoint, Grant, Network};

use crate::{Error, files};

/// Paths and hosts in one grant.
const MAX_ENTRIES: usize = 1024;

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

/// The grant's paths with their links resolved. Open them without following links, which can only be new.
pub fn resolve_files(allowlist: &Allowlist, grant: &Grant) -> Result<Vec<files::Grant>, Error> {
    if grant.files().next().is_none() {
        return Ok(Vec::new());
    }
    let resolved = |(path, access)| Some((fs::canonicalize(path).ok()?, access));
    let limits: Vec<(_, Access)> = allowlist.ceiling.files().chain(allowlist.files()).filter_map(resolved).collect();
    let judge = |(path, access): (&Path, Access)| {
        let is_covered =
            |end: &Path| limits.iter().any(|(limit, most)| most.includes(access) && end.starts_with(limit));
        let end = match fs::canonicalize(path) {
            Ok(end) if path.is_absolute() && is_covered(&end) => end,
            // Whether a path exists is told only within the ceiling.
            Err(cause) if is_covered(path) => return Err(Error::MissingGrant { path: path.to_owned(), cause }),
            _ => return Err(Error::BeyondCeiling { target: path.display().to_string(), list: access.to_string() }),
        };
        let access = match access {
            Access::Read => files::Access::Read,
            Access::Write => files::Access::Write,
            Access::Execute => files::Access::Execute,
        };
        Ok(files::Grant { path: end, access, implicit: false })
    };
    grant.files().map(judge).collect()
}

fn is_canonical(endpoint: &Endpoint) -> bool {
    let Endpoint { host, port } = endpoint;
    *port != 0 && (host.parse::<IpAddr>().is_ok() || Endpoint::name(host).as_ref() == Some(host))
}
