//! Inspecting and changing a gate's counts from outside a request.

use std::cmp::Reverse;
use std::sync::Arc;

use super::ban::format_confirmed_key;
use super::errors::{invalid_option, unknown_limit};
use super::gate::Gate;
use super::key::{
    Key, StoredKey, display_key, format_address_key, group_ipv6_addresses, prefix_route,
    split_route,
};
use super::limit::Limit;
use super::limit_check::{LimitChecks, OwnedLimitCheck};
use crate::decision::Decision;
use crate::error::{Error, quoted};
use crate::metrics::{Stats, key_id};
use crate::store::{IoMode, run_blocking};
use crate::store::{Mode, Store};
use crate::time::Micros;

/// A key that a limit denied, or that a shadow limit would have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeniedKey {
    /// The limit's name. For a limit without one, the id that logs and metrics show.
    pub limit: String,
    /// An address, `global`, a function's result, or the [`key_id`](Gate::key_id) of a header.
    /// Under `per_route`, the route and a space come first.
    pub key: String,
    /// Denials since the key was first tracked.
    pub count: u64,
}

/// The limits of one name, and each stored key that a user's key may have under them.
struct ResolvedKeys {
    limits: Vec<Arc<Limit>>,
    /// Each with an index into `limits`.
    keys: Vec<(usize, StoredKey)>,
}

impl Gate {
    /// The decision that a request with `key` would get from the limit called `name`. It charges
    /// nothing.
    ///
    /// `key` is as a request gives it. A request without a key counts by address, so a `key` that
    /// parses as an address stands for both. Under `per_route` it is `"ROUTE KEY"`. `rule` is required if a function gives the limit's
    /// rule. `now` is `None` for the store's clock.
    pub fn peek(
        &self,
        name: &str,
        key: &[u8],
        rule: Option<&str>,
        now: Option<Micros>,
    ) -> Result<Decision, Error> {
        run_blocking(self.execute_peek(IoMode::Blocking, name, key, rule, now))
    }

    /// The async variant of [`peek`](Self::peek).
    pub fn peek_async(
        &self,
        name: &str,
        key: &[u8],
        rule: Option<&str>,
        now: Option<Micros>,
    ) -> impl Future<Output = Result<Decision, Error>> + Send + use<> {
        self.execute_peek(IoMode::Async, name, key, rule, now)
    }

    /// Deletes the usage and the ban of `key` in the limit called `name`, under any rule.
    pub fn reset(&self, name: &str, key: &[u8]) -> Result<(), Error> {
        run_blocking(self.execute_reset(IoMode::Blocking, name, key))
    }

    /// The async variant of [`reset`](Self::reset).
    pub fn reset_async(
        &self,
        name: &str,
        key: &[u8],
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.execute_reset(IoMode::Async, name, key)
    }

    /// Deletes every key and counter of this gate's limits. It is meant for tests.
    pub fn clear(&self) -> Result<(), Error> {
        run_blocking(self.execute_clear(IoMode::Blocking))
    }

    /// The async variant of [`clear`](Self::clear).
    pub fn clear_async(&self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.execute_clear(IoMode::Async)
    }

    /// The sum of the counters of this gate's limits: a request under two limits counts twice.
    pub fn stats(&self) -> Stats {
        let limits = self.list_distinct_limits();
        let total = limits.iter().map(|limit| limit.stats()).reduce(Stats::plus);
        total.unwrap_or_else(|| Stats {
            store: self.store().kind(),
            ..Stats::default()
        })
    }

    /// Up to `count` of the keys that this gate's limits denied most, in descending order.
    pub fn top_denied(&self, count: usize) -> Vec<DeniedKey> {
        let mut keys = Vec::new();
        for limit in self.list_distinct_limits() {
            let denied_keys = limit.handle().top_denied(count).into_iter();
            keys.extend(denied_keys.map(|denied| DeniedKey {
                limit: limit.name().unwrap_or(limit.id()).to_owned(),
                key: display_key(denied.key.as_bytes()),
                count: denied.count,
            }));
        }
        keys.sort_by_key(|denied| Reverse(denied.count));
        keys.truncate(count);
        keys
    }

    /// The digest by which logs show a header's value or a key function's result.
    pub fn key_id(&self, value: &[u8]) -> String {
        key_id(group_ipv6_addresses(value, &self.settings().addresses))
    }

    /// Closes the store, which this gate's siblings share.
    pub fn close(&self) {
        self.store().close();
    }

    fn store(&self) -> &Store {
        &self.settings().application.store
    }

