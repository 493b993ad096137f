//! The locked shards of one call's keys.

use std::sync::atomic::Ordering::Relaxed;

use super::area::{StoredRecord, load};
use super::header::NamespaceHeader;
use super::layout::{IndexEntry, control, namespace};
use super::lock::LockedShard;
use super::saver::MIN_SAVED_LIFETIME;
use super::table::{Location, SegmentTable};
use crate::metrics::Event;
use crate::rule::Rule;
use crate::store::arity::Arity;
use crate::store::backend::Backend;
use crate::store::capacity::{SlotPlan, Usage};
use crate::store::operation::Failure;
use crate::store::record::{Record, Word, Writer, get_record_time_left};
use crate::store::table::{CallTime, Entry, LockedKeys, OutOfSpace};
use crate::time::Now;

pub(in crate::store) struct LockedShards<'a, A: Arity> {
    table: &'a SegmentTable,
    locations: &'a [Location<'a>],
    /// A shard that several keys share is held at the index of the first.
    shards: A::List<Option<LockedShard<'a>>>,
    found: A::List<Found<'a>>,
    has_unsaved_record: bool,
}

/// Where a key's record and its limit's header lie, until records move.
#[derive(Clone, Copy, Default)]
struct Found<'a> {
    record: Option<StoredRecord<'a>>,
    header: Option<NamespaceHeader<'a>>,
}

impl<'a, A: Arity> LockedShards<'a, A> {
    #[inline(always)]
    pub(super) fn new(table: &'a SegmentTable, locations: &'a [Location<'a>]) -> Self {
        Self {
            table,
            locations,
            shards: A::build(locations.len(), |_| None),
            found: A::build(locations.len(), |_| Found::default()),
            has_unsaved_record: false,
        }
    }

    /// Locks all the shards or none, so that no lock is held while waiting for another. It fails with
    /// the shard that was busy.
    #[inline(always)]
    fn try_lock(&mut self) -> Result<(), usize> {
        for index in 0..self.shards.len() {
            if self.find_holder(index) == index {
                let shard = self.locations[index].shard;
                self.shards[index] = self.table.segment.region.try_lock(shard);
                if self.shards[index].is_none() {
                    self.unlock();
                    return Err(shard);
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn wait_for_locks(&mut self, time: &mut CallTime) -> Result<(), Failure> {
        let (table, region) = (self.table, &self.table.segment.region);
        let result = table.waiter.retry(region, || self.try_lock());
        if !time.is_override {
            time.now = region.read_clock();
        }
        result.map_err(|timeout| Failure::Unreached(table.describe_timeout(timeout)))
    }

    #[inline(always)]
    fn unlock(&mut self) {
        for shard in self.shards.iter_mut() {
            *shard = None;
        }
    }

    #[inline(always)]
    fn find_holder(&self, index: usize) -> usize {
        let shard = self.locations[index].shard;
        (0..index)
            .find(|other| self.locations[*other].shard == shard)
            .unwrap_or(index)
    }

    #[inline(always)]
    fn get_shard(&self, index: usize) -> &LockedShard<'a> {
        self.shards[self.find_holder(index)]
            .as_ref()
            .expect("every key's shard is locked")
    }

    fn get_shard_mut(&mut self, index: usize) -> &mut LockedShard<'a> {
        let holder = self.find_holder(index);
        self.shards[holder]
            .as_mut()
            .expect("every key's shard is locked")
    }

    #[inline(always)]
    fn find_records(&mut self) {
        for index in 0..self.found.len() {
            let (location, shard) = (&self.locations[index], self.get_shard(index));
            let record = shard.find(location.id);
            let header = match record {
                Some(record) => shard.get_header(record.get_header_offset()),
                None => shard.find_header(location.shm_namespace.id),
            };
            if header.is_some_and(|header| header.get_id() != location.shm_namespace.id) {
                shard.journal.set_damaged(true);
            }
            self.found[index] = Found { record, header };
        }
    }

    #[inline(always)]
    fn find(&self, index: usize, entry: Entry) -> Option<StoredRecord<'a>> {
        match entry {
            Entry::Own => self.found[index].record,
            Entry::Overflow(plan) => self
                .get_shard(index)
                .find(self.table.get_slot_id(&self.locations[index], plan)),
        }
    }

    fn get_key_count(&self, index: usize) -> u64 {
        self.found[index]
            .header
            .map_or(0, |header| header.get_count(namespace::KEY_COUNT))
    }

    /// Adds the limit's header if the shard has none, and then `record` if that is given.
    #[inline(never)]
    fn put(
        &mut self,
        index: usize,
        record: Option<(Entry, &[Word])>,
        now: Option<Now>,
    ) -> Result<(), OutOfSpace> {
        let (table, location) = (self.table, &self.locations[index]);
        let (limit, is_new_key) = (location.shm_namespace, self.found[index].record.is_none());
        let shard = self.get_shard_mut(index);
        let result = shard
            .reserve(
                record.map_or(0, |it| it.1.len()),
                table.get_expiry(limit, now),
            )
            .and_then(|()| {
                let header = shard.find_or_add_header(limit.id).ok_or(OutOfSpace)?;
                let (id, body) = match record {
                    None => return Ok(()),
                    Some((Entry::Own, body)) => (location.id, body),
                    Some((Entry::Overflow(plan), body)) if shard.fix_slot_plan(header, plan) => {
                        (table.get_slot_id(location, plan), body)
                    }
                    Some(_) => return Err(OutOfSpace),
                };
                if is_new_key {
                    let _ = limit
                        .key_allowance
                        .fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
                }
                shard
                    .put(id, Some(header), body)
                    .map(drop)
                    .ok_or(OutOfSpace)
            });
        // Damage is reported by `commit`.
        let result = result.or_else(|error| {
            if shard.journal.is_damaged() {
                Ok(())
            } else {
                Err(error)
            }
        });
        self.find_records();
        result
    }

    #[inline]
    fn mark_unsaved(&mut self, index: usize, entry: Entry, now: Option<Now>) {
        let Some(record) = self.find(index, entry) else {
            return;
        };
        let is_long_lived =
            |now| get_record_time_left(record.get_body(), now) >= MIN_SAVED_LIFETIME as i64;
        if record.get_entry().get_flags() & IndexEntry::PERSISTENT != 0
            || now.is_some_and(is_long_lived)
        {
            self.get_shard(index).control[control::UNSAVED].store(1, Relaxed);
            record.entry.store(
                load(record.entry) | IndexEntry::PERSISTENT | IndexEntry::UNSAVED,
                Relaxed,
            );
            self.has_unsaved_record = true;
        }
    }

    #[inline(never)]
    fn count_denied_key(&mut self, index: usize, header: NamespaceHeader, key: &[u8]) {
        let Location {
            shm_namespace: limit,
            id,
            ..
        } = self.locations[index];
        if let Some(keys) = self.get_shard(index).find_denied_keys(header) {
            return keys.note(id.0, key);
        }
        let expiry = self.table.get_expiry(limit, None);
        self.get_shard_mut(index)
            .take_denied_keys(limit.id, expiry)
            .inspect(|keys| keys.note(id.0, key));
        self.find_records();
    }
}

impl<A: Arity> LockedKeys for LockedShards<'_, A> {
    #[inline(always)]
    fn lock(&mut self, time: &mut CallTime) -> Result<(), Failure> {
        if self.try_lock().is_err() {
            self.wait_for_locks(time)?;
        }
        self.find_records();
        Ok(())
    }

    #[inline(always)]
    fn open(&self, index: usize, entry: Entry) -> Option<Record<'_>> {
        let (body, journal) = (
            self.find(index, entry)?.get_body(),
            &self.get_shard(index).journal,
        );
        Some(Record::open(
            body,
            Some(journal),
            self.get_base_generation(index),
        ))
    }

