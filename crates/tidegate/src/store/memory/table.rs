//! One namespace's keys and counters in this process.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use super::counters::ShardCounters;
use super::pool::Pool;
use super::shard::{Map, Shard};
use super::slot::Slot;
use crate::metrics::{Counters, Denied, Stats};
use crate::rule::{Rule, SpecId};
use crate::store::capacity::{SlotPlan, Usage};
use crate::store::key::{HashedKey, KeyHasher};
use crate::store::namespace::Namespace;
use crate::store::sweep::{MAX_SHARDS as SHARDS, Sweeper};
use crate::time::{GRACE, Micros, Now};

pub(in crate::store) struct Table {
    map: Map,
    pub(super) hasher: KeyHasher,
    /// The algorithm whose states are packed into slots.
    pub(super) packed_id: SpecId,
    pub(super) counters: ShardCounters,
    pub(super) sweeper: Sweeper,
    /// Changes when the table is cleared, which ends all reservations.
    pub(super) base_generation: AtomicU32,
    size: CachePadded<Size>,
    max_keys: u64,
    /// For each shard, a [`SlotPlan`] or 0. Each is written under its shard's lock.
    slot_plans: OnceLock<Box<[AtomicU64; SHARDS]>>,
    pool: Arc<Pool>,
}

/// Overflow slots are not included.
#[derive(Default)]
struct Size {
    keys: AtomicU64,
    bytes: AtomicU64,
}

/// The first shards get about twice the keys of the last. Equal ones would all double in size at
/// once, and take 75 bytes a key just then; these take about 55 at any time.
#[inline(always)]
pub(super) fn get_shard_index(hash: u64) -> usize {
    // Bits that hashbrown uses for neither its tag nor its position.
    const ONE: u64 = 1 << 24;
    let share = (hash >> 32) % ONE;
    (share * (5 * ONE + 3 * share) / (8 * ONE * ONE / SHARDS as u64)) as usize % SHARDS
}

impl Table {
    pub(super) fn new(namespace: &Namespace, max_keys: u64, pool: Arc<Pool>) -> Self {
        Self {
            map: Map::with_hasher_and_shard_amount(ahash::RandomState::new(), SHARDS),
            hasher: namespace.hasher.clone(),
            packed_id: namespace.default_spec_id,
            counters: ShardCounters::default(),
            sweeper: Sweeper::default(),
            base_generation: AtomicU32::new(0),
            size: CachePadded::default(),
            max_keys,
            slot_plans: OnceLock::new(),
            pool,
        }
    }

