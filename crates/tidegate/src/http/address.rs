//! Finds the client that a request counts as.

use std::fmt;
use std::net::IpAddr;

use ipnet::Ipv6Net;

use super::errors::invalid_option;
use super::key::is_header_name;
use super::network::{Networks, is_public, parse_address, split_items};
use crate::Error;

/// A home or a small site is usually given a /56, and can pick any address inside it.
const DEFAULT_IPV6_PREFIX: u8 = 56;

/// How trustworthy a request's address is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AddressSource {
    /// The socket's peer, or what the framework found through proxies that it was told to trust.
    #[default]
    Reliable,
    /// The framework trusts every `X-Forwarded-For` entry, as under Express's
    /// `trust proxy: true`, so the address may be forged by the client.
    TrustsEveryone,
    /// The server may have replaced the peer with an `X-Forwarded-For` entry, as ASGI servers do,
    /// and does not say whether it did.
    MaybeForwarded {
        /// The port reported with the address. No socket has port 0, so 0 shows a replacement.
        port: u16,
    },
}

/// What a request says about where it comes from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin<'a> {
    /// The address that the framework reports; but where the gate has `trusted_proxies`, the
    /// socket's peer if it is still available. Anything but an IP address counts as a unix socket.
    pub address: &'a str,
    /// How trustworthy `address` is.
    pub source: AddressSource,
    /// Every `X-Forwarded-For` line, joined by commas; empty if there is none.
    pub forwarded_for: &'a str,
    /// Every line of the gate's `client_address_header`, joined by commas; empty if there is none.
    pub client_header: &'a str,
    /// Whether there is a `Forwarded` or `X-Real-IP` header. It only serves a warning.
    pub other_forwarding: bool,
}

impl Origin<'_> {
    /// `X-Forwarded-For` from the nearest hop to the farthest. Quotes mean nothing here, so that a
    /// client's stray quote cannot swallow the proxy's entry.
    fn hops(&self) -> impl Iterator<Item = IpAddr> {
        self.forwarded_for.rsplit(',').map_while(parse_address)
    }

    fn find_rightmost_public(&self) -> Option<IpAddr> {
        let public = self.hops().find(|&hop| is_public(hop));
        public.or_else(|| self.hops().next())
    }

    /// Whether `address` could have been cut out of `entries`. This compares text, because
    /// servers find an address in entries that are not valid, such as `1.2.3.4:+5`.
    pub(super) fn could_come_from(&self, entries: &str) -> bool {
        let address = self.address.split('%').next().unwrap_or_default();
        let is_digit = |c: char| c.is_ascii_hexdigit();
        !address.is_empty()
            && entries.match_indices(address).any(|(start, _)| {
                !entries[..start].ends_with(is_digit)
                    && !entries[start + address.len()..].starts_with(is_digit)
            })
    }
}

/// The proxies whose `X-Forwarded-For` entries are trusted.
#[derive(Clone, Debug)]
enum Trust {
    Nobody,
    /// This number of hops, the socket's peer included.
    Hops(usize),
    Listed {
        networks: Networks,
        unix: bool,
    },
}

impl Trust {
    fn parse(list: &[String]) -> Result<Self, Error> {
        const HINT: &str = "give the number of proxies in front of the server, such as 1, \
                            or list them, such as \"10.0.0.0/8\" or \"unix\"";
        let entries: Vec<&str> = split_items(list).collect();
        let hops = match entries[..] {
            [] => Some(0),
            [only] => only.parse().ok(),
            _ => None,
        };
        let is_unix = |entry: &str| entry.eq_ignore_ascii_case("unix");
        if let Some(everyone) = entries.iter().find(|entry| entry.ends_with("/0")) {
            return Err(invalid_option(format!(
                "invalid trusted_proxies entry {everyone:?}: every client could then choose its \
                 own address; {HINT}"
            )));
        }
        Ok(match hops {
            Some(0) => Self::Nobody,
            Some(hops) => Self::Hops(hops),
            None => Self::Listed {
                unix: entries.iter().copied().any(is_unix),
                networks: Networks::parse(
                    "trusted_proxies",
                    HINT,
                    entries.into_iter().filter(|entry| !is_unix(entry)),
                )?,
            },
        })
    }

