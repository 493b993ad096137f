//! Growing, compacting and sweeping a shard.
//!
//! All three copy the live records into the shard's other area, and then switch to it with one
//! store. A process that dies before that store has changed nothing.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use ahash::AHashMap;

use super::area::{Area, StoredRecord, load};
use super::header::NamespaceHeader;
use super::layout::{
    Digest, IndexEntry, MAX_RECORD_WORDS, PAGE_WORDS, RECORD_HEAD_WORDS, RecordKind, WORD_BYTES,
    area, control, namespace,
};
use super::shard::Shard;
use crate::store::capacity::SlotPlan;
use crate::store::record::{Word, get_record_time_left};
use crate::store::table::OutOfSpace;
use crate::time::{GRACE, Micros, Now};

const MIN_INDEX_CAPACITY: usize = 32;
/// A call adds at most a namespace header and one other record between two reservations.
const RECORDS_PER_RESERVATION: usize = 2;

/// Which records a rebuild removes.
#[derive(Clone, Copy)]
pub(super) struct Expiry {
    /// The shard's ceiling, in bytes.
    pub ceiling: u64,
    /// The limit of the call, with its time if it has one. Other limits expire by their own times.
    pub caller: Option<(Digest, Option<Now>)>,
    /// How long a key stays after it has expired.
    pub grace: Micros,
    /// Whether all the keys of `caller` are removed.
    pub clears_caller: bool,
}

impl Expiry {
    pub fn new(ceiling: u64, caller: Option<(Digest, Option<Now>)>) -> Self {
        Self {
            ceiling,
            caller,
            grace: GRACE,
            clears_caller: false,
        }
    }
}

/// What a rebuild keeps of one namespace.
struct Survivors<'a> {
    header: NamespaceHeader<'a>,
    is_caller: bool,
    now: Now,
    key_count: u64,
    key_words: u64,
    has_slots: bool,
    /// Of its header in the new area.
    new_offset: usize,
}

/// What a rebuild keeps.
#[derive(Default)]
struct Scan<'a> {
    /// By the offset of the header.
    namespaces: AHashMap<usize, Survivors<'a>>,
    headers: Vec<StoredRecord<'a>>,
    others: Vec<StoredRecord<'a>>,
    /// The keys removed from the caller's limit.
    removed_key_count: usize,
}

impl<'a> Shard<'a> {
    /// Makes space for a namespace header and a record of `body_words`. Records may move.
    pub fn reserve(&mut self, body_words: usize, expiry: Expiry) -> Result<(), OutOfSpace> {
        let word_count = 2 * RECORD_HEAD_WORDS + namespace::WORDS + body_words;
        if word_count > MAX_RECORD_WORDS {
            return Err(OutOfSpace);
        }
        let area = self.area;
        let (live_words, end) = (area.get(area::LIVE_WORDS), area.get(area::END) + word_count);
        let is_index_full =
            (area.get(area::RECORD_COUNT) + RECORDS_PER_RESERVATION) * 5 > area.index.len() * 4;
        if !is_index_full && end <= area.words.len() {
            return Ok(());
        }
        let dead_words = area
            .get(area::END)
            .saturating_sub(area.index.len() + live_words);
        let ceiling_words = (self.limit_ceiling(expiry.ceiling) / WORD_BYTES) as usize;
        let max_dead_words = if end > ceiling_words {
            live_words / 32
        } else {
            live_words / 4
        };
        if is_index_full || dead_words > max_dead_words {
            let scan = self.scan(expiry);
            if self.rebuild(scan, word_count).is_ok() {
                return Ok(());
            }
        }
        // Without space for a copy, the index can still take a few more entries.
        if (area.get(area::RECORD_COUNT) + RECORDS_PER_RESERVATION) * 16 > area.index.len() * 15 {
            return Err(OutOfSpace);
        }
        if end > area.words.len() {
            let backed_words = self.back_area(self.get_active_number(), area.words.len(), end)?;
            area.descriptor[area::BACKED_WORDS].store(backed_words as u64, Relaxed);
            self.load_area();
        }
        Ok(())
    }

