//! When a limit's shards are swept for expired keys: one at a time, during calls.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::time::{GRACE, MINUTE, Micros, Now};

/// Enough that growing or sweeping one shard is brief at millions of keys.
pub(super) const MAX_SHARDS: usize = 64;

/// Every shard is due once in this time.
const ROUND: Micros = MINUTE;
const STEP: Micros = ROUND / MAX_SHARDS as Micros;
/// When calls are rare, each does a larger share, so that a round still ends within this time.
const SLOW_ROUND: Micros = 4 * MINUTE;
/// A call sweeps no further shard once it has scanned this many keys.
const KEYS_PER_CALL: usize = 2048;
/// However rare calls are, none sweeps more large shards than this.
const MAX_SHARDS_PER_CALL: Micros = MAX_SHARDS as Micros / 8;
/// After a full table is scanned in search of capacity, the next scan waits this long for each key.
const RECLAIM_PAUSE_PER_KEY: Micros = 2;

#[derive(Default)]
pub(super) struct Sweeper {
    /// The time up to which every due shard has been swept.
    swept_until: AtomicU64,
    next_reclaim_at: AtomicU64,
    schedule: Mutex<Schedule>,
}

#[derive(Default)]
struct Schedule {
    next_shard: usize,
    last_call: Micros,
    /// The last long pause between calls. Only two in a row count as slow traffic.
    last_pause: Micros,
}

impl Sweeper {
    #[inline(always)]
    pub fn is_due(&self, now: Now) -> bool {
        (now.monotonic + GRACE).wrapping_sub(self.swept_until.load(Relaxed)) >= GRACE + STEP
    }

    /// Calls `sweep_shard`, which returns the number of keys that it scanned, for each due shard.
    pub fn sweep_due_shards(
        &self,
        now: Now,
        is_empty: bool,
        mut sweep_shard: impl FnMut(usize) -> usize,
    ) {
        let (Some(mut schedule), now) = (self.schedule.try_lock(), now.monotonic) else {
            return;
        };
        let mut swept_until = self.swept_until.load(Relaxed);
        if is_empty || now + GRACE < swept_until {
            (swept_until, schedule.last_call) = (now, now);
        }
        swept_until = swept_until.max(now.saturating_sub(ROUND));
        let pause = now.saturating_sub(schedule.last_call);
        let min_shards = pause
            .min(schedule.last_pause)
            .div_ceil(SLOW_ROUND / MAX_SHARDS as Micros)
            .min(MAX_SHARDS_PER_CALL);
        schedule.last_call = now;
        if pause >= STEP / 2 {
            schedule.last_pause = pause;
        }
        let (mut shard_count, mut key_count) = (0, 0);
        while swept_until + STEP <= now && (shard_count < min_shards || key_count < KEYS_PER_CALL) {
            key_count += sweep_shard(schedule.next_shard);
            shard_count += 1;
            swept_until += STEP;
            schedule.next_shard = (schedule.next_shard + 1) % MAX_SHARDS;
        }
        self.swept_until.store(swept_until, Relaxed);
    }

    #[inline]
    pub fn is_reclaim_due(&self, now: Now) -> bool {
        !(1..GRACE).contains(
            &self
                .next_reclaim_at
                .load(Relaxed)
                .wrapping_sub(now.monotonic),
        )
    }

    /// Calls `sweep_shard` from `first_shard` on, in search of capacity.
    pub fn reclaim(
        &self,
        now: Now,
        first_shard: usize,
        mut sweep_shard: impl FnMut(usize) -> usize,
    ) {
        let mut key_count = 0;
        for index in (first_shard..MAX_SHARDS).chain(0..first_shard) {
            key_count += 1 + sweep_shard(index);
            if key_count >= KEYS_PER_CALL {
                break;
            }
        }
        let pause = (key_count as Micros * RECLAIM_PAUSE_PER_KEY).min(GRACE / 2);
        self.next_reclaim_at.store(now.monotonic + pause, Relaxed);
    }
}
