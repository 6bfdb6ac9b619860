//! A guess at the address by which other hosts reach this one.

use std::net::IpAddr;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

/// Interfaces that lead only to this host's own containers and machines.
const INWARD: [&str; 8] = [
    "br-", "cni", "docker", "lxcbr", "lxdbr", "podman", "veth", "virbr",
];

pub fn of_this_host() -> Option<IpAddr> {
    let up = getifaddrs()
        .ok()?
        .filter(|found| found.flags.contains(InterfaceFlags::IFF_UP));
    let addresses = up.filter_map(|found| {
        let address = found.address?;
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        Some((
            found.interface_name,
            v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))?,
        ))
    });
    best(
        addresses,
        &std::fs::read_to_string("/proc/net/route").unwrap_or_default(),
    )
}

/// A private address comes before a public one, and then the default route's before another.
fn best(addresses: impl Iterator<Item = (String, IpAddr)>, routes: &str) -> Option<IpAddr> {
    let has_default_route = |interface: &str| {
        routes
            .lines()
            .any(|route| route.split_whitespace().take(2).eq([interface, "00000000"]))
    };
    let rank = |(interface, ip): &(String, IpAddr)| {
        let is_default = has_default_route(interface);
        let is_inward = !is_default && INWARD.iter().any(|start| interface.starts_with(start));
        let is_private = match ip {
            IpAddr::V4(ip) => ip.is_private(),
            IpAddr::V6(ip) => ip.is_unique_local(),
        };
        (is_inward, ip.is_ipv6(), !is_private, !is_default)
    };
    let usable = addresses.filter(|(_, ip)| match ip {
        IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
    });
    usable.min_by_key(rank).map(|(_, ip)| ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guess_is_a_private_address_that_leads_outward() {
        let cases = [
            ("lo=127.0.0.1 eth0=fe80::1", None),
            ("docker0=172.17.0.1 eth0=203.0.113.5", Some("203.0.113.5")),
            ("eth0=203.0.113.5 eth1=10.0.0.5", Some("10.0.0.5")),
            (
                "eth1=10.0.0.5 eth0=fd00::5 eth0=192.168.0.5",
                Some("192.168.0.5"),
            ),
        ];
        for (interfaces, expected) in cases {
            let pairs = interfaces
                .split(' ')
                .map(|pair| pair.split_once('=').unwrap());
            let found = best(
                pairs.map(|(name, ip)| (name.into(), ip.parse().unwrap())),
                "eth0\t00000000\t0100A8C0\n",
            );
            assert_eq!(
                found.map(|ip| ip.to_string()).as_deref(),
                expected,
                "{interfaces}"
            );
        }
    }
}