    /// Whether the hop at `distance` (the peer is at 0) is a trusted proxy.
    fn covers(&self, distance: usize, hop: Option<IpAddr>) -> bool {
        match self {
            Self::Nobody => false,
            Self::Hops(hops) => distance < *hops,
            Self::Listed { networks, unix } => hop.map_or(*unix, |hop| networks.contains(hop)),
        }
    }

    /// The first hop beyond the peer that is not a trusted proxy, else the last valid one.
    fn find_untrusted_hop(&self, hops: impl Iterator<Item = IpAddr>) -> Option<IpAddr> {
        let mut client = None;
        for (distance, hop) in (1..).zip(hops) {
            client = Some(hop);
            if !self.covers(distance, client) {
                break;
            }
        }
        client
    }
}

/// Who a request counts as. It displays as the key: an address, an IPv6 network or `unknown`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Client {
    address: Option<IpAddr>,
    ipv6_prefix: u8,
}

impl Client {
    /// The client's whole address, if it has one.
    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            None => f.write_str("unknown"),
            Some(IpAddr::V4(address)) => address.fmt(f),
            Some(IpAddr::V6(address)) => Ipv6Net::new_assert(address, self.ipv6_prefix)
                .trunc()
                .fmt(f),
        }
    }
}

/// A gate's rules for addresses.
#[derive(Clone, Debug)]
pub(super) struct Addresses {
    trust: Trust,
    /// In lower case; `None` for `X-Forwarded-For`.
    client_header: Option<String>,
    ipv6_prefix: u8,
    exempt: Networks,
}

impl Addresses {
    pub(super) fn new(
        trusted_proxies: &[String],
        client_header: Option<&str>,
        ipv6_prefix: Option<u64>,
        exempt: &[String],
    ) -> Result<Self, Error> {
        let ipv6_prefix = match ipv6_prefix {
            None => DEFAULT_IPV6_PREFIX,
            Some(bits @ 1..=128) => bits as u8,
            Some(bits) => {
                return Err(invalid_option(format!(
                    "invalid ipv6_prefix {bits}: a prefix has 1 to 128 bits; 56 and 64 are usual"
                )));
            }
        };
        let hint = "write it like \"203.0.113.7\" or \"10.0.0.0/8\"";
        let trust = Trust::parse(trusted_proxies)?;
        let client_header = client_header.map(|name| parse_client_header(name, &trust));
        Ok(Self {
            trust,
            client_header: client_header
                .transpose()?
                .filter(|name| name != "x-forwarded-for"),
            ipv6_prefix,
            exempt: Networks::parse("exempt_addresses", hint, split_items(exempt))?,
        })
    }

    pub(super) fn trusts_proxies(&self) -> bool {
        !matches!(self.trust, Trust::Nobody)
    }

    pub(super) fn client_header(&self) -> Option<&str> {
        self.client_header.as_deref()
    }

    pub(super) fn has_exemptions(&self) -> bool {
        !self.exempt.is_empty()
    }

    pub(super) fn exempts(&self, client: Client) -> bool {
        client.address.is_some_and(|ip| self.exempt.contains(ip))
    }

    /// The client that a key stands for, given as a request gives it or as it is displayed.
    pub(super) fn parse_client(&self, key: &str) -> Option<Client> {
        let address = key.split_once('/').map_or(key, |(address, _)| address);
        let address = parse_address(address);
        (address.is_some() || key == "unknown").then(|| self.to_client(address))
    }

