//! The options of a layer.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, request};

use super::extension::RateLimit;
use super::layer::RateLimitLayer;
use super::limit::Limit;
use super::setup::{OnDenied, Setup};
use crate::http::errors::invalid_option;
use crate::http::gate::Gate;
use crate::http::options::GateOptions;
use crate::http::scope::{Scope, ScopeKind};
use crate::{Error, OnStoreError};

/// Builds a [`RateLimitLayer`].
#[derive(Default)]
#[must_use]
pub struct RateLimitBuilder {
    options: GateOptions,
    gate: Option<Gate>,
    on_denied: Option<OnDenied>,
    limits: Vec<Limit>,
}

fn to_strings(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

impl RateLimitLayer {
    /// A layer with default options and one limit, which may be the text of a rule.
    #[track_caller]
    pub fn new(limit: impl Into<Limit>) -> Result<Self, Error> {
        Self::builder().limit(limit).build()
    }

    /// Starts a layer with several limits or with options.
    pub fn builder() -> RateLimitBuilder {
        RateLimitBuilder::default()
    }

    /// Starts another layer of the same application: for one route, or to run after
    /// authentication. It has this layer's store and options, and none of its limits.
    ///
    /// Building it fails if it is given `store`, `name`, `timeout`, `max_keys`, `max_memory` or `clock`.
    pub fn sibling(&self) -> RateLimitBuilder {
        RateLimitBuilder {
            options: self.0.sibling_options.clone(),
            gate: Some(self.0.gate.clone()),
            on_denied: self.0.on_denied.clone(),
            limits: Vec::new(),
        }
    }
}

impl RateLimitBuilder {
    /// Adds a limit, or the text of a rule for a limit by address.
    pub fn limit(mut self, limit: impl Into<Limit>) -> Self {
        self.limits.push(limit.into());
        self
    }

    /// Names the application, which keeps its counts apart from others'. Redis needs a name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// Keeps the counts at this URL. The default is `TIDEGATE_STORE`, else `auto`.
    pub fn store(mut self, url: impl Into<String>) -> Self {
        self.options.store = Some(url.into());
        self
    }

    /// Caps the keys that a limit keeps in memory.
    pub fn max_keys(mut self, max_keys: u64) -> Self {
        self.options.max_keys = Some(max_keys);
        self
    }

    /// Caps the bytes that the store uses on this host.
    pub fn max_memory(mut self, bytes: u64) -> Self {
        self.options.max_memory = Some(bytes);
        self
    }

    /// Sets the deadline of each call to the store.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// Chooses what happens when the store fails.
    pub fn on_store_error(mut self, policy: OnStoreError) -> Self {
        self.options.on_store_error = Some(policy);
        self
    }

    /// Trusts `X-Forwarded-For` through a number of proxies, such as `1`, or through those
    /// listed, such as `"unix, 10.0.0.0/8"`.
    pub fn trusted_proxies(mut self, proxies: impl ToString) -> Self {
        self.options.trusted_proxies = to_strings([proxies]);
        self
    }

    /// Reads the client's address from this header, such as `"CF-Connecting-IP"`, in place of
    /// `X-Forwarded-For`. It needs [`trusted_proxies`](Self::trusted_proxies).
    pub fn client_address_header(mut self, name: impl Into<String>) -> Self {
        self.options.client_address_header = Some(name.into());
        self
    }

    /// Counts IPv6 clients by so many leading bits, in place of 56.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.options.ipv6_prefix = Some(bits.into());
        self
    }

    /// Applies no limit to these addresses and CIDRs.
    pub fn exempt_addresses(mut self, networks: impl IntoIterator<Item = impl ToString>) -> Self {
        self.options.exempt_addresses = to_strings(networks);
        self
    }

    /// Sends these sets of headers: any of `"ratelimit"`, `"x-ratelimit"` and `"draft-10"`.
    pub fn headers<'a>(mut self, sets: impl IntoIterator<Item = &'a str>) -> Self {
        self.options.headers = Some(to_strings(sets));
        self
    }

    /// With `false`, options are still checked but nothing is limited.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.options.enabled = enabled;
        self
    }

    /// Lets `respond` answer a denied request; `None` keeps the default response.
    /// The rate limit headers are added either way.
    pub fn on_denied(
        mut self,
        respond: impl Fn(&request::Parts, &RateLimit) -> Option<Response<String>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.on_denied = Some(Arc::new(respond));
        self
    }

    /// For tests: takes the time since the Unix epoch from `now`.
    pub fn clock(mut self, now: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        self.options.clock = Some(Arc::new(now));
        self
    }

    /// Checks every option and opens the store.
    #[track_caller]
    pub fn build(self) -> Result<RateLimitLayer, Error> {
        if self.limits.is_empty() {
            return Err(invalid_option(
                "the layer has no limits; add one, such as .limit(\"100/minute\")".into(),
            ));
        }
        let parts = self.limits.into_iter().map(Limit::into_parts);
        let (limits, callbacks) = parts.collect::<Result<_, _>>()?;
        // A layer cannot see the routes that it will cover, so its file and rule identify a limit.
        let scope = Scope {
            name: Location::caller().file(),
            kind: ScopeKind::Partial,
            is_app_wide: self.gate.is_none(),
        };
        let gate = match self.gate {
            Some(gate) => {
                validate_sibling_options(&self.options)?;
                gate.sibling(self.options.clone())?
            }
            None => Gate::new(GateOptions {
                scopes_are_unique: true,
                has_process_wide_scopes: true,
                ..self.options.clone()
            })?,
        };
        let stages = gate.stages(scope, limits)?;
        Ok(RateLimitLayer(Arc::new(Setup {
            gate,
            sibling_options: GateOptions {
                store: None,
                name: None,
                timeout: None,
                max_keys: None,
                max_memory: None,
                clock: None,
                ..self.options
            },
            stages: stages.early.into_iter().chain(stages.late).collect(),
            callbacks,
            on_denied: self.on_denied,
        })))
    }
}

/// A sibling uses the store that is already open, which these options could not change.
fn validate_sibling_options(options: &GateOptions) -> Result<(), Error> {
    let given = [
        ("store", options.store.is_some()),
        ("name", options.name.is_some()),
        ("timeout", options.timeout.is_some()),
        ("max_keys", options.max_keys.is_some()),
        ("max_memory", options.max_memory.is_some()),
        ("clock", options.clock.is_some()),
    ];
    match given.into_iter().find(|&(_, is_given)| is_given) {
        Some((option, _)) => Err(invalid_option(format!(
            "a sibling shares its first layer's store, so it cannot take .{option}(); set that on \
             the first layer, or start this one with RateLimitLayer::builder()"
        ))),
        None => Ok(()),
    }
}

impl fmt::Debug for RateLimitBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("RateLimitBuilder");
        builder
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
