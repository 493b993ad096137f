//! Reads addresses and networks from text.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::errors::invalid_option;
use crate::Error;

/// RFC 6052: a translator puts the IPv4 client in the last 32 bits.
const NAT64: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96);

/// RFC 6598: carrier-grade NAT, which cloud networks also use between their proxies.
const SHARED_SPACE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);

/// Reads an address as servers and proxies write it: perhaps with a port, brackets or a zone.
pub(super) fn parse_address(text: &str) -> Option<IpAddr> {
    // A server that listens on `::`, as Node does by default, reports IPv4 clients so.
    if let Ok(address) = text.strip_prefix("::ffff:").unwrap_or(text).parse() {
        return Some(IpAddr::V4(address));
    }
    let text = text.trim();
    let host = match (text.strip_prefix('['), text.split_once(':')) {
        (Some(bracketed), _) => bracketed.split_once(']')?.0,
        (None, Some((host, port))) if port.parse::<u16>().is_ok() => host,
        _ => text,
    };
    let without_zone = host.split_once('%').map_or(host, |(address, _)| address);
    without_zone.parse().ok().map(unwrap_ipv4)
}

/// An IPv4 client in IPv6 form must not be counted by prefix: all of them would share one.
fn unwrap_ipv4(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(translated) if NAT64.contains(&translated) => {
            let [.., a, b, c, d] = translated.octets();
            Ipv4Addr::new(a, b, c, d).into()
        }
        other => other.to_canonical(),
    }
}

/// Whether `address` lies outside the ranges that a site's own proxies use.
pub(super) fn is_public(address: IpAddr) -> bool {
    let internal = match address {
        IpAddr::V4(v4) => v4.is_private() || v4.is_link_local() || SHARED_SPACE.contains(&v4),
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local(),
    };
    !(internal || address.is_loopback() || address.is_unspecified())
}

/// The items of a list option, each of which may itself be a comma-separated list.
pub(super) fn split_items(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter()
        .flat_map(|text| text.split(','))
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// A set of networks.
#[derive(Clone, Debug, Default)]
pub(super) struct Networks(Vec<IpNet>);

impl Networks {
    /// Reads addresses and CIDRs; `option` and `hint` are for the error.
    pub(super) fn parse<'a>(
        option: &str,
        hint: &str,
        texts: impl Iterator<Item = &'a str>,
    ) -> Result<Self, Error> {
        let network = |text: &str| {
            parse_network(text).ok_or_else(|| {
                invalid_option(format!(
                    "invalid {option} entry {text:?}: it is not an address or a network; {hint}"
                ))
            })
        };
        texts.map(network).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }
}

fn parse_network(text: &str) -> Option<IpNet> {
    let network = match text.parse::<IpAddr>() {
        Ok(address) => IpNet::from(address),
        Err(_) => text.parse().ok()?,
    };
    // Clients are unwrapped before they are compared, so "::ffff:10.0.0.0/104" must be too.
    match (network, unwrap_ipv4(network.addr())) {
        (IpNet::V6(wrapped), IpAddr::V4(address)) if wrapped.prefix_len() >= 96 => {
            IpNet::new(address.into(), wrapped.prefix_len() - 96).ok()
        }
        _ => Some(network),
    }
}
