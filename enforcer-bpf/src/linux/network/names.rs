//! Where a name may lead, and which lookups are a resolver's habit rather than a tool's wish.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use warden_model::{Allowlist, Endpoint, HostPattern, Hosts, Network, is_public};

/// Nobody can register a name beneath these, so only the operator's own network can answer for one.
const LOCAL_DOMAINS: [&str; 6] = ["localhost", "local", "internal", "home.arpa", "test", "svc"];
const REVERSE_DOMAINS: [&str; 2] = ["in-addr.arpa", "ip6.arpa"];

/// What the operator wrote.
pub struct Listed {
    pub open: Vec<Endpoint>,
    ceiling: Vec<HostPattern>,
}

/// This machine's name, and the domains that resolvers append to a name that is not found.
pub struct Habits {
    hostname: String,
    suffixes: Vec<String>,
}

impl Listed {
    pub fn new(allowlist: &Allowlist) -> Self {
        let open = match &allowlist.network {
            Network::Only(open) => open.clone(),
            Network::None | Network::Any => Vec::new(),
        };
        Self { open, ceiling: allowlist.ceiling.network.clone() }
    }

    /// An address, or `localhost`, which many programs resolve for themselves.
    pub fn needing_no_lookup(&self, endpoint: &Endpoint) -> Vec<SocketAddr> {
        let addresses = match endpoint.host.parse::<IpAddr>() {
            Ok(address) => vec![address.to_canonical()],
            Err(_) if endpoint.host == "localhost" => {
                let own = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
                own.into_iter().filter(|address| self.may_lead_to(endpoint, *address)).collect()
            }
            Err(_) => Vec::new(),
        };
        addresses.into_iter().map(|address| SocketAddr::new(address, endpoint.port)).collect()
    }

    /// Listing a public name does not open the private network to it. Whoever owns the name chooses its addresses, and
    /// may well have written the tool.
    pub fn may_lead_to(&self, named: &Endpoint, address: IpAddr) -> bool {
        let found = Endpoint { host: address.to_canonical().to_string(), port: named.port };
        let is_listed = |endpoint: &Endpoint| {
            let is_explicit = |pattern: &&HostPattern| matches!(pattern.hosts, Hosts::Name(_) | Hosts::Addresses(_));
            self.open.contains(endpoint)
                || self.ceiling.iter().filter(is_explicit).any(|pattern| pattern.covers(endpoint))
        };
        let is_local =
            !named.host.contains('.') || LOCAL_DOMAINS.iter().any(|domain| stem(&named.host, domain).is_some());
        is_public(address) || is_listed(&found) || (is_local && is_listed(named))
    }
}

impl Habits {
    pub fn of_this_machine() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        Self::new(&crate::host_name(), &read("/etc/resolv.conf"))
    }

    fn new(hostname: &str, resolver_settings: &str) -> Self {
        let lines = resolver_settings.lines().filter(|line| line.starts_with("search") || line.starts_with("domain"));
        let searched = lines.flat_map(|line| line.split_whitespace().skip(1));
        let suffixes = searched.chain(hostname.split_once('.').map(|(_, domain)| domain));
        Self { hostname: hostname.to_ascii_lowercase(), suffixes: suffixes.filter_map(Endpoint::name).collect() }
    }

    /// Whether a name that is not allowed is a reverse lookup, this machine's, or an excused one with a suffix added.
    pub fn explain(&self, name: &str, is_excused: impl Fn(&str) -> bool) -> bool {
        let is_own = |name: &str| name == self.hostname || name == "localhost";
        let mut stems = self.suffixes.iter().filter_map(|suffix| stem(name, suffix));
        is_own(name)
            || REVERSE_DOMAINS.iter().any(|domain| stem(name, domain).is_some())
            || stems.any(|stem| is_own(stem) || is_excused(stem))
    }
}

fn stem<'a>(name: &'a str, domain: &str) -> Option<&'a str> {
    name.strip_suffix(domain)?.strip_suffix('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leads(open: &[&str], ceiling: &[&str], named: &str, address: &str) -> bool {
        let open = open.iter().map(|entry| entry.parse().unwrap()).collect();
        let listed = Listed { open, ceiling: ceiling.iter().map(|entry| entry.parse().unwrap()).collect() };
        listed.may_lead_to(&named.parse().unwrap(), address.parse().unwrap())
    }

    #[test]
    fn a_public_name_leads_only_to_public_addresses_even_when_listed() {
        let name = "api.example.com:443";
        assert!(leads(&[name], &[], name, "93.184.216.34"));
        for private in ["127.0.0.1", "10.0.0.1", "169.254.169.254", "::ffff:169.254.169.254", "fd00:ec2::254", "::1"] {
            assert!(!leads(&[name], &["*:*", "*.example.com:443", name], name, private), "{private}");
        }
    }

    #[test]
    fn a_listed_range_or_address_admits_answers_on_its_port() {
        let name = "db.example.com:5432";
        assert!(leads(&[name], &["10.0.0.0/8:5432"], name, "::ffff:10.1.2.3"));
        assert!(leads(&[name, "10.1.2.3:5432"], &[], name, "10.1.2.3"));
        assert!(!leads(&[name], &["10.0.0.0/8:443"], name, "10.1.2.3"));
        assert!(!leads(&[name], &["10.0.0.0/8:5432"], name, "169.254.169.254"));
    }

    #[test]
    fn a_name_that_nobody_can_register_must_be_listed_exactly() {
        for name in ["localhost:80", "db:80", "db.prod.svc.cluster.local:80", "metadata.google.internal:80"] {
            assert!(leads(&[name], &[], name, "10.0.0.1") && leads(&[], &[name], name, "10.0.0.1"), "{name}");
            assert!(!leads(&[], &["*:*", "*.internal:80", "*.local:80"], name, "10.0.0.1"), "{name}");
        }
        assert!(!leads(&["a.notlocal:80"], &[], "a.notlocal:80", "10.0.0.1"));
    }

    #[test]
    fn habits_explain_suffixes_on_excused_names_only() {
        let habits = Habits::new("Box.corp.example", "nameserver 10.0.0.2\nsearch prod.svc svc.\n");
        let explains = |name| habits.explain(name, |stem| stem == "api.example.com");
        for name in
            ["box.corp.example", "api.example.com.corp.example", "api.example.com.svc", "1.0.0.127.in-addr.arpa"]
        {
            assert!(explains(name), "{name}");
        }
        for name in ["secret.corp.example", "api.example.com.evil.example", "x.api.example.com.svc"] {
            assert!(!explains(name), "{name}");
        }
    }
}
