//! A limit's counters.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::denied::{Denied, DeniedKeys};
use crate::store_kind::StoreKind;

/// What a limit has done. On shared memory the values cover all workers, elsewhere this process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Calls that were admitted.
    pub allowed: u64,
    /// Hits that this limit denied.
    pub denied: u64,
    /// Hits that this limit would have denied, were it not a shadow.
    pub would_deny: u64,
    /// Keys held on this host. Keys in Redis are not counted.
    pub keys: u64,
    /// States that were left out of the cache that the `local` fallback starts from.
    pub evictions: u64,
    /// Calls that were decided on a shared or merged count, at `max_keys` or `max_memory`.
    pub overflows: u64,
    /// Calls that `on_store_error` had to decide.
    pub store_errors: u64,
    /// The kind of store in use.
    pub store: StoreKind,
}

impl Stats {
    /// `counts` are in the order of [`Event`].
    pub(crate) fn from_counts(counts: [u64; EVENT_COUNT]) -> Self {
        let [
            allowed,
            denied,
            would_deny,
            evictions,
            store_errors,
            overflows,
        ] = counts;
        Self {
            allowed,
            denied,
            would_deny,
            evictions,
            store_errors,
            overflows,
            ..Self::default()
        }
    }

    /// Both added up, on this one's store.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            allowed: self.allowed + other.allowed,
            denied: self.denied + other.denied,
            would_deny: self.would_deny + other.would_deny,
            keys: self.keys + other.keys,
            evictions: self.evictions + other.evictions,
            overflows: self.overflows + other.overflows,
            store_errors: self.store_errors + other.store_errors,
            store: self.store,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Allowed,
    Denied,
    WouldDeny,
    Eviction,
    StoreError,
    Overflow,
}

/// The number of [`Event`]s.
pub(crate) const EVENT_COUNT: usize = 6;

/// The counters of one stripe of keys. Its writer holds the stripe's lock.
#[derive(Default)]
pub(crate) struct Counters {
    counts: [AtomicU64; EVENT_COUNT],
    denied: OnceLock<Box<DeniedKeys>>,
}

impl Counters {
    #[inline(always)]
    pub fn count(&self, event: Event, hash: u64, key: &[u8]) {
        let count = &self.counts[event as usize];
        count.store(count.load(Relaxed) + 1, Relaxed);
        if matches!(event, Event::Denied | Event::WouldDeny) {
            self.denied.get_or_init(Box::default).note(hash, key);
        }
    }

    pub fn stats(&self) -> Stats {
        Stats::from_counts(self.counts.each_ref().map(|count| count.load(Relaxed)))
    }

    pub fn denied_keys(&self) -> Vec<Denied> {
        self.denied
            .get()
            .map(|denied| denied.list())
            .unwrap_or_default()
    }

    pub fn clear(&self) {
        self.counts.iter().for_each(|count| count.store(0, Relaxed));
        self.denied.get().inspect(|denied| denied.clear());
    }
}
