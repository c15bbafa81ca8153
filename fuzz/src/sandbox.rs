//! What the executor reads as root.

use std::{
    fmt::{Debug, Display},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use serde::{Serialize, de::DeserializeOwned};
use warden_enforcer::{
    dns::{MAX_ADDRESSES, MAX_BYTES, Query, RCODE},
    protocol::{self, Opening, Reply, Request},
};
use warden_model::{Endpoint, HostPattern, Pattern};

/// Each query has a reply that fits a datagram, and that repeats its id and its name.
pub fn dns(data: &[u8]) {
    let Some(query) = Query::parse(&data[..data.len().min(MAX_BYTES)]) else { return };
    let addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].repeat(MAX_ADDRESSES + 1);
    let mut reply = query.reply(RCODE::NoError, &addresses).unwrap();
    assert!(reply.len() <= MAX_BYTES && reply[..2] == data[..2]);
    assert_eq!(usize::from(reply[7]), if query.is_for_addresses() { MAX_ADDRESSES } else { 0 });
    assert!(Query::parse(&reply).is_none());

    // Without its flag and its count of answers, it is the query again.
    (reply[2], reply[7]) = (reply[2] & 0x7f, 0);
    assert_eq!(Query::parse(&reply).unwrap().name(), query.name());
}

/// A message that is read can be written, and is then read as the same.
pub fn executor(data: &[u8]) {
    survives_writing::<Opening>(data);
    survives_writing::<Request>(data);
    survives_writing::<Reply>(data);
}

/// Manifests are signed over the spelling of hosts and tools, so it must mean what it was made from.
pub fn address(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    survives_spelling::<Pattern>(&text);
    survives_spelling::<HostPattern>(&text);
    survives_spelling::<Endpoint>(&text);
    if let (Ok(pattern), Ok(endpoint)) = (text.parse::<HostPattern>(), text.parse()) {
        assert!(pattern.covers(&endpoint), "{pattern:?} {endpoint:?}");
    }
}

fn survives_writing<T: Serialize + DeserializeOwned>(data: &[u8]) {
    let rewritten = |bytes: &[u8]| protocol::parse::<T>(bytes).map(|message| serde_json::to_vec(&message).unwrap());
    if let Ok(written) = rewritten(data) {
        assert_eq!(rewritten(&written).unwrap(), written);
    }
}

fn survives_spelling<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}
