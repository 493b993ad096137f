//! One shard: finding, adding and replacing its records.
//!
//! A record is appended to the active area, and the one that it replaces stays there until the
//! shard is rebuilt. An impossible value marks the shard as damaged; the call then runs to its end,
//! and its result is discarded.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use super::area::{Area, Damage, StoredRecord, load};
use super::header::NamespaceHeader;
use super::layout::{
    CONTROL_WORDS, Digest, HEADER_WORDS, IndexEntry, MAX_RECORD_WORDS, RECORD_HEAD_WORDS, RecordId,
    RecordKind, WORD_BYTES, area, control, namespace,
};
use super::region::Region;
use crate::store::capacity::{SlotPlan, Usage};
use crate::store::record::{Journal, Word};

pub(super) struct Shard<'a> {
    pub region: &'a Region,
    pub index: usize,
    pub control: &'a [Word; CONTROL_WORDS],
    pub journal: Journal<'a>,
    /// Empty until [`load_area`](Self::load_area).
    pub area: Area<'a>,
}

impl<'a> Shard<'a> {
    #[inline(always)]
    pub fn new(region: &'a Region, index: usize) -> Self {
        let words = region.get_words();
        let control: &[Word; CONTROL_WORDS] = &words[HEADER_WORDS..].as_chunks().0[index];
        let entries = control[control::JOURNAL..].as_chunks().0;
        Self {
            region,
            index,
            control,
            journal: Journal::new(words, &control[control::JOURNAL_LENGTH], entries),
            area: Area {
                descriptor: &control[control::AREAS..].as_chunks().0[0],
                words: &[],
                index: &[],
            },
        }
    }

