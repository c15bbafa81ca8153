//! Which addresses belong to the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

/// From IANA's registries of special-purpose addresses.
const RESERVED_V4: [Ipv4Net; 14] = [
    v4([0, 0, 0, 0], 8),
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([127, 0, 0, 0], 8),
    v4([169, 254, 0, 0], 16),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24),
    v4([192, 0, 2, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([198, 51, 100, 0], 24),
    v4([203, 0, 113, 0], 24),
    v4([224, 0, 0, 0], 3),
    // Not reserved, but on Azure it is the host's own agent.
    v4([168, 63, 129, 16], 32),
];

const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
/// Protocol assignments with Teredo, documentation, and 6to4, which can wrap any IPv4 address.
const RESERVED_V6: [Ipv6Net; 4] = [v6(0x2001, 0, 23), v6(0x2001, 0xdb8, 32), v6(0x3fff, 0, 20), v6(0x2002, 0, 16)];
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

/// False for private, loopback, link-local, metadata and other reserved addresses, however they are spelt.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !RESERVED_V4.iter().any(|range| range.contains(&address)),
        IpAddr::V6(address) if NAT64.contains(&address) => {
            is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
        }
        IpAddr::V6(address) => {
            GLOBAL_V6.contains(&address) && !RESERVED_V6.iter().any(|range| range.contains(&address))
        }
    }
}

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6(first: u16, second: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_and_metadata_addresses_are_not_public_in_any_spelling() {
        let v4 = "0.0.0.0 127.0.0.1 10.0.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.100.100.200 168.63.129.16";
        let v6 = "::1 :: fe80::1 fd00:ec2::254 ff02::1 ::127.0.0.1 2002:7f00:1:: 2001::1";
        let wrapped =
            v4.split(' ').flat_map(|address| ["", "::ffff:", "64:ff9b::"].map(|way| format!("{way}{address}")));
        for address in wrapped.chain(v6.split(' ').map(String::from)) {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn their_neighbours_are_public() {
        for address in "9.255.255.255 172.32.0.0 169.255.0.0 ::ffff:8.8.8.8 64:ff9b::8.8.8.8 2606:4700::1".split(' ') {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
