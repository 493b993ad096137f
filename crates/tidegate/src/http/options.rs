//! The options of a gate and of a limit, as users give them.

use super::identity::ScopeGroup;
use super::key::Key;
use crate::OnStoreError;
use crate::store::{AroundWait, Clock};
use std::time::Duration;

/// A gate's options. An item of a list may itself be a comma-separated list.
#[derive(Clone)]
pub struct GateOptions {
    /// The application's name, which keeps its counts apart from others' on one store.
    /// Redis needs one.
    pub name: Option<String>,
    /// The store's URL. Without one, or with `auto`, `TIDEGATE_STORE` is read first.
    pub store: Option<String>,
    /// The most keys that a limit keeps in memory.
    pub max_keys: Option<u64>,
    /// The most bytes that the store uses on this host.
    pub max_memory: Option<u64>,
    /// The deadline of each call to the store.
    pub timeout: Option<Duration>,
    /// A clock for tests. A binding passes `now` to each call instead.
    pub clock: Option<Clock>,
    /// Whether a binding does so, in which case `auto` saves nothing.
    pub has_injected_clock: bool,
    /// Wraps each blocking wait, so that a binding can release its interpreter lock.
    pub around_wait: Option<AroundWait>,
    /// What to do when the store fails, for limits that do not say.
    pub on_store_error: Option<OnStoreError>,
    /// A hop count such as `"1"`, or addresses, CIDRs and `"unix"`.
    pub trusted_proxies: Vec<String>,
    /// The header that `trusted_proxies` write the client's address to, if not `X-Forwarded-For`.
    pub client_address_header: Option<String>,
    /// How many leading bits of an IPv6 address make one client; 56 by default.
    pub ipv6_prefix: Option<u64>,
    /// Addresses and CIDRs that no limit applies to.
    pub exempt_addresses: Vec<String>,
    /// Any of `"ratelimit"`, `"x-ratelimit"` and `"draft-10"`; the first two by default.
    pub headers: Option<Vec<String>>,
    /// How many requests of a key may wait in a queue while each holds a worker; 1 by default.
    pub max_waiting: Option<u64>,
    /// Whether the adapter gives no two gates of a process the same scope. Otherwise `auto`
    /// distinguishes unnamed gates by creation order, which must be the same in all workers.
    pub scopes_are_unique: bool,
    /// Whether a limit with no name must be distinguished from those of every gate in the process
    /// that has this option and the same `store`, and not only from those of its siblings.
    pub has_process_wide_scopes: bool,
    /// The same for the gates of one group, so that a rebuilt application can start a new group.
    pub scope_group: Option<ScopeGroup>,
    /// If false, options are still checked but nothing is limited.
    pub enabled: bool,
}

impl Default for GateOptions {
    fn default() -> Self {
        Self {
            name: None,
            store: None,
            max_keys: None,
            max_memory: None,
            timeout: None,
            clock: None,
            has_injected_clock: false,
            around_wait: None,
            on_store_error: None,
            trusted_proxies: Vec::new(),
            client_address_header: None,
            ipv6_prefix: None,
            exempt_addresses: Vec::new(),
            headers: None,
            max_waiting: None,
            scopes_are_unique: false,
            has_process_wide_scopes: false,
            scope_group: None,
            enabled: true,
        }
    }
}

/// A limit's options. The adapter keeps the user's functions; here it only says which exist.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitOptions {
    /// The rule's text, or `None` if a function gives it for each request.
    pub rule: Option<String>,
    /// What the limit counts by. Text parses into it.
    pub key: Key,
    /// What a request costs, or `None` if a function gives that for each request.
    pub cost: Option<u64>,
    /// Limits of one name share a budget, and a handler settles a limit by its name.
    pub name: Option<String>,
    /// Patterns such as `"/login"` and `"/api/*"`; every path if empty.
    pub paths: Vec<String>,
    /// Methods in any letter case; every method if empty.
    pub methods: Vec<String>,
    /// Whether each route pattern has its own budget.
    pub per_route: bool,
    /// Whether there is a `skip` function.
    pub has_skip: bool,
    /// Whether there is a `count_when` function.
    pub has_count_when: bool,
    /// Counts and reports, but denies nothing and sets no headers.
    pub shadow: bool,
    /// How long a key stays denied once it has been denied.
    pub ban: Option<Duration>,
    /// The `message` of the 429 response.
    pub message: Option<String>,
    /// What to do when the store fails, in place of the gate's choice.
    pub on_store_error: Option<OnStoreError>,
}

impl LimitOptions {
    /// A limit by address over every request, each costing 1.
    pub fn new(rule: impl Into<String>) -> Self {
        Self {
            rule: Some(rule.into()),
            ..Self::default()
        }
    }

    /// Whether the limit calls the application before it decides, which puts it in the late stage.
    pub fn uses_functions(&self) -> bool {
        self.rule.is_none() || self.cost.is_none() || self.has_skip || self.key == Key::Function
    }
}

/// A limit by address whose rule comes from a function.
impl Default for LimitOptions {
    fn default() -> Self {
        Self {
            rule: None,
            key: Key::Address,
            cost: Some(1),
            name: None,
            paths: Vec::new(),
            methods: Vec::new(),
            per_route: false,
            has_skip: false,
            has_count_when: false,
            shadow: false,
            ban: None,
            message: None,
            on_store_error: None,
        }
    }
}