    /// Removes expired records. Returns the number of keys removed from the caller's limit.
    pub fn sweep(&mut self, expiry: Expiry) -> Result<usize, OutOfSpace> {
        let scan = self.scan(expiry);
        for survivors in scan.namespaces.values() {
            survivors.header.words[namespace::SWEPT_AT].store(survivors.now.monotonic, Relaxed);
        }
        let removed_key_count = scan.removed_key_count;
        if scan.headers.len() + scan.others.len() < self.area.get(area::RECORD_COUNT) {
            self.rebuild(scan, 0)?;
        } else {
            self.update_space_limit(self.area.words.len());
        }
        Ok(removed_key_count)
    }

    fn scan(&self, expiry: Expiry) -> Scan<'a> {
        let (mut scan, segment_time) = (Scan::default(), self.region.read_clock());
        scan.others
            .reserve(self.area.get(area::RECORD_COUNT).min(self.area.index.len()));
        for record in self.area.iter(0).filter_map(|record| self.check(record)) {
            let kind = record.get_id().get_kind();
            let header_offset = match kind {
                RecordKind::DeniedTable => {
                    scan.others.push(record);
                    continue;
                }
                RecordKind::NamespaceHeader => record.get_entry().get_offset(),
                RecordKind::Key | RecordKind::OverflowSlot => record.get_header_offset(),
            };
            let Some(header) = self.get_header(header_offset) else {
                continue;
            };
            let survivors = scan.namespaces.entry(header_offset).or_insert_with(|| {
                let caller = expiry.caller.filter(|(id, _)| *id == header.get_id());
                Survivors {
                    header,
                    is_caller: caller.is_some(),
                    now: caller
                        .and_then(|it| it.1)
                        .unwrap_or_else(|| header.get_time(segment_time)),
                    key_count: 0,
                    key_words: 0,
                    has_slots: false,
                    new_offset: 0,
                }
            });
            if kind == RecordKind::NamespaceHeader {
                scan.headers.push(record);
            } else if survivors.is_caller && expiry.clears_caller
                || get_record_time_left(record.get_body(), survivors.now) <= -(expiry.grace as i64)
            {
                scan.removed_key_count +=
                    usize::from(survivors.is_caller && kind == RecordKind::Key);
            } else {
                scan.others.push(record);
                survivors.has_slots |= kind == RecordKind::OverflowSlot;
                if kind == RecordKind::Key {
                    survivors.key_count += 1;
                    survivors.key_words += record.words.len() as u64;
                }
            }
        }
        // A header holds its limit's counters, so it stays while there is plenty of space.
        if !self.get_usage(None, expiry.ceiling).is_half_empty() {
            scan.headers.retain(|record| {
                let survivors = scan.namespaces.get(&record.get_entry().get_offset());
                survivors.is_some_and(|it| it.is_caller || it.key_count > 0 || it.has_slots)
            });
        }
        scan
    }

    /// Copies what `scan` keeps into the other area, with `spare_words` after it, and switches to it.
    fn rebuild(&mut self, mut scan: Scan, spare_words: usize) -> Result<(), OutOfSpace> {
        let record_count = scan.headers.len() + scan.others.len();
        let live_words: usize = scan
            .headers
            .iter()
            .chain(&scan.others)
            .map(|it| it.words.len())
            .sum();
        let index_capacity =
            ((record_count + RECORDS_PER_RESERVATION) * 7 / 4).max(MIN_INDEX_CAPACITY);
        let (old_number, new_number) = (self.get_active_number(), 1 - self.get_active_number());
        let backed_words =
            self.back_area(new_number, 0, index_capacity + live_words + spare_words)?;

        let descriptor = self.get_descriptor(new_number);
        let set = |word: usize, value: usize| descriptor[word].store(value as u64, Relaxed);
        set(area::BACKED_WORDS, backed_words);
        set(area::INDEX_CAPACITY, index_capacity);
        let new_area = self
            .check(self.get_area(new_number, load))
            .ok_or(OutOfSpace)?;
        new_area
            .index
            .iter()
            .for_each(|entry| entry.store(0, Relaxed));
        let (mut end, mut overflow_words, mut reserved_bytes) = (index_capacity, 0, 0_u64);
        for record in &scan.headers {
            let offset = end;
            let copy = self
                .copy_record(*record, new_area, &mut end)
                .ok_or(OutOfSpace)?;
            let header = copy[RECORD_HEAD_WORDS..].first_chunk::<{ namespace::WORDS }>();
            let survivors = scan.namespaces.get_mut(&record.get_entry().get_offset());
            let (header, survivors) = self
                .check(header.zip(survivors).ok_or(super::area::Damage))
                .ok_or(OutOfSpace)?;
            survivors.new_offset = offset;
            let plan = survivors
                .header
                .get_slot_plan()
                .filter(|_| survivors.has_slots);
            reserved_bytes = reserved_bytes.saturating_add(plan.map_or(0, SlotPlan::count_bytes));
            header[namespace::KEY_COUNT].store(survivors.key_count, Relaxed);
            header[namespace::KEY_WORDS].store(survivors.key_words, Relaxed);
            header[namespace::SLOT_PLAN].store(plan.map_or(0, SlotPlan::to_bits), Relaxed);
        }
        for record in &scan.others {
            let (id, copy) = (
                record.get_id(),
                self.copy_record(*record, new_area, &mut end)
                    .ok_or(OutOfSpace)?,
            );
            let survivors = scan.namespaces.get(&record.get_header_offset());
            copy[1].store(
                id.1 | survivors.map_or(0, |it| it.new_offset as u64),
                Relaxed,
            );
            overflow_words += if id.get_kind() == RecordKind::OverflowSlot {
                copy.len()
            } else {
                0
            };
        }
        set(area::RECORD_COUNT, record_count);
        set(area::END, end);
        set(area::LIVE_WORDS, live_words);
        set(area::OVERFLOW_WORDS, overflow_words);
        descriptor[area::RESERVED_BYTES].store(reserved_bytes, Relaxed);

        // The copy has this call's uncommitted writes, and the journal refers to the old area.
        self.journal.commit();
        self.control[control::ACTIVE_AREA].store(new_number as u64, Relaxed);
        compiler_fence(SeqCst);
        self.area = new_area;
        self.region.release_area(self.index, old_number);
        self.update_space_limit(backed_words);
        Ok(())
    }

    /// Appends `record` to `area` at `end`, and returns the copy.
    #[inline]
    fn copy_record(
        &self,
        record: StoredRecord,
        area: Area<'a>,
        end: &mut usize,
    ) -> Option<&'a [Word]> {
        let (id, word_count) = (record.get_id(), record.words.len());
        let copy = area.words.get(*end..*end + word_count)?;
        for (target, source) in copy.iter().zip(record.words) {
            target.store(load(source), Relaxed);
        }
        let entry = IndexEntry::new(id, *end, word_count, record.get_entry().get_flags());
        area.find_vacancy(id)?.store(entry.0, Relaxed);
        *end += word_count;
        Some(copy)
    }

    /// Backs area `number` with memory from word `start` to at least `end`, and returns how far.
    fn back_area(&self, number: usize, start: usize, end: usize) -> Result<usize, OutOfSpace> {
        let geometry = self.region.geometry;
        let backed_words = (end + end / 16)
            .next_multiple_of(PAGE_WORDS)
            .min(geometry.area_words);
        let area_start = geometry.get_area_start(self.index, number);
        let is_backed = end <= backed_words
            && self
                .region
                .back(area_start + start..area_start + backed_words)
                .is_ok();
        self.update_space_limit(if is_backed {
            backed_words
        } else {
            self.area.words.len()
        });
        is_backed.then_some(backed_words).ok_or(OutOfSpace)
    }

    /// Lets the shard, which has `backed_words`, take its share of the file system's spare bytes.
    fn update_space_limit(&self, backed_words: usize) {
        let limit = self.region.count_spare_bytes().map_or(0, |spare_bytes| {
            1 + backed_words as u64 * WORD_BYTES
                + spare_bytes / self.region.geometry.shard_count as u64
        });
        self.control[control::SPACE_LIMIT].store(limit, Relaxed);
    }
}
