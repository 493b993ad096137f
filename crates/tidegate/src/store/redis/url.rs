//! Store URL parsing. No error message includes text that could be part of a password.

use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use url::{Host, Url};

use super::client::{
    Address, Credentials, Deployment, Target, TlsOptions, Verification, invalid_url_error,
};
use crate::error::{Result, quoted};

const SCHEMES: &str = "redis://, rediss://, redis+unix://, redis+sentinel:// or redis+cluster://";
const OPTIONS: &str = "prefix, db, clock, username, password, sentinel_username, \
                       sentinel_password, ca_file, cert_file, key_file, ssl_cert_reqs or family";
/// Options of redis-py, ioredis, limits and django-redis that configure their own pools, timeouts,
/// retries and decoding. They are in the form that `normalize_option_name` returns.
const IGNORED_OPTIONS: &str = "\
    autoresendunfulfilledcommands autoresubscribe clientclass clientname commandtimeout \
    connectionname connecttimeout decoderesponses disconnecttimeout enableautopipelining \
    enableofflinequeue enablereadycheck encoding encodingerrors healthcheckinterval keepalive \
    lazyconnect libname libversion maxconnections maxloadingretrytime maxretriesperrequest nodelay \
    parserclass poolclass protocol readfromreplicas retryonerror retryontimeout \
    showfriendlyerrorstack skipfullcoveragecheck socketconnecttimeout socketkeepalive \
    socketreadsize sockettimeout sslciphers streamtimeout stringnumbers timeout wrapexceptions";

pub(super) struct StoreUrl {
    pub target: Target,
    pub prefix: String,
    pub uses_client_clock: bool,
}

