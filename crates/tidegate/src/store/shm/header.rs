//! One limit's presence in one shard: its size, its clock, its overflow slots and its counters.

use std::sync::atomic::Ordering::Relaxed;

use super::area::load;
use super::layout::Digest;
use super::layout::namespace::{
    self, COUNTS, ID, KEY_COUNT, OVERRIDE_SEEN_AT, OVERRIDE_TIME, SLOT_PLAN,
};
use crate::metrics::{EVENT_COUNT, Event, Stats};
use crate::store::capacity::SlotPlan;
use crate::store::record::Word;
use crate::time::{MINUTE, Micros, Now};
use crate::validate::MAX_NOW;

/// A limit with a clock of its own that has been silent for this long may be gone for good, so its
/// time is taken to run on.
const ABANDONED_AFTER: Micros = 10 * MINUTE;

#[derive(Clone, Copy)]
pub(super) struct NamespaceHeader<'a> {
    /// Of its record, in the area.
    pub offset: usize,
    pub words: &'a [Word; namespace::WORDS],
}

impl<'a> NamespaceHeader<'a> {
    #[inline(always)]
    pub fn get_id(self) -> Digest {
        Digest(load(&self.words[ID]), load(&self.words[ID + 1]))
    }

    /// A count, bounded so that sums of them cannot overflow.
    #[inline(always)]
    pub fn get_count(self, word: usize) -> u64 {
        u64::from(load(&self.words[word]) as u32)
    }

    #[inline(always)]
    pub fn get_slot_plan(self) -> Option<SlotPlan> {
        SlotPlan::from_bits(load(&self.words[SLOT_PLAN]))
    }

    /// The time by which the limit's keys expire.
    pub fn get_time(self, segment_time: Now) -> Now {
        let Some(time) = load(&self.words[OVERRIDE_TIME]).checked_sub(1) else {
            return segment_time;
        };
        let abandoned_at = load(&self.words[OVERRIDE_SEEN_AT]).saturating_add(ABANDONED_AFTER);
        Now::fixed(time.min(MAX_NOW) + segment_time.monotonic.saturating_sub(abandoned_at))
    }

    /// Records the caller's own time and the segment's, or else that the limit follows the segment.
    #[inline(always)]
    pub fn set_override_time(self, times: Option<(Micros, Micros)>) {
        if let Some((time, segment_time)) = times {
            self.words[OVERRIDE_SEEN_AT].store(segment_time, Relaxed);
            self.words[OVERRIDE_TIME].store(time + 1, Relaxed);
        } else if load(&self.words[OVERRIDE_TIME]) != 0 {
            self.words[OVERRIDE_TIME].store(0, Relaxed);
        }
    }

    /// A counter is one word, so it needs no journal.
    #[inline(always)]
    pub fn count(self, event: Event) {
        let counter = &self.get_counters()[event as usize];
        counter.store(load(counter).wrapping_add(1), Relaxed);
    }

    #[inline(always)]
    pub fn get_counters(self) -> &'a [Word] {
        &self.words[COUNTS..COUNTS + EVENT_COUNT]
    }

    pub fn get_stats(self) -> Stats {
        // No true count comes near the bound, which keeps sums of damaged ones from overflowing.
        let counts = std::array::from_fn(|index| load(&self.get_counters()[index]).min(1 << 56));
        Stats {
            keys: self.get_count(KEY_COUNT),
            ..Stats::from_counts(counts)
        }
    }
}
