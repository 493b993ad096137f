//! What a limit counts by, and the stored key of each kind.

use std::borrow::Cow;
use std::io::Write;
use std::net::IpAddr;
use std::str::FromStr;

use smallvec::SmallVec;

use super::address::{Addresses, Client};
use super::errors::invalid_option;
use crate::{Error, key_id};

/// A key as it is stored. Only an address has no prefix, so no two kinds can produce the same key.
pub(super) type StoredKey = SmallVec<[u8; 48]>;

const HEADER: &str = "header:";
const FUNCTION: &str = "key:";
const ROUTE: &str = "route:";
/// The route of a request that matches none.
const NO_ROUTE: &str = "-";

/// What a limit counts by. A request without the header or a function's key counts by address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Key {
    /// `"ip"`: the client's address.
    #[default]
    Address,
    /// `"header:NAME"`: the value of a header, named here in lower case.
    Header(String),
    /// `"global"`: one budget for everybody.
    Global,
    /// What a function of the request returns.
    Function,
}

impl FromStr for Key {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.to_ascii_lowercase();
        let reject = |why: &str| Err(invalid_option(format!("invalid key {text:?}: {why}")));
        let (kind, name) = match lower.split_once(':') {
            Some((kind, name)) => (kind.trim(), Some(name.trim())),
            None => (lower.trim(), None),
        };
        match (kind, name) {
            ("ip", None) => Ok(Self::Address),
            ("global", None) => Ok(Self::Global),
            ("header", Some("x-forwarded-for")) => {
                reject("a client can write that header; use \"ip\" and set trusted_proxies")
            }
            ("header", Some(name)) if is_header_name(name) => Ok(Self::Header(name.to_owned())),
            ("header", _) => reject("it names no valid header; write it like \"header:X-API-Key\""),
            _ => {
                reject("a key is \"ip\", \"global\", \"header:NAME\" or a function of the request")
            }
        }
    }
}

impl Key {
    /// The kind, as it appears in the identity of an unnamed limit.
    pub(super) fn label(&self) -> Cow<'static, str> {
        match self {
            Self::Address => "ip".into(),
            Self::Header(name) => format!("header:{name}").into(),
            Self::Global => "global".into(),
            Self::Function => "function".into(),
        }
    }

    /// The stored key for a header's value or a function's result; `None` to count by address.
    pub(super) fn to_stored_key(
        &self,
        value: Option<&[u8]>,
        addresses: &Addresses,
    ) -> Option<StoredKey> {
        let join = |prefix: &[u8], rest: &[u8]| {
            let mut key = StoredKey::from_slice(prefix);
            key.extend_from_slice(rest);
            key
        };
        let present = |value: &&[u8]| !value.is_empty();
        match self {
            Self::Address => None,
            Self::Global => Some(StoredKey::from_slice(b"global")),
            Self::Function => {
                let value = group_ipv6_addresses(value.filter(present)?, addresses);
                Some(join(FUNCTION.as_bytes(), &value))
            }
            Self::Header(name) => {
                let value = value.map(<[u8]>::trim_ascii).filter(present)?;
                let digest = match name.as_str() {
                    "authorization" => key_id(normalize_credentials(value)),
                    _ => key_id(group_ipv6_addresses(value, addresses)),
                };
                Some(join(HEADER.as_bytes(), digest.as_bytes()))
            }
        }
    }
}

pub(super) fn is_header_name(name: &str) -> bool {
    let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    !name.is_empty() && name.chars().all(is_token)
}

/// The key for a tuple or array of keys, such as `["user","42",null]`. Distinct lists give distinct
/// keys. A part is a key's bytes, the encoding of a nested list, or `None` for a null.
pub fn encode_key_parts(parts: impl IntoIterator<Item = Option<impl AsRef<[u8]>>>) -> Vec<u8> {
    let mut key = vec![b'['];
    for part in parts {
        if key.len() > 1 {
            key.push(b',');
        }
        let Some(part) = part else {
            key.extend(b"null");
            continue;
        };
        key.push(b'"');
        for &byte in part.as_ref() {
            if is_escaped(byte) {
                key.push(b'\\');
            }
            key.push(byte);
        }
        key.push(b'"');
    }
    key.push(b']');
    key
}

