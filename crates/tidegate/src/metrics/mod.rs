//! Seeing what limits do: counters, the most denied keys, key digests and metrics.

mod counters;
mod denied;
mod prometheus;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sha2::{Digest, Sha256};

pub use counters::Stats;
pub(crate) use counters::{Counters, EVENT_COUNT, Event};
pub use denied::Denied;
pub(crate) use denied::DeniedKeys;
pub use prometheus::metrics;
pub(crate) use prometheus::{Registration, Source, register};

use crate::time::Micros;

/// The digest by which logs show a key: the first 128 bits of its SHA-256, in hex.
pub fn key_id(key: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(key)[..16])
}

/// Spaces out a kind of log line.
#[derive(Default)]
pub(crate) struct Throttle {
    quiet_until: AtomicU64,
}

impl Throttle {
    /// Whether to write a line now; if so, the next is due after `pause`.
    #[inline]
    pub fn admits(&self, now: Micros, pause: Micros) -> bool {
        let until = self.quiet_until.load(Relaxed);
        now >= until
            && self
                .quiet_until
                .compare_exchange(until, now + pause, Relaxed, Relaxed)
                .is_ok()
    }
}
