//! The fields of draft-ietf-httpapi-ratelimit-headers-10.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::Rule;
use crate::decision::Decision;
use crate::time::{NEVER, SECOND};

/// The bytes that a structured-field string cannot contain, and the escape character.
const UNQUOTABLE: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');

/// The `draft-10` fields of one request: two lists with one item per limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Policies {
    /// `RateLimit-Policy`, such as `"burst";q=100;w=60`.
    policy: String,
    /// `RateLimit`, such as `"burst";r=50;t=30`.
    state: String,
}

impl Policies {
    /// Both fields with their names.
    pub(super) fn headers(&self) -> [(&'static str, &str); 2] {
        [
            ("RateLimit-Policy", &self.policy),
            ("RateLimit", &self.state),
        ]
    }

    /// Appends a limit, described by the tightest quota of its `decision` under `rule`.
    pub(super) fn push(&mut self, name: Option<&str>, rule: &Rule, decision: &Decision) {
        // An unnamed limit's id would show clients the application's source paths.
        let name = name.map_or_else(|| rule.to_string(), str::to_owned);
        let name = utf8_percent_encode(&name, UNQUOTABLE);
        let rule_index = decision.tightest();
        let window_seconds = rule.quotas()[rule_index].window().div_ceil(SECOND).max(1);
        let comma = if self.policy.is_empty() { "" } else { ", " };
        let status = &decision.rules()[rule_index];
        let (limit, remaining) = (status.limit, status.remaining);
        let reset = match (status.retry_after, status.next_after) {
            (0, next_after) if !matches!(next_after, 0 | NEVER) => next_after,
            _ => status.quota_available_after(),
        };
        let reset = reset.div_ceil(SECOND);
        self.policy += &format!("{comma}\"{name}\";q={limit};w={window_seconds}");
        self.state += &format!("{comma}\"{name}\";r={remaining};t={reset}");
    }
}