fn is_escaped(byte: u8) -> bool {
    matches!(byte, b'"' | b'\\')
}

/// Replaces `value` with its network if it is an IPv6 address, and likewise each part of a list.
pub(super) fn group_ipv6_addresses<'a>(value: &'a [u8], addresses: &Addresses) -> Cow<'a, [u8]> {
    let group = |part: &'a [u8]| match addresses.parse_ipv6_key(part) {
        Some(client) => Cow::Owned(client.to_string().into_bytes()),
        None => Cow::Borrowed(part),
    };
    if !(value.starts_with(b"[\"") || value.starts_with(b"[null,")) {
        return group(value);
    }
    let mut grouped = Vec::with_capacity(value.len());
    for chunk in value.split_inclusive(|byte| is_escaped(*byte)) {
        let (part, delimiter) = chunk.split_at(chunk.len() - 1);
        grouped.extend_from_slice(&group(part));
        grouped.extend_from_slice(delimiter);
    }
    grouped.into()
}

/// The stored key of a `per_route` limit. The first space ends the route.
pub(super) fn prefix_route(route: &str, key: &[u8]) -> StoredKey {
    let route = if route.is_empty() { NO_ROUTE } else { route };
    let mut prefixed = StoredKey::from_slice(ROUTE.as_bytes());
    for byte in route.bytes() {
        match byte {
            b' ' => prefixed.extend_from_slice(b"%20"),
            _ => prefixed.push(byte),
        }
    }
    prefixed.push(b' ');
    prefixed.extend_from_slice(key);
    prefixed
}

/// Splits `"ROUTE KEY"` at its first space.
pub(super) fn split_route(key: &[u8]) -> Option<(&str, &[u8])> {
    let space_index = key.iter().position(|byte| *byte == b' ')?;
    Some((
        str::from_utf8(&key[..space_index]).ok()?,
        &key[space_index + 1..],
    ))
}

/// `bearer  x` and `Bearer x` are the same credentials (RFC 9110, section 11.1), so they are one key.
fn normalize_credentials(value: &[u8]) -> Cow<'_, [u8]> {
    let Some(end) = value.iter().position(u8::is_ascii_whitespace) else {
        return value.into();
    };
    let mut scheme = value[..end].to_ascii_lowercase();
    scheme[..1].make_ascii_uppercase();
    [&scheme, b" ".as_slice(), value[end..].trim_ascii()]
        .concat()
        .into()
}

/// A stored key as `top_denied` shows it.
pub(super) fn display_key(key: &[u8]) -> String {
    format_key(key, |value| String::from_utf8_lossy(value).into_owned())
}

/// A stored key as a log line shows it. A function's result may be anything that a client sent.
pub(super) fn describe_key(key: &[u8]) -> String {
    format_key(key, |value| key_id(value))
}

/// A stored key without its prefixes.
fn format_key(key: &[u8], format_function_result: fn(&[u8]) -> String) -> String {
    if let Some((route, key)) = key.strip_prefix(ROUTE.as_bytes()).and_then(split_route) {
        return format!("{route} {}", format_key(key, format_function_result));
    }
    match key.strip_prefix(FUNCTION.as_bytes()) {
        Some(value) => format_function_result(value),
        None => String::from_utf8_lossy(key.strip_prefix(HEADER.as_bytes()).unwrap_or(key)).into(),
    }
}

/// The stored key of `client`, equal to its `Display` output.
pub(super) fn format_address_key(client: Client) -> StoredKey {
    let Some(IpAddr::V4(address)) = client.address() else {
        let mut key = StoredKey::new();
        write!(key, "{client}").expect("writing to memory cannot fail");
        return key;
    };
    // `write!` would take longer than the decision itself.
    let (mut text, mut end) = ([b'.'; 48], 0);
    for octet in address.octets() {
        for digit in itoa::Buffer::new().format(octet).bytes() {
            text[end] = digit;
            end += 1;
        }
        end += 1;
    }
    StoredKey::from_buf_and_len(text, end - 1)
}
