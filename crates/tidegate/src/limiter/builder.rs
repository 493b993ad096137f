//! A limiter's options.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::{Limiter, SharedLimiter};
use crate::error::Result;
use crate::rule::Rule;
use crate::store::{HandleOptions, OnStoreError, StoreOptions};

/// Builds a [`Limiter`] or, once it is given a [`store`](Self::store), a [`SharedLimiter`].
#[must_use]
pub struct Builder<L = Limiter> {
    rule: Rule,
    name: Option<String>,
    store: StoreOptions,
    handle: HandleOptions,
    builds: PhantomData<L>,
}

impl<L> Builder<L> {
    /// The name that its counts belong to. A shared store needs one; logs and metrics show it.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Where state lives: `shm://NAME`, `redis://HOST`, `auto` or `memory://`.
    pub fn store(self, url: impl Into<String>) -> Builder<SharedLimiter> {
        let Self {
            rule,
            name,
            store,
            handle,
            ..
        } = self;
        let store = StoreOptions {
            url: url.into(),
            ..store
        };
        Builder {
            rule,
            name,
            store,
            handle,
            builds: PhantomData,
        }
    }

    /// The most keys to keep on this host: 2,000,000 unless set.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.store.max_keys = max_keys;
        self
    }

    /// The most bytes to use on this host: unless set, a quarter of the memory of the cgroup or
    /// host, and at most 1 GiB.
    pub fn max_memory(mut self, bytes: u64) -> Self {
        self.store.max_memory = Some(bytes);
        self
    }

    /// What a call is told when the store is down, slow or full.
    pub fn on_store_error(mut self, policy: OnStoreError) -> Self {
        self.handle.on_store_error = policy;
        self
    }

    /// The longest that a call waits for a shared store: 250 ms unless set.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.store.timeout = timeout;
        self
    }

    /// Keeps a key denied for this long once a hit of it has been denied.
    pub fn ban(mut self, ban: Duration) -> Self {
        self.handle.ban = Some(ban);
        self
    }

    /// A clock for tests, returning the time since the Unix epoch. It drives every store.
    pub fn clock(mut self, clock: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        self.store.clock = Some(Arc::new(clock));
        self
    }

    fn open(self) -> Result<SharedLimiter> {
        SharedLimiter::open(self.rule, self.name.as_deref(), self.store, self.handle)
    }
}

impl Builder<Limiter> {
    pub(super) fn new(rule: Rule) -> Self {
        Self {
            rule,
            name: None,
            store: StoreOptions::default(),
            handle: HandleOptions::default(),
            builds: PhantomData,
        }
    }

    /// Checks the options and makes a limiter in this process's memory.
    pub fn build(self) -> Result<Limiter> {
        self.open().map(Limiter)
    }
}

impl Builder<SharedLimiter> {
    /// Checks the options and opens the store. A server need not be up yet.
    pub fn build(self) -> Result<SharedLimiter> {
        self.open()
    }
}
