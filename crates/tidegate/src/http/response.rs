//! Response headers and the body of a denial.

use std::ops::BitOr;

use super::decision::HttpDecision;
use super::errors::invalid_option;
use super::network::split_items;
use crate::Error;

/// The constant headers of the default 429 and 503 responses.
pub const DENIAL_HEADERS: [(&str, &str); 2] = [
    ("Content-Type", "application/json"),
    ("Cache-Control", "no-store"),
];

/// The names of the headers whose values are numbers.
pub const NUMERIC_HEADERS: [&str; 7] = [
    "RateLimit-Limit",
    "RateLimit-Remaining",
    "RateLimit-Reset",
    "X-RateLimit-Limit",
    "X-RateLimit-Remaining",
    "X-RateLimit-Reset",
    "Retry-After",
];

pub(super) const DEFAULT_MESSAGE: &str = "Too many requests.";
const UNAVAILABLE_MESSAGE_JSON: &str = "\"The rate limit cannot be checked right now.\"";

/// The value of a rate limit header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderValue<'a> {
    /// A count, a number of seconds or a Unix time.
    Number(u64),
    /// A `draft-10` list, in printable ASCII.
    List(&'a str),
}

/// Which sets of headers a gate sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeaderSets {
    /// `RateLimit-Limit`, `-Remaining` and `-Reset`.
    pub ratelimit: bool,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset`.
    pub x_ratelimit: bool,
    /// `RateLimit-Policy` and `RateLimit`.
    pub draft_10: bool,
}

impl BitOr for HeaderSets {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            ratelimit: self.ratelimit || other.ratelimit,
            x_ratelimit: self.x_ratelimit || other.x_ratelimit,
            draft_10: self.draft_10 || other.draft_10,
        }
    }
}

impl HeaderSets {
    pub(super) fn parse(names: Option<&[String]>) -> Result<Self, Error> {
        let mut headers = Self {
            ratelimit: names.is_none(),
            x_ratelimit: names.is_none(),
            draft_10: false,
        };
        for name in split_items(names.unwrap_or_default()) {
            match name
                .to_ascii_lowercase()
                .replace(['-', '_', ' '], "")
                .as_str()
            {
                "ratelimit" => headers.ratelimit = true,
                "xratelimit" => headers.x_ratelimit = true,
                "draft10" => headers.draft_10 = true,
                _ => {
                    return Err(invalid_option(format!(
                        "invalid headers entry {name:?}: there is no such set; choose among \
                         \"ratelimit\", \"x-ratelimit\" and \"draft-10\", or give an empty list"
                    )));
                }
            }
        }
        Ok(headers)
    }
}

impl HttpDecision {
    /// The response's numeric headers, `Retry-After` among them. A 503 describes no limit.
    #[doc(hidden)]
    pub fn headers(&self, sets: HeaderSets) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let values = NUMERIC_HEADERS.into_iter().zip(self.header_values(sets));
        values.filter_map(|(name, value)| Some((name, value?)))
    }

    /// The value of each of `NUMERIC_HEADERS` that the response has.
    #[doc(hidden)]
    #[inline]
    pub fn header_values(&self, sets: HeaderSets) -> [Option<u64>; 7] {
        let counted = self.status != 503;
        let (plain, legacy) = (counted && sets.ratelimit, counted && sets.x_ratelimit);
        [
            plain.then_some(self.limit),
            plain.then_some(self.remaining),
            plain.then_some(self.reset),
            legacy.then_some(self.limit),
            legacy.then_some(self.remaining),
            legacy.then_some(self.reset_at),
            self.retry_after_seconds(),
        ]
    }

    pub(super) fn format_denial_body(&self, message_json: &str) -> String {
        let (error, message) = match self.status {
            503 => ("rate_limit_unavailable", UNAVAILABLE_MESSAGE_JSON),
            _ => ("rate_limited", message_json),
        };
        let wait = serde_json::Value::from(self.retry_after_seconds());
        format!(r#"{{"error": "{error}", "message": {message}, "retry_after": {wait}}}"#)
    }
}