    #[inline(always)]
    pub(super) fn lock(&self, shard: usize) -> Shard<'_> {
        Shard::lock(&self.map, shard)
    }

    #[inline(always)]
    pub(super) fn get_usage(&self) -> Usage {
        Usage {
            ceiling: self.pool.ceiling,
            total: self.pool.key_bytes.load(Relaxed),
            own: self.size.bytes.load(Relaxed),
            reserved: self.pool.reserved_bytes.load(Relaxed),
        }
    }

    /// Threads that add keys at the same moment can each pass the bound by one.
    #[inline(always)]
    pub(super) fn is_below_max_keys(&self, divisor: u64) -> bool {
        self.size.keys.load(Relaxed) < self.max_keys / divisor
    }

    #[inline(always)]
    pub(super) fn get_slot_plan(&self, shard: usize) -> Option<SlotPlan> {
        SlotPlan::from_bits(self.slot_plans.get()?[shard].load(Relaxed))
    }

    /// Whether a new key in `shard` gets an entry of its own that starts empty.
    #[inline(never)]
    pub(super) fn can_add_packed(&self, shard: usize) -> bool {
        self.is_below_max_keys(1)
            && self.get_usage().can_add_key()
            && self.get_slot_plan(shard).is_none()
    }

    pub(super) fn plan_slots(&self, shard: &Shard, rule: &Rule) -> SlotPlan {
        let key_count = (shard.len() as u64).max(self.max_keys / SHARDS as u64);
        self.get_usage()
            .plan_slots(rule, key_count / 2, SHARDS as u64)
    }

    pub(super) fn set_slot_plan(&self, shard: usize, plan: Option<SlotPlan>) {
        let previous = self.get_slot_plan(shard);
        if previous != plan {
            let plans = self
                .slot_plans
                .get_or_init(|| Box::new([const { AtomicU64::new(0) }; SHARDS]));
            plans[shard].store(plan.map_or(0, SlotPlan::to_bits), Relaxed);
            let [added, removed] = [plan, previous].map(|it| it.map_or(0, SlotPlan::count_bytes));
            self.pool
                .reserved_bytes
                .fetch_add(added.wrapping_sub(removed), Relaxed);
        }
    }

    /// Adds or replaces the slot of `key`.
    #[inline(never)]
    pub(super) fn put(&self, shard: &mut Shard, key: HashedKey, slot: Slot) {
        let bytes = slot.count_bytes();
        let previous = shard.put(key, slot, &self.hasher);
        if !key.key.is_overflow_slot() {
            let previous_bytes = previous.as_ref().map_or(0, Slot::count_bytes);
            self.add_size(
                previous.is_none().into(),
                bytes.wrapping_sub(previous_bytes),
            );
        }
    }

    #[inline(always)]
    pub(super) fn sweep_if_due(&self, now: Now) {
        if self.sweeper.is_due(now) {
            self.sweep_due_shards(now);
        }
    }

    #[cold]
    fn sweep_due_shards(&self, now: Now) {
        let is_empty = self.size.keys.load(Relaxed) == 0 && self.slot_plans.get().is_none();
        let sweep_shard = |index| self.sweep_shard(index, now, GRACE).0;
        self.pool
            .trim_after(|| self.sweeper.sweep_due_shards(now, is_empty, sweep_shard));
    }

    /// Returns the number of keys removed.
    pub(super) fn sweep_all(&self, now: Now) -> usize {
        let sweep_shard = |index| self.sweep_shard(index, now, GRACE).1;
        self.pool.trim_after(|| (0..SHARDS).map(sweep_shard).sum())
    }

    /// Removes the keys that expired at least `grace` ago. Returns how many it scanned and removed.
    pub(super) fn sweep_shard(&self, index: usize, now: Now, grace: Micros) -> (usize, usize) {
        self.remove_slots(index, |slot| {
            slot.get_time_left(self.packed_id, now) <= -(grace as i64)
        })
    }

    pub(super) fn clear(&self) {
        self.base_generation.fetch_add(1 << 16, Relaxed);
        self.pool.trim_after(|| {
            for index in 0..SHARDS {
                self.remove_slots(index, |_| true);
                let _shard = self.lock(index);
                self.counters.all(index).for_each(Counters::clear);
            }
        });
    }

    pub(super) fn get_stats(&self) -> Stats {
        let keys = Stats {
            keys: self.size.keys.load(Relaxed),
            ..Stats::default()
        };
        let counters = (0..SHARDS).flat_map(|shard| self.counters.all(shard));
        counters.map(Counters::stats).fold(keys, Stats::plus)
    }

    pub(super) fn list_denied_keys(&self) -> Vec<Denied> {
        let list_shard = |index| {
            let _shard = self.lock(index);
            Vec::from_iter(self.counters.all(index).flat_map(Counters::denied_keys))
        };
        (0..SHARDS).flat_map(list_shard).collect()
    }

    fn remove_slots(&self, index: usize, should_remove: impl Fn(&Slot) -> bool) -> (usize, usize) {
        let mut shard = self.lock(index);
        let (scanned, mut keys, mut bytes, mut has_overflow_slots) =
            (shard.len(), 0_u64, 0_u64, false);
        shard.remove_all(&self.hasher, |key, slot| {
            let is_removed = should_remove(slot);
            if key.is_overflow_slot() {
                has_overflow_slots |= !is_removed;
            } else if is_removed {
                (keys, bytes) = (keys + 1, bytes + slot.count_bytes());
            }
            is_removed
        });
        if !has_overflow_slots {
            self.set_slot_plan(index, None);
        }
        self.add_size(keys.wrapping_neg(), bytes.wrapping_neg());
        (scanned, keys as usize)
    }

    /// Both arguments wrap, so they can be negative.
    #[inline]
    fn add_size(&self, keys: u64, bytes: u64) {
        if keys != 0 {
            self.size.keys.fetch_add(keys, Relaxed);
        }
        if bytes != 0 {
            self.size.bytes.fetch_add(bytes, Relaxed);
            self.pool.key_bytes.fetch_add(bytes, Relaxed);
        }
    }
}
