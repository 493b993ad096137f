//! The difference between the server's clock and that of this host's fallback store.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use crate::time::{MILLISECOND, Micros};

/// The estimate changes only when it is wrong by more than this, so that a charge and its later
/// refund are converted to the same time.
const TOLERANCE: Micros = MILLISECOND;

/// The server's time minus this host's.
#[derive(Default)]
pub(super) struct ClockSkew(AtomicI64);

impl ClockSkew {
    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    /// Corrects the estimate with a `server_time` that was read between the host's times
    /// `requested_at` and `replied_at`.
    pub fn observe(&self, server_time: Micros, requested_at: Micros, replied_at: Micros) {
        let host_time = server_time.saturating_add_signed(-self.get());
        if !(requested_at - TOLERANCE..=replied_at + TOLERANCE).contains(&host_time) {
            let skew = server_time.wrapping_sub(requested_at.midpoint(replied_at));
            self.0.store(skew as i64, Relaxed);
        }
    }
}
