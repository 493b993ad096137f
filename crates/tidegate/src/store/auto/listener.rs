//! The addresses that a server listens on, which distinguish instances of one application.

use std::fmt;
use std::net::IpAddr;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Listener {
    /// `host` is empty for the wildcard and the default loopback addresses, so that a change from
    /// one to another keeps the state.
    Tcp { port: u16, host: String },
    /// A Unix socket's path, or an address in a server's own syntax.
    Other(String),
}

impl Listener {
    pub fn parse(address: &str) -> Self {
        let (host, port) = address.rsplit_once(':').unwrap_or(("", address));
        match port.parse() {
            Ok(port) => Self::from_host(host.trim_matches(['[', ']']), port),
            Err(_) => Self::Other(address.into()),
        }
    }

    pub fn from_host(host: &str, port: u16) -> Self {
        let canonical = host.parse().map(|ip: IpAddr| ip.to_canonical().to_string());
        let host = match canonical.as_deref().unwrap_or(host) {
            "*" | "0.0.0.0" | "::" | "127.0.0.1" | "::1" | "localhost" => "",
            host => host,
        };
        let host = host.into();
        Self::Tcp { port, host }
    }

    pub fn get_port(&self) -> Option<u16> {
        match self {
            Self::Tcp { port, .. } => Some(*port),
            Self::Other(_) => None,
        }
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { port, host } if host.is_empty() => write!(out, "{port}"),
            Self::Tcp { port, host } => write!(out, "{host}:{port}"),
            Self::Other(address) => out.write_str(address),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Listener;

    #[test]
    fn equivalent_addresses_have_one_spelling() {
        for (address, expected) in [
            ("8000", "8000"),
            (":8000", "8000"),
            ("0.0.0.0:8000", "8000"),
            ("localhost:8000", "8000"),
            ("[::]:8000", "8000"),
            (":::8000", "8000"),
            ("[::ffff:127.0.0.1]:8000", "8000"),
            ("10.0.0.5:8000", "10.0.0.5:8000"),
            ("/run/shop.sock", "/run/shop.sock"),
        ] {
            assert_eq!(Listener::parse(address).to_string(), expected, "{address}");
        }
    }
}
