//! Copying records out of a shard and into a segment, in a form that has no offsets.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::area::{StoredRecord, load};
use super::header::NamespaceHeader;
use super::layout::{Digest, IndexEntry, RecordId, RecordKind, control};
use super::lock::LockedShard;
use super::rebuild::Expiry;
use super::region::Region;
use super::shard::Shard;
use crate::store::capacity::SlotPlan;
use crate::store::record::Word;

/// A key or an overflow slot.
#[derive(Clone, Copy)]
pub(super) struct PortableRecord<'a> {
    pub namespace: Digest,
    /// The limit's overflow slots in the record's shard.
    pub slot_plan: Option<SlotPlan>,
    pub id: RecordId,
    pub body: &'a [Word],
}

impl<'a> Shard<'a> {
    /// The keys and overflow slots whose index entries have all of `flags`.
    pub fn iter_records(
        &self,
        flags: u64,
    ) -> impl Iterator<Item = (StoredRecord<'a>, NamespaceHeader<'a>)> {
        let records = self
            .area
            .iter(flags)
            .filter_map(|record| self.check(record));
        records
            .filter(|record| {
                matches!(
                    record.get_id().get_kind(),
                    RecordKind::Key | RecordKind::OverflowSlot
                )
            })
            .filter_map(|record| Some((record, self.get_header(record.get_header_offset())?)))
    }

    /// Passes `export` each record whose index entry has all of `flags`, and marks it as saved.
    pub fn export(&self, flags: u64, mut export: impl FnMut(PortableRecord)) {
        for (record, header) in self.iter_records(flags) {
            export(PortableRecord {
                namespace: header.get_id(),
                slot_plan: header.get_slot_plan(),
                id: record.get_id(),
                body: record.get_body(),
            });
            record
                .entry
                .store(load(record.entry) & !IndexEntry::UNSAVED, Relaxed);
        }
        self.control[control::UNSAVED].store(0, Relaxed);
    }
}

impl Region {
    /// Locks shard `index` of a segment that no other process has yet, with space for a record of
    /// `body_words` in `namespace`, and returns that namespace's header too.
    pub fn prepare_import(
        &self,
        index: usize,
        namespace: Digest,
        body_words: usize,
    ) -> io::Result<(LockedShard<'_>, NamespaceHeader<'_>)> {
        let prepare = || {
            let mut shard = self.try_lock(index)?;
            shard
                .reserve(body_words, Expiry::new(u64::MAX, Some((namespace, None))))
                .ok()?;
            let header = shard.find_or_add_header(namespace)?;
            shard.journal.commit();
            Some((shard, header))
        };
        prepare().ok_or_else(|| {
            io::Error::new(
                io::ErrorKind::StorageFull,
                "it has no room for the stored counts",
            )
        })
    }

    /// Adds or replaces `record`, with `flags`, in a segment that no other process has yet.
    pub fn import(&self, record: PortableRecord, flags: u64) -> io::Result<()> {
        let index = self.geometry.get_shard_index(record.id);
        let (shard, header) = self.prepare_import(index, record.namespace, record.body.len())?;
        if let Some(plan) = record
            .slot_plan
            .filter(|_| record.id.get_kind() == RecordKind::OverflowSlot)
        {
            // A later plan replaced this one only after all its slots had expired.
            if header.get_slot_plan() != Some(plan) {
                header.words[super::layout::namespace::SLOT_PLAN].store(0, Relaxed);
                shard.fix_slot_plan(header, plan);
            }
        }
        if let Some(stored) = shard.put(record.id, Some(header), record.body) {
            stored.entry.store(load(stored.entry) | flags, Relaxed);
        }
        shard.journal.commit();
        Ok(())
    }
}
