//! Misconfigurations that only traffic reveals. Each is logged once, and quotes nothing that a client sent.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::address::{Client, Origin};

/// A key function may legitimately see many anonymous requests first.
const KEYLESS_REQUESTS: u32 = 100;

/// A flag whose `take` returns true exactly once.
#[derive(Debug, Default)]
pub(super) struct Once(AtomicBool);

impl Once {
    pub(super) fn is_pending(&self) -> bool {
        !self.0.load(Relaxed)
    }

    pub(super) fn take(&self) -> bool {
        self.is_pending() && !self.0.swap(true, Relaxed)
    }
}

/// Warns when all clients are likely to be counted as one.
#[derive(Debug, Default)]
pub(super) struct AddressWarning(Once);

impl AddressWarning {
    pub(super) fn observe(&self, origin: &Origin, client: Client, trusts_proxies: bool) {
        if !self.0.is_pending() {
            return;
        }
        let ignored = || match origin.forwarded_for {
            "" => origin.other_forwarding,
            entries => !trusts_proxies && !origin.could_come_from(entries),
        };
        if client.address().is_none() && self.0.take() {
            log::warn!(
                target: "tidegate",
                "a request has no client address that can be believed, and all such requests \
                 share one budget; behind a proxy, have it send X-Forwarded-For and set \
                 trusted_proxies (to \"unix\" or 1 on a unix socket)"
            );
        } else if ignored() && self.0.take() {
            log::warn!(
                target: "tidegate",
                "a request has a forwarding header that is ignored, so it counts by the address \
                 that it came from; behind a proxy, where all clients would share one budget, \
                 have it send X-Forwarded-For and set trusted_proxies to the number of proxies"
            );
        }
    }
}

/// Warns when a key function has only ever returned nothing.
#[derive(Debug, Default)]
pub(super) struct KeylessWarning {
    misses: AtomicU32,
    warning: Once,
}

impl KeylessWarning {
    pub(super) fn observe(&self, limit: &str, has_key: bool) {
        if has_key {
            self.warning.take();
        } else if self.warning.is_pending()
            && self.misses.fetch_add(1, Relaxed) + 1 >= KEYLESS_REQUESTS
            && self.warning.take()
        {
            log::warn!(
                target: "tidegate",
                "the key function of limit {limit:?} has returned no key for its first \
                 {KEYLESS_REQUESTS} requests, so they counted by address; check that the limit \
                 runs after authentication"
            );
        }
    }
}

pub(super) fn warn_unguarded_header(limit: &str) {
    log::warn!(
        target: "tidegate",
        "limit {limit:?} counts by a header and has no limit by address over it, so a client gets \
         a new budget with each value that it invents; add a wider limit with key \"ip\""
    );
}