    /// Area 0 or 1, with its descriptor's values as `read` gives them.
    #[inline(always)]
    pub fn get_area(&self, number: usize, read: impl Fn(&Word) -> u64) -> Result<Area<'a>, Damage> {
        let geometry = self.region.geometry;
        let words = &self.region.get_words()[geometry.get_area_start(self.index, number)..];
        Area::new(
            self.get_descriptor(number),
            &words[..geometry.area_words],
            read,
        )
    }

    #[inline(always)]
    pub fn get_descriptor(&self, number: usize) -> &'a [Word; area::WORDS] {
        &self.control[control::AREAS..].as_chunks().0[number]
    }

    #[inline(always)]
    pub fn get_active_number(&self) -> usize {
        load(&self.control[control::ACTIVE_AREA]) as usize & 1
    }

    #[inline(always)]
    pub fn load_area(&mut self) {
        if let Some(area) = self.check(self.get_area(self.get_active_number(), load)) {
            self.area = area;
        }
    }

    /// Prefetches the index entry of `id`. It needs no lock.
    #[inline(always)]
    pub fn prefetch(&self, id: RecordId) {
        let number = self.get_active_number();
        let position = super::layout::spread(
            id.0,
            load(&self.get_descriptor(number)[area::INDEX_CAPACITY]) as u32 as usize,
        );
        let start = self.region.geometry.get_area_start(self.index, number);
        self.region
            .get_words()
            .get(start + position)
            .inspect(|word| super::mapping::prefetch(word));
    }

    /// The value of `result`, or else marks the shard as damaged.
    #[inline(always)]
    pub fn check<T>(&self, result: Result<T, Damage>) -> Option<T> {
        result.map_err(|Damage| self.journal.set_damaged(true)).ok()
    }

    #[inline(always)]
    pub fn find(&self, id: RecordId) -> Option<StoredRecord<'a>> {
        self.check(self.area.find(id, load))?
    }

    #[inline]
    pub fn find_header(&self, namespace: Digest) -> Option<NamespaceHeader<'a>> {
        let record = self.find(RecordId::new(namespace, RecordKind::NamespaceHeader))?;
        self.get_header(record.get_entry().get_offset())
    }

    #[inline(always)]
    pub fn get_header(&self, offset: usize) -> Option<NamespaceHeader<'a>> {
        let words = self
            .area
            .words
            .get(offset + RECORD_HEAD_WORDS..)
            .and_then(<[Word]>::first_chunk);
        let header = words
            .filter(|_| offset >= self.area.index.len())
            .map(|words| NamespaceHeader { offset, words });
        self.check(header.ok_or(Damage))
    }

    /// The caller has reserved space for a header.
    pub fn find_or_add_header(&self, id: Digest) -> Option<NamespaceHeader<'a>> {
        self.find_header(id).or_else(|| {
            let body = [const { Word::new(0) }; namespace::WORDS];
            body[namespace::ID].store(id.0, Relaxed);
            body[namespace::ID + 1].store(id.1, Relaxed);
            let record = self.put(RecordId::new(id, RecordKind::NamespaceHeader), None, &body)?;
            self.get_header(record.get_entry().get_offset())
        })
    }

    /// Adds or replaces the record `id`, for which the caller has reserved space. A key or an
    /// overflow slot has a `header`.
    pub fn put(
        &self,
        id: RecordId,
        header: Option<NamespaceHeader>,
        body: &[Word],
    ) -> Option<StoredRecord<'a>> {
        let (area, previous) = (self.area, self.find(id));
        let (offset, word_count) = (area.get(area::END), RECORD_HEAD_WORDS + body.len());
        let words = area.words.get(offset..offset + word_count);
        let words = words.filter(|_| offset >= area.index.len() && word_count <= MAX_RECORD_WORDS);
        let entry = previous
            .map(|record| record.entry)
            .or_else(|| area.find_vacancy(id));
        let (words, entry) = self.check(words.zip(entry).ok_or(Damage))?;

        // Nothing refers to the words past the end, so they need no journal.
        let head = [id.0, id.1 | header.map_or(0, |header| header.offset as u64)];
        for (word, value) in words
            .iter()
            .zip(head.into_iter().chain(body.iter().map(load)))
        {
            word.store(value, Relaxed);
        }
        let added_words =
            (word_count as u64).wrapping_sub(previous.map_or(0, |it| it.words.len() as u64));
        let added_records = u64::from(previous.is_none());
        let flags = previous.map_or(0, |record| record.get_entry().get_flags());
        self.journal.checkpoint();
        self.add(&area.descriptor[area::END], word_count as u64);
        self.add(&area.descriptor[area::LIVE_WORDS], added_words);
        self.add(&area.descriptor[area::RECORD_COUNT], added_records);
        match (id.get_kind(), header) {
            (RecordKind::Key, Some(header)) => {
                self.add(&header.words[namespace::KEY_COUNT], added_records);
                self.add(&header.words[namespace::KEY_WORDS], added_words);
            }
            (RecordKind::OverflowSlot, _) => {
                self.add(&area.descriptor[area::OVERFLOW_WORDS], added_words)
            }
            _ => {}
        }
        self.journal
            .write(entry, IndexEntry::new(id, offset, word_count, flags).0);
        Some(StoredRecord { entry, words })
    }

    /// False if the limit has other overflow slots here.
    pub fn fix_slot_plan(&self, header: NamespaceHeader, plan: SlotPlan) -> bool {
        if header.get_slot_plan().is_none() {
            self.journal.checkpoint();
            self.journal
                .write(&header.words[namespace::SLOT_PLAN], plan.to_bits());
            self.add(
                &self.area.descriptor[area::RESERVED_BYTES],
                plan.count_bytes(),
            );
        }
        header.get_slot_plan() == Some(plan)
    }

    /// `ceiling`, lowered to what the file system has space for.
    #[inline(always)]
    pub fn limit_ceiling(&self, ceiling: u64) -> u64 {
        ceiling.min(load(&self.control[control::SPACE_LIMIT]).wrapping_sub(1))
    }

    #[inline(always)]
    pub fn get_usage(&self, header: Option<NamespaceHeader>, ceiling: u64) -> Usage {
        let area = self.area;
        let key_words = area
            .get(area::LIVE_WORDS)
            .saturating_sub(area.get(area::OVERFLOW_WORDS));
        Usage {
            ceiling: self.limit_ceiling(ceiling),
            total: (key_words + area.index.len()) as u64 * WORD_BYTES,
            own: header.map_or(0, |header| header.get_count(namespace::KEY_WORDS)) * WORD_BYTES,
            reserved: area.get(area::RESERVED_BYTES) as u64,
        }
    }

    /// Undoes the writes since the last commit.
    #[inline(always)]
    pub fn roll_back(&self) {
        self.journal.roll_back(|index| {
            let geometry = self.region.geometry;
            let descriptors = HEADER_WORDS + self.index * CONTROL_WORDS + control::AREAS;
            let number = self.get_active_number();
            let area_start = geometry.get_area_start(self.index, number);
            let backed_words = load(&self.get_descriptor(number)[area::BACKED_WORDS]) as usize;
            index.wrapping_sub(descriptors) < 2 * area::WORDS
                || index.wrapping_sub(area_start) < backed_words.min(geometry.area_words)
        });
    }

    /// Deletes everything, which is the only repair for damage.
    #[cold]
    pub fn empty(&mut self) {
        self.control[control::DAMAGED].store(1, Relaxed);
        self.journal.commit();
        for word in &self.control[control::ACTIVE_AREA..control::JOURNAL] {
            word.store(0, Relaxed);
        }
        (0..2).for_each(|number| self.region.release_area(self.index, number));
        compiler_fence(SeqCst);
        self.control[control::DAMAGED].store(0, Relaxed);
        self.journal.set_damaged(false);
        self.load_area();
    }

    /// `change` wraps, so it can be negative.
    #[inline]
    fn add(&self, word: &Word, change: u64) {
        self.journal.write(word, load(word).wrapping_add(change));
    }
}