    fn execute_peek(
        &self,
        io_mode: IoMode,
        name: &str,
        key: &[u8],
        rule: Option<&str>,
        now: Option<Micros>,
    ) -> impl Future<Output = Result<Decision, Error>> + Send + use<> {
        let (store, prepared) = (self.store().clone(), self.prepare_peek(name, key, rule));
        async move {
            let (limits, checks) = prepared?;
            let checks = checks.as_checks(&limits);
            let decisions = store.decide_with(io_mode, Mode::Peek, &checks, now).await;
            let decisions = decisions?.into_iter();
            let tightest = decisions.min_by_key(|decision| Reverse(decision.summary().tightness()));
            Ok(tightest.expect("a peek has at least one check"))
        }
    }

    fn execute_reset(
        &self,
        io_mode: IoMode,
        name: &str,
        key: &[u8],
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let (store, resolved) = (self.store().clone(), self.resolve_keys(name, key));
        async move {
            let ResolvedKeys { limits, keys } = resolved?;
            for (limit_index, key) in keys {
                let handle = limits[limit_index].handle();
                store.reset_with(io_mode, handle, &key, None).await?;
                if limits[limit_index].options().has_count_when {
                    let confirmed_key = format_confirmed_key(&key);
                    store
                        .reset_with(io_mode, handle, &confirmed_key, None)
                        .await?;
                }
            }
            Ok(())
        }
    }

    fn execute_clear(
        &self,
        io_mode: IoMode,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let (store, limits) = (self.store().clone(), self.list_distinct_limits());
        async move {
            for limit in limits {
                store.clear_with(io_mode, limit.handle()).await?;
            }
            Ok(())
        }
    }

    /// One limit for each id.
    fn list_distinct_limits(&self) -> Vec<Arc<Limit>> {
        let mut limits = self.limits();
        limits.sort_by(|first, second| first.id().cmp(second.id()));
        limits.dedup_by(|first, second| first.id() == second.id());
        limits
    }

    fn resolve_keys(&self, name: &str, key: &[u8]) -> Result<ResolvedKeys, Error> {
        let limits = self.settings().application.find_limits(name);
        if limits.is_empty() {
            return Err(unknown_limit(name));
        }
        let addresses = &self.settings().addresses;
        let mut keys = Vec::new();
        for (limit_index, limit) in limits.iter().enumerate() {
            let (route, key) = match (limit.options().per_route, split_route(key)) {
                (false, _) => (None, key),
                (true, Some((route, key))) => (Some(route), key),
                (true, None) => {
                    return Err(invalid_option(format!(
                        "invalid key for limit {}: it has per_route, so write the route's pattern \
                         and a space first, as in \"/items 203.0.113.7\"",
                        quoted(name)
                    )));
                }
            };
            let text = str::from_utf8(key)
                .ok()
                .filter(|_| *limit.key() != Key::Global);
            let client = text.and_then(|text| addresses.parse_client(text));
            let stored_keys = limit.key().to_stored_key(Some(key), addresses).into_iter();
            keys.extend(
                stored_keys
                    .chain(client.map(format_address_key))
                    .map(|key| match route {
                        Some(route) => (limit_index, prefix_route(route, &key)),
                        None => (limit_index, key),
                    }),
            );
        }
        if keys.is_empty() {
            return Err(invalid_option(format!(
                "invalid key for limit {}: it is not an address; give one such as \"203.0.113.7\"",
                quoted(name)
            )));
        }
        Ok(ResolvedKeys { limits, keys })
    }

    fn prepare_peek(
        &self,
        name: &str,
        key: &[u8],
        rule: Option<&str>,
    ) -> Result<(Vec<Arc<Limit>>, LimitChecks), Error> {
        let ResolvedKeys { limits, keys } = self.resolve_keys(name, key)?;
        let mut checks = LimitChecks::default();
        for (limit_index, key) in keys {
            let limit = &limits[limit_index];
            let rule_override = rule.map(|text| limit.rule_cache.get_or_parse(text));
            let rule_override = rule_override.transpose()?;
            if rule_override.is_some() || limit.rule.is_some() {
                let cost = limit.options().cost.unwrap_or(1);
                let check = OwnedLimitCheck::new(limit_index, rule_override, key, cost);
                checks.add(&limits, check)?;
            }
        }
        if checks.0.is_empty() {
            return Err(invalid_option(format!(
                "limit {} takes its rule from each request; pass peek the rule to measure by",
                quoted(name)
            )));
        }
        Ok((limits, checks))
    }
}