impl StoreUrl {
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        Self::from_parts(&scheme.to_ascii_lowercase(), authority, rest).map_err(|error| {
            if rest.contains('@') {
                // The text parsed as a host, path or option is probably part of the password.
                invalid_url_error("in a password, write / as %2F, ? as %3F and # as %23")
            } else {
                error
            }
        })
    }

    /// A digest of the server addresses, the database and the prefix.
    pub fn keyspace(&self) -> u64 {
        let Self { target, prefix, .. } = self;
        let digest = Sha256::digest(format!(
            "{target}\n{}\n{prefix}",
            target.credentials.database
        ));
        u64::from_le_bytes(std::array::from_fn(|index| digest[index]))
    }

    fn from_parts(scheme: &str, authority: &str, rest: &str) -> Result<Self> {
        if rest.contains('#') {
            return Err(invalid_url_error("write # as %23"));
        }
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (user_info, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        // `async+` selects a client in limits.
        let scheme = match scheme.strip_prefix("async+").unwrap_or(scheme) {
            "unix" => "redis+unix",
            scheme => scheme,
        };
        let (protocol, variant) = scheme.split_once('+').unwrap_or((scheme, ""));
        let (is_tls, deployment) = match (protocol, variant) {
            ("redis" | "valkey", "" | "unix" | "sentinel" | "cluster") => (false, variant),
            ("rediss" | "valkeys", "" | "sentinel" | "cluster") => (true, variant),
            _ => {
                return Err(invalid_url_error(format!(
                    "unknown scheme; write {SCHEMES}"
                )));
            }
        };
        let mut database = path.trim_matches('/');
        let (deployment, addresses) = match deployment {
            "unix" if hosts.is_empty() && !database.is_empty() => {
                database = "";
                (
                    Deployment::Single,
                    vec![Address::Unix(percent_decode(path)?)],
                )
            }
            "unix" => return Err(invalid_url_error("write redis+unix:///path/to/redis.sock")),
            "sentinel" => {
                let service;
                (service, database) = database.split_once('/').unwrap_or((database, ""));
                if service.is_empty() {
                    return Err(invalid_url_error(
                        "name the service: redis+sentinel://HOST,HOST/SERVICE",
                    ));
                }
                (
                    Deployment::Sentinel(percent_decode(service)?),
                    parse_addresses(hosts, 26379)?,
                )
            }
            "cluster" => (Deployment::Cluster, parse_addresses(hosts, 6379)?),
            _ if hosts.contains(',') => {
                return Err(invalid_url_error(
                    "several hosts need redis+cluster:// or redis+sentinel://",
                ));
            }
            _ => (Deployment::Single, parse_addresses(hosts, 6379)?),
        };
        let options: Vec<_> = (query.split('&').filter(|option| !option.is_empty()))
            .map(|option| option.split_once('=').unwrap_or((option, "")))
            .collect();
        let find_option = |names: &[&str]| {
            let is_named = |name| names.contains(&normalize_option_name(name).as_str());
            options
                .iter()
                .find(|(name, _)| is_named(name))
                .map(|(_, value)| *value)
        };
        // Read first, since the other TLS options may precede it.
        let is_tls = is_tls || find_option(&["ssl", "tls"]).and_then(parse_boolean) == Some(true);
        let mut url = Self {
            target: Target {
                deployment,
                addresses,
                credentials: parse_credentials(user_info, find_option(&["password"]).is_some())?,
                sentinel_credentials: Credentials::default(),
                tls: is_tls.then(TlsOptions::default),
                ip_version: None,
            },
            prefix: "tidegate:".into(),
            uses_client_clock: false,
        };
        if !database.is_empty() {
            url.set_option("db", percent_decode(database)?)?;
        }
        let mut follows_password = false;
        for (name, value) in options {
            let name = name.trim().to_ascii_lowercase();
            match url.set_option(&name, percent_decode(value)?) {
                Err(_) if follows_password => {
                    return Err(invalid_url_error(
                        "an option after the password is wrong; in it, write & as %26",
                    ));
                }
                result => result?,
            }
            follows_password |= name.ends_with("password");
        }
        Ok(url)
    }

    fn set_option(&mut self, name: &str, value: String) -> Result<()> {
        let target = &mut self.target;
        let is_sentinel = matches!(target.deployment, Deployment::Sentinel(_));
        let option_error = |fix| invalid_url_error(format!("{name} is {}; {fix}", quoted(&value)));
        match normalize_option_name(name).as_str() {
            "prefix" | "keyprefix" if value.len() > 256 || value.contains(char::is_control) => {
                return Err(option_error(
                    "write at most 256 bytes, with no control character",
                ));
            }
            "prefix" => self.prefix = value,
            // ioredis puts this before the keys that an application names.
            "keyprefix" => self.prefix.insert_str(0, &value),
            "db" => match value.trim().parse() {
                Ok(1..) if target.deployment == Deployment::Cluster => {
                    return Err(option_error(
                        "on a Cluster use 0, and keep apart with ?prefix=",
                    ));
                }
                Ok(database) => target.credentials.database = database,
                Err(_) => return Err(option_error("write the database's number, such as 0")),
            },
            "clock" => match value.trim().to_ascii_lowercase().as_str() {
                "server" => self.uses_client_clock = false,
                "client" => self.uses_client_clock = true,
                _ => return Err(option_error("write \"server\" or \"client\"")),
            },
            "username" => target.credentials.username = Some(value),
            "password" => target.credentials.password = Some(value),
            "sentinelusername" if is_sentinel => target.sentinel_credentials.username = Some(value),
            "sentinelpassword" if is_sentinel => target.sentinel_credentials.password = Some(value),
            "sentinelusername" | "sentinelpassword" => {
                return Err(invalid_url_error(format!("{name} needs redis+sentinel://")));
            }
            "family" => {
                target.ip_version = match value.trim() {
                    "0" => None,
                    "4" => Some(4),
                    "6" => Some(6),
                    _ => return Err(option_error("write 4, 6, or 0 for either")),
                }
            }
            "ssl" | "tls" => match (parse_boolean(&value), &target.addresses[0]) {
                (None, _) => return Err(option_error("write \"true\" or \"false\"")),
                (Some(true), Address::Unix(_)) => {
                    return Err(option_error("a Unix socket has no TLS"));
                }
                (Some(is_tls), _) if is_tls != target.tls.is_some() => {
                    return Err(option_error(
                        "it contradicts the rest of the URL; remove it",
                    ));
                }
                _ => {}
            },
            known if IGNORED_OPTIONS.split(' ').any(|ignored| ignored == known) => {}
            _ => {
                let mut unused = TlsOptions::default();
                set_tls_option(target.tls.as_mut().unwrap_or(&mut unused), name, value)?;
                if target.tls.is_none() {
                    return Err(invalid_url_error(format!(
                        "{name} needs TLS; write rediss://"
                    )));
                }
            }
        }
        Ok(())
    }
}

