//! One limit's handle on a namespace, with the options that the limit applies to it.

use std::sync::Arc;
use std::time::Duration;

use super::namespace::Namespace;
use super::options::OnStoreError;
use crate::error::{Error, ErrorCode, Result};
use crate::metrics::{Denied, Source, Stats, key_id};
use crate::rule::Rule;
use crate::time::{Micros, SECOND, micros};
use crate::validate;

const MAX_NAME: usize = 4096;

/// The options of one limit on a store.
#[derive(Clone)]
pub struct HandleOptions {
    /// The rule that most calls use, if there is one: memory stores its keys most compactly.
    pub rule: Option<Rule>,
    /// How long a key stays denied once this limit has denied it.
    pub ban: Option<Duration>,
    /// Whether the limit only counts and reports, and denies no call.
    pub shadow: bool,
    /// What a call is told when the store fails.
    pub on_store_error: OnStoreError,
    /// Whether `next_after` is also computed for a key that has quota remaining.
    pub reports_next_after: bool,
    /// How a log line shows a key. The default is [`key_id`].
    pub describe_key: fn(&[u8]) -> String,
}

impl Default for HandleOptions {
    fn default() -> Self {
        Self {
            rule: None,
            ban: None,
            shadow: false,
            on_store_error: OnStoreError::Local,
            reports_next_after: false,
            describe_key: |key| key_id(key),
        }
    }
}

impl HandleOptions {
    pub(crate) fn validate(&self, name: &str) -> Result<()> {
        if name.trim().is_empty() || name.len() > MAX_NAME {
            return Err(Error::invalid(
                ErrorCode::InvalidOption,
                "a name must not be blank, or longer than 4 KiB",
            ));
        }
        self.ban
            .map(|ban| validate::span("ban", micros(ban)))
            .transpose()
            .map(drop)
    }
}

/// One limit's handle on a store's counts. Cloning is cheap.
#[derive(Clone)]
pub struct LimitHandle {
    pub(super) namespace: Arc<Namespace>,
    metrics: Arc<dyn Source>,
    /// 0 for no ban.
    pub(crate) ban: Micros,
    pub(crate) shadow: bool,
    pub(crate) on_store_error: OnStoreError,
    pub(super) reports_next_after: bool,
    describe_key: fn(&[u8]) -> String,
}

impl LimitHandle {
    pub(super) fn new(
        namespace: Arc<Namespace>,
        metrics: Arc<dyn Source>,
        options: &HandleOptions,
    ) -> Self {
        Self {
            namespace,
            metrics,
            ban: options.ban.map_or(0, micros),
            shadow: options.shadow,
            on_store_error: options.on_store_error,
            reports_next_after: options.reports_next_after,
            describe_key: options.describe_key,
        }
    }

    /// The name that its counts belong to.
    pub fn name(&self) -> &str {
        &self.namespace.name
    }

    /// Its counters, and how many keys it holds.
    pub fn stats(&self) -> Stats {
        self.metrics.get_stats()
    }

    /// Up to `count` of the most denied keys, in descending order.
    pub fn top_denied(&self, count: usize) -> Vec<Denied> {
        Denied::top(self.metrics.list_denied_keys(), count)
    }

    /// Logs a denial of `key`, at most once a second. A logger may run any code, so the caller
    /// must hold no lock.
    #[inline(always)]
    pub(super) fn log_denial(&self, key: &[u8], get_real_time: impl FnOnce() -> Micros) {
        if log::Level::Info <= log::max_level()
            && self.namespace.denial_log.admits(get_real_time(), SECOND)
        {
            self.write_denial_log(key);
        }
    }

    #[cold]
    fn write_denial_log(&self, key: &[u8]) {
        let (name, key) = (self.name(), (self.describe_key)(key));
        let action = if self.shadow { "would deny" } else { "denied" };
        log::info!(target: "tidegate", "limit {name:?} {action} key {key} (at most one such line a second)");
    }
}
