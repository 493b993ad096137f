//! The locked shards of one call's keys.

use std::sync::atomic::Ordering::Relaxed;

use super::shard::Shard;
use super::slot::Slot;
use super::table::Table;
use crate::metrics::Event;
use crate::rule::Rule;
use crate::store::arity::Arity;
use crate::store::capacity::{SlotPlan, Usage};
use crate::store::key::{HashedKey, Key};
use crate::store::operation::Failure;
use crate::store::record::{Record, Word, Writer};
use crate::store::table::{CallTime, Entry, LockedKeys, OutOfSpace};
use crate::time::Now;

#[derive(Clone, Copy)]
pub(in crate::store) struct Location<'a> {
    pub table: &'a Table,
    pub key: HashedKey,
    pub shard: usize,
}

impl Location<'_> {
    /// The order in which every thread locks shards.
    #[inline(always)]
    fn get_lock_order(&self) -> (*const Table, usize) {
        (self.table, self.shard)
    }

    #[inline(always)]
    fn get_key(&self, entry: Entry) -> HashedKey {
        match entry {
            Entry::Own => self.key,
            Entry::Overflow(plan) => {
                let key = Key::for_overflow_slot(plan.get_slot_index(self.key.hash));
                self.table.hasher.rehash(key)
            }
        }
    }
}

pub(in crate::store) struct LockedShards<'a, A: Arity> {
    locations: &'a [Location<'a>],
    /// A shard that several keys share is held at the index of the first.
    shards: A::List<Option<Shard<'a>>>,
}

impl<'a, A: Arity> LockedShards<'a, A> {
    #[inline(always)]
    pub fn new(locations: &'a [Location<'a>]) -> Self {
        let shards = A::build(locations.len(), |_| None);
        Self { locations, shards }
    }

    #[inline(always)]
    fn find_holder(&self, index: usize) -> usize {
        let order = self.locations[index].get_lock_order();
        (0..index)
            .find(|other| self.locations[*other].get_lock_order() == order)
            .unwrap_or(index)
    }

    #[inline(always)]
    fn get_shard(&self, index: usize) -> &Shard<'a> {
        self.shards[self.find_holder(index)]
            .as_ref()
            .expect("every key's shard is locked")
    }
}

impl<A: Arity> LockedKeys for LockedShards<'_, A> {
    #[inline(always)]
    fn lock(&mut self, _: &mut CallTime) -> Result<(), Failure> {
        let locations = self.locations;
        let mut order = A::build(locations.len(), |index| index);
        if !A::IS_SINGLE {
            order.sort_unstable_by_key(|index| locations[*index].get_lock_order());
        }
        for &index in order.iter() {
            if self.find_holder(index) == index {
                self.shards[index] = Some(locations[index].table.lock(locations[index].shard));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn open(&self, index: usize, entry: Entry) -> Option<Record<'_>> {
        let location = &self.locations[index];
        let slot = self.get_shard(index).get(location.get_key(entry))?;
        Some(slot.open(location.table.packed_id, self.get_base_generation(index)))
    }

    #[inline(always)]
    fn get_own_words(&self, index: usize) -> Option<(&[Word], Writer<'_>)> {
        match self.get_shard(index).get(self.locations[index].key)? {
            Slot::Record(block) => Some((block.get_words(), Writer(None))),
            Slot::Packed { .. } => None,
        }
    }

    #[inline(always)]
    fn get_base_generation(&self, index: usize) -> u32 {
        self.locations[index].table.base_generation.load(Relaxed)
    }

    #[inline(always)]
    fn get_usage(&self, index: usize) -> Usage {
        self.locations[index].table.get_usage()
    }

    #[inline(always)]
    fn is_below_max_keys(&self, index: usize, divisor: u64) -> bool {
        self.locations[index].table.is_below_max_keys(divisor)
    }

    #[inline(always)]
    fn is_reclaim_due(&self, index: usize, now: Now) -> bool {
        self.locations[index].table.sweeper.is_reclaim_due(now)
    }

    #[inline(always)]
    fn get_slot_plan(&self, index: usize) -> Option<SlotPlan> {
        self.locations[index]
            .table
            .get_slot_plan(self.locations[index].shard)
    }

    fn plan_slots(&self, index: usize, rule: &Rule) -> SlotPlan {
        self.locations[index]
            .table
            .plan_slots(self.get_shard(index), rule)
    }

    fn get_slot_id(&self, index: usize, plan: SlotPlan) -> (usize, u32) {
        let Location { key, shard, .. } = self.locations[index];
        (shard, plan.get_slot_index(key.hash))
    }

    #[inline(always)]
    fn save(
        &mut self,
        index: usize,
        entry: Entry,
        rebuilt: Option<&[Word]>,
        _: Option<CallTime>,
    ) -> Result<(), OutOfSpace> {
        if let Some(words) = rebuilt {
            let (location, holder) = (self.locations[index], self.find_holder(index));
            let table = location.table;
            if let Entry::Overflow(plan) = entry {
                if table
                    .get_slot_plan(location.shard)
                    .is_some_and(|fixed| fixed != plan)
                {
                    return Err(OutOfSpace);
                }
                table.set_slot_plan(location.shard, Some(plan));
            }
            let shard = self.shards[holder]
                .as_mut()
                .expect("every key's shard is locked");
            table.put(
                shard,
                location.get_key(entry),
                Slot::new(words, table.packed_id),
            );
        }
        Ok(())
    }

    #[inline(always)]
    fn count(&mut self, index: usize, key: &[u8], event: Event) {
        let location = &self.locations[index];
        location
            .table
            .counters
            .own(location.shard)
            .count(event, location.key.hash, key);
    }

    #[inline(always)]
    fn commit(&mut self) -> Result<(), Failure> {
        self.shards.iter_mut().for_each(|shard| *shard = None);
        Ok(())
    }
}
