//! The servers to connect to, and the credentials for them.

use std::fmt;

use crate::error::{Error, ErrorCode};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Address {
    Tcp(String, u16),
    Unix(String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Deployment {
    Single,
    /// The addresses are Sentinels, which know the primary of this service.
    Sentinel(String),
    Cluster,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: u32,
}

/// What is checked in a server's certificate.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verification {
    None,
    Issuer,
    #[default]
    IssuerAndHost,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct TlsOptions {
    pub authority_file: Option<String>,
    pub authority_directory: Option<String>,
    pub authority_pem: Option<String>,
    /// The path of the client's certificate.
    pub certificate: Option<String>,
    /// The path of the client's private key.
    pub key: Option<String>,
    pub verification: Verification,
    pub requires_tls13: bool,
}

/// Connection settings. Stores with equal targets share their connections.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Target {
    pub deployment: Deployment,
    pub addresses: Vec<Address>,
    pub credentials: Credentials,
    pub sentinel_credentials: Credentials,
    pub tls: Option<TlsOptions>,
    /// The only IP version to connect over: 4 or 6.
    pub ip_version: Option<u8>,
}

impl Target {
    pub fn is_cluster(&self) -> bool {
        self.deployment == Deployment::Cluster
    }

    /// The warning to log if the URL turns off a part of certificate verification.
    pub fn get_tls_warning(&self) -> Option<String> {
        let (option, unverified) = match self.tls.as_ref()?.verification {
            Verification::None => ("ssl_cert_reqs=none", "certificate"),
            Verification::Issuer => ("ssl_check_hostname=false", "host name"),
            Verification::IssuerAndHost => return None,
        };
        Some(format!(
            "the store {self} has {option}: the server's {unverified} is not verified, so another \
             server can impersonate it"
        ))
    }
}

pub fn invalid_url_error(cause: impl fmt::Display) -> Error {
    Error::invalid(
        ErrorCode::InvalidStore,
        format!("invalid store URL: {cause}"),
    )
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => {
                write!(formatter, "[{}]:{port}", host.escape_debug())
            }
            Self::Tcp(host, port) => write!(formatter, "{}:{port}", host.escape_debug()),
            Self::Unix(path) => write!(formatter, "{}", path.escape_debug()),
        }
    }
}

/// The URL without its credentials and options.
impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls.is_some() {
            "rediss"
        } else {
            "redis"
        };
        let hosts: Vec<_> = self.addresses.iter().map(Address::to_string).collect();
        let hosts = hosts.join(",");
        match (&self.deployment, &self.addresses[..]) {
            (Deployment::Single, [Address::Unix(_)]) => write!(formatter, "redis+unix://{hosts}"),
            (Deployment::Single, _) => write!(formatter, "{scheme}://{hosts}"),
            (Deployment::Cluster, _) => write!(formatter, "{scheme}+cluster://{hosts}"),
            (Deployment::Sentinel(service), _) => {
                write!(
                    formatter,
                    "{scheme}+sentinel://{hosts}/{}",
                    service.escape_debug()
                )
            }
        }
    }
}