/// The names that start with `ssl` are redis-py's.
fn set_tls_option(tls: &mut TlsOptions, name: &str, value: String) -> Result<()> {
    let option_error = |fix| invalid_url_error(format!("{name} is {}; {fix}", quoted(&value)));
    let keyword = value.trim().to_ascii_lowercase();
    match normalize_option_name(name).as_str() {
        "cafile" | "sslcacerts" => tls.authority_file = Some(value),
        "sslcapath" => tls.authority_directory = Some(value),
        "sslcadata" => tls.authority_pem = Some(value),
        "certfile" | "sslcertfile" => tls.certificate = Some(value),
        "keyfile" | "sslkeyfile" => tls.key = Some(value),
        "sslcertreqs" => match keyword
            .trim_start_matches("ssl.")
            .trim_start_matches("cert_")
        {
            "none" => tls.verification = Verification::None,
            // For a client, OpenSSL treats these alike.
            "optional" | "required" => {}
            _ => return Err(option_error("write \"required\" or \"none\"")),
        },
        "sslcheckhostname" => match parse_boolean(&value) {
            Some(false) => tls.verification = tls.verification.min(Verification::Issuer),
            Some(true) => {}
            None => return Err(option_error("write \"true\" or \"false\"")),
        },
        // The numbers are the values of Python's `ssl.TLSVersion`.
        "sslminversion" => match keyword.replace('.', "_").as_str() {
            "769" | "770" | "771" | "tlsv1" | "tlsv1_1" | "tlsv1_2" => {}
            "772" | "tlsv1_3" => tls.requires_tls13 = true,
            _ => return Err(option_error("write \"TLSv1_2\" or \"TLSv1_3\"")),
        },
        "sslvalidateocsp" | "sslvalidateocspstapled" => {
            if parse_boolean(&value) != Some(false) {
                return Err(option_error("OCSP is not supported; remove it"));
            }
        }
        "sslpassword" => {
            return Err(invalid_url_error(
                "ssl_password is not supported; decrypt the key with `openssl pkey`",
            ));
        }
        _ => {
            return Err(invalid_url_error(format!(
                "unknown option {}; write {OPTIONS}",
                quoted(name)
            )));
        }
    }
    Ok(())
}

/// Equates redis-py's `sentinel_password` and ioredis's `sentinelPassword`.
fn normalize_option_name(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('_', "")
}

fn parse_boolean(value: &str) -> Option<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

fn percent_decode(text: &str) -> Result<String> {
    let text = percent_decode_str(text).decode_utf8();
    text.map(String::from)
        .map_err(|_| invalid_url_error("a %-escape in it is not UTF-8; write % as %25"))
}

/// A lone word before the `@` is a user to redis-py and a password to redis-cli, so it is accepted
/// only with `has_password_option`.
fn parse_credentials(user_info: &str, has_password_option: bool) -> Result<Credentials> {
    let decode_nonempty = |text: &str| (!text.is_empty()).then(|| percent_decode(text)).transpose();
    let (username, password) = match user_info.split_once(':') {
        Some(parts) => parts,
        None if user_info.is_empty() || has_password_option => (user_info, ""),
        None => {
            return Err(invalid_url_error(
                "before the @, write USER:PASSWORD or :PASSWORD",
            ));
        }
    };
    Ok(Credentials {
        username: decode_nonempty(username)?,
        password: decode_nonempty(password)?,
        database: 0,
    })
}

fn parse_addresses(hosts: &str, default_port: u16) -> Result<Vec<Address>> {
    let address = |host: &str| {
        let url = Url::parse(&format!("redis://{}", host.trim()));
        let url =
            url.map_err(|error| invalid_url_error(format!("{error}; write HOST or HOST:PORT")))?;
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string().to_ascii_lowercase(),
            None => return Err(invalid_url_error("it has no host; write redis://localhost")),
        };
        Ok(Address::Tcp(host, url.port().unwrap_or(default_port)))
    };
    hosts.split(',').map(address).collect()
}