    pub(super) fn client(&self, origin: &Origin) -> Client {
        let reported = parse_address(origin.address);
        if origin.forwarded_for.is_empty() && origin.client_header.is_empty() {
            return self.to_client(reported);
        }
        self.to_client(match origin.source {
            AddressSource::Reliable => self.resolve_from_peer(reported, origin),
            AddressSource::TrustsEveryone if !self.trusts_proxies() => {
                origin.find_rightmost_public()
            }
            _ if !origin.could_come_from(origin.forwarded_for) => {
                self.resolve_from_peer(reported, origin)
            }
            source => {
                // With a real port, this may as well be a direct client that wrote its own address
                // into the header. Unless both readings agree, neither can be trusted.
                let certain =
                    reported.is_none() || source == AddressSource::MaybeForwarded { port: 0 };
                let replaced = self.resolve_from_replaced(reported, origin);
                replaced.filter(|_| certain || replaced == self.resolve_from_peer(reported, origin))
            }
        })
    }

    /// The client, if `peer` is the socket's peer.
    fn resolve_from_peer(&self, peer: Option<IpAddr>, origin: &Origin) -> Option<IpAddr> {
        if self.trust.covers(0, peer) {
            self.find_forwarded_client(origin).or(peer)
        } else {
            peer
        }
    }

    /// The client, if the server trusted its peer and took `reported` from the header.
    fn resolve_from_replaced(&self, reported: Option<IpAddr>, origin: &Origin) -> Option<IpAddr> {
        if self.trusts_proxies() {
            return self.find_forwarded_client(origin);
        }
        match origin.forwarded_for.split_once(',') {
            Some((leftmost, _)) if reported.is_none() || origin.could_come_from(leftmost) => {
                // A private client that names itself first, under a careful server, looks like a
                // public one that names its proxy first, under one that trusts everyone.
                let client = origin.find_rightmost_public();
                let mut nearer = origin.hops().take_while(|&hop| Some(hop) != client);
                client.filter(|_| !nearer.any(|hop| Some(hop) == reported))
            }
            _ => reported,
        }
    }

    /// The client that a trusted peer names.
    fn find_forwarded_client(&self, origin: &Origin) -> Option<IpAddr> {
        let mut entries = origin.client_header.rsplit(',');
        match self.client_header() {
            None => self.trust.find_untrusted_hop(origin.hops()),
            Some("forwarded") => self
                .trust
                .find_untrusted_hop(entries.map_while(parse_forwarded_element)),
            // The header holds one address, so any earlier entry was written by the client.
            Some(_) => entries.next().and_then(parse_address),
        }
    }

    /// The client that a key stands for, if the key is an IPv6 address that a client can have.
    #[inline]
    pub(super) fn parse_ipv6_key(&self, key: &[u8]) -> Option<Client> {
        key.iter().filter(|byte| **byte == b':').nth(1)?;
        let address = parse_address(str::from_utf8(key).ok()?)?;
        // Identifiers such as "12::34" and EUI-64s also parse, but lie outside the assigned ranges.
        let is_assigned = match address {
            IpAddr::V4(_) => true,
            IpAddr::V6(v6) => {
                v6.octets()[0] >> 5 == 1 || v6.is_unique_local() || v6.is_unicast_link_local()
            }
        };
        is_assigned.then(|| self.to_client(Some(address)))
    }

    fn to_client(&self, address: Option<IpAddr>) -> Client {
        Client {
            address,
            ipv6_prefix: self.ipv6_prefix,
        }
    }
}

/// The `for` address of one element of a `Forwarded` header (RFC 7239).
fn parse_forwarded_element(element: &str) -> Option<IpAddr> {
    let mut pairs = element.split(';').filter_map(|pair| pair.split_once('='));
    let (_, node) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("for"))?;
    parse_address(node.trim().trim_matches('"'))
}

fn parse_client_header(name: &str, trust: &Trust) -> Result<String, Error> {
    let cause = if !is_header_name(name.trim()) {
        "it is not a header name; write it like \"CF-Connecting-IP\""
    } else if matches!(trust, Trust::Nobody) {
        "any client could write that header; also set trusted_proxies"
    } else {
        return Ok(name.trim().to_ascii_lowercase());
    };
    Err(invalid_option(format!(
        "invalid client_address_header {name:?}: {cause}"
    )))
}
