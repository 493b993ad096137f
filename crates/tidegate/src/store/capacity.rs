//! How a local store divides `max_memory` among new keys, growing keys and overflow slots.
//!
//! | sixteenths of the ceiling | use |
//! |---|---|
//! | up to 10 | new keys |
//! | up to 12 | growth of existing keys; new keys of small limits |
//! | up to 13 | growth of the keys of small limits |
//! | 2 | overflow slots |
//! | 1 | replaced records that are not yet reclaimed |

use std::sync::LazyLock;

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::rule::Rule;

/// What a table spends on an entry beside its record: the key and its share of the index.
pub(super) const ENTRY_BYTES: u64 = 56;
/// An overflow slot has at least this many words for each quota, and no use for more than the most.
const SLOT_WORDS: std::ops::RangeInclusive<u64> = 6..=160;

/// A quarter of the memory of the cgroup or else the host, and at most 1 GiB.
pub(super) fn get_default_ceiling() -> u64 {
    static CEILING: LazyLock<u64> = LazyLock::new(|| {
        let memory = MemoryRefreshKind::nothing().with_ram();
        let system = System::new_with_specifics(RefreshKind::nothing().with_memory(memory));
        let total = match system.total_memory() {
            // `/proc` is not mounted.
            0 => u64::MAX,
            host => system
                .cgroup_limits()
                .map_or(host, |cgroup| cgroup.total_memory),
        };
        (total / 4).min(1 << 30)
    });
    *CEILING
}

/// The bytes in use under one ceiling, as one limit sees them.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub ceiling: u64,
    /// The keys of all limits.
    pub total: u64,
    /// The keys of this limit.
    pub own: u64,
    /// Set aside for the overflow slots of all limits.
    pub reserved: u64,
}

impl Usage {
    #[inline(always)]
    pub fn can_add_key(self) -> bool {
        self.get_free_bytes(if self.is_small_limit() { 12 } else { 10 }) > 0
    }

    /// How much the limit's existing keys may grow.
    #[inline(always)]
    pub fn count_growth_bytes(self) -> u64 {
        self.get_free_bytes(if self.is_small_limit() { 13 } else { 12 })
    }

    /// Whether at most half of the space for new keys is taken.
    pub fn is_half_empty(self) -> bool {
        self.get_free_bytes(5) > 0
    }

    /// Up to `target_count` slots for keys under `rule`, in one of `shard_count` shards that share
    /// this usage. They take at most half of what is left, so the next limit finds slots too.
    pub fn plan_slots(self, rule: &Rule, target_count: u64, shard_count: u64) -> SlotPlan {
        let reserve_left = (self.ceiling / 8).saturating_sub(self.reserved);
        let bytes = (reserve_left + self.get_free_bytes(10)) / 2 / shard_count;
        let quota_count = rule.quotas().len() as u64;
        let (min_words, max_words) = (
            SLOT_WORDS.start() * quota_count,
            SLOT_WORDS.end() * quota_count,
        );
        let count = (bytes / (ENTRY_BYTES + 8 * min_words))
            .min(target_count)
            .clamp(1, u32::MAX.into());
        let words = (bytes / count).saturating_sub(ENTRY_BYTES) / 8;
        SlotPlan {
            count: count as u32,
            max_words: words.clamp(min_words, max_words) as u32,
        }
    }

    #[inline(always)]
    fn is_small_limit(self) -> bool {
        self.own < self.ceiling / 16
    }

    #[inline(always)]
    fn get_free_bytes(self, sixteenths: u64) -> u64 {
        let used = self
            .total
            .saturating_add(self.reserved.saturating_sub(self.ceiling / 8));
        (self.ceiling / 16 * sixteenths).saturating_sub(used)
    }
}

/// The overflow slots of one limit in one shard. It is fixed for as long as any of them is live.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SlotPlan {
    pub count: u32,
    pub max_words: u32,
}

impl SlotPlan {
    /// `None` for 0.
    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        let (count, max_words) = (bits as u32, u32::from((bits >> 32) as u16));
        (count > 0).then_some(Self { count, max_words })
    }

    pub fn to_bits(self) -> u64 {
        u64::from(self.count) | u64::from(self.max_words) << 32
    }

    /// The slot of a key whose keyed hash is `hash`.
    pub fn get_slot_index(self, hash: u64) -> u32 {
        hash as u32 % self.count
    }

    pub fn count_bytes(self) -> u64 {
        u64::from(self.count) * (ENTRY_BYTES + 8 * u64::from(self.max_words))
    }
}