    #[inline(always)]
    fn get_own_words(&self, index: usize) -> Option<(&[Word], Writer<'_>)> {
        Some((
            self.found[index].record?.get_body(),
            Writer(Some(&self.get_shard(index).journal)),
        ))
    }

    #[inline(always)]
    fn get_base_generation(&self, index: usize) -> u32 {
        self.found[index]
            .header
            .map_or(0, |header| header.get_count(namespace::GENERATION) as u32)
    }

    #[inline(always)]
    fn get_usage(&self, index: usize) -> Usage {
        self.get_shard(index)
            .get_usage(self.found[index].header, self.table.shard_ceiling)
    }

    fn is_below_max_keys(&self, index: usize, divisor: u64) -> bool {
        let (table, key_count) = (self.table, self.get_key_count(index));
        if divisor > 1 {
            return key_count * (table.segment.region.geometry.shard_count as u64)
                < table.max_keys / divisor;
        }
        table.is_below_max_keys(&self.locations[index], key_count)
    }

    #[inline(always)]
    fn is_reclaim_due(&self, index: usize, now: Now) -> bool {
        self.locations[index]
            .shm_namespace
            .sweeper
            .is_reclaim_due(now)
    }

    #[inline(always)]
    fn get_slot_plan(&self, index: usize) -> Option<SlotPlan> {
        self.found[index].header?.get_slot_plan()
    }

    fn plan_slots(&self, index: usize, rule: &Rule) -> SlotPlan {
        let shard_share =
            self.table.max_keys / self.table.segment.region.geometry.shard_count as u64;
        self.get_usage(index)
            .plan_slots(rule, self.get_key_count(index).max(shard_share) / 2, 1)
    }

    fn get_slot_id(&self, index: usize, plan: SlotPlan) -> (usize, u32) {
        let location = &self.locations[index];
        (location.shard, plan.get_slot_index(location.id.0))
    }

    #[inline(always)]
    fn save(
        &mut self,
        index: usize,
        entry: Entry,
        rebuilt: Option<&[Word]>,
        time: Option<CallTime>,
    ) -> Result<(), OutOfSpace> {
        let (segment, now) = (&self.table.segment, time.map(|time| time.now));
        if let Some(body) = rebuilt {
            self.put(index, Some((entry, body)), now)?;
        }
        if let Some((header, time)) = self.found[index].header.zip(time) {
            header.set_override_time(
                time.is_override
                    .then(|| (time.now.monotonic, segment.region.read_clock().monotonic)),
            );
        }
        if segment.saver.is_some() {
            self.mark_unsaved(index, entry, now);
        }
        Ok(())
    }

    #[inline(always)]
    fn count(&mut self, index: usize, key: &[u8], event: Event) {
        if self.found[index].header.is_none() {
            let _ = self.put(index, None, None);
        }
        let Some(header) = self.found[index].header else {
            return self
                .table
                .fallback
                .count(self.locations[index].namespace, key, event);
        };
        header.count(event);
        if matches!(event, Event::Denied | Event::WouldDeny) {
            self.count_denied_key(index, header, key);
        }
    }

    #[inline(always)]
    fn commit(&mut self) -> Result<(), Failure> {
        for shard in self.shards.iter_mut().flatten() {
            self.table.check_damage(shard).map_err(Failure::Outage)?;
        }
        self.shards
            .iter()
            .flatten()
            .for_each(|shard| shard.journal.commit());
        self.unlock();
        if self.has_unsaved_record {
            self.table.segment.start_saving();
        }
        Ok(())
    }
}
