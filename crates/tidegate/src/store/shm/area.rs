//! The index and records of one shard, for reading. Every offset is checked before it is followed.

use std::sync::atomic::Ordering::Relaxed;

use super::layout::{IndexEntry, OFFSET_MASK, RECORD_HEAD_WORDS, RecordId, area, spread};
use crate::store::record::Word;

/// An index entry or a descriptor holds an impossible value.
pub(super) struct Damage;

#[derive(Clone, Copy)]
pub(super) struct Area<'a> {
    pub descriptor: &'a [Word; area::WORDS],
    /// The words that are backed by memory.
    pub words: &'a [Word],
    /// A hash table with linear probing, at the start of `words`.
    pub index: &'a [Word],
}

#[derive(Clone, Copy)]
pub(super) struct StoredRecord<'a> {
    pub entry: &'a Word,
    /// The head, then the body.
    pub words: &'a [Word],
}

impl<'a> StoredRecord<'a> {
    #[inline(always)]
    pub fn get_id(self) -> RecordId {
        RecordId(
            self.words[0].load(Relaxed),
            self.words[1].load(Relaxed) & !OFFSET_MASK,
        )
    }

    #[inline(always)]
    pub fn get_header_offset(self) -> usize {
        (self.words[1].load(Relaxed) & OFFSET_MASK) as usize
    }

    #[inline(always)]
    pub fn get_entry(self) -> IndexEntry {
        IndexEntry(self.entry.load(Relaxed))
    }

    #[inline(always)]
    pub fn get_body(self) -> &'a [Word] {
        &self.words[RECORD_HEAD_WORDS..]
    }
}

/// The current value of `word`.
#[inline(always)]
pub(super) fn load(word: &Word) -> u64 {
    word.load(Relaxed)
}

impl<'a> Area<'a> {
    /// `words` is the whole area, and `read` gives the value of a word.
    #[inline(always)]
    pub fn new(
        descriptor: &'a [Word; area::WORDS],
        words: &'a [Word],
        read: impl Fn(&Word) -> u64,
    ) -> Result<Self, Damage> {
        let words = words
            .get(..read(&descriptor[area::BACKED_WORDS]) as usize)
            .ok_or(Damage)?;
        let index = words
            .get(..read(&descriptor[area::INDEX_CAPACITY]) as usize)
            .ok_or(Damage)?;
        Ok(Self {
            descriptor,
            words,
            index,
        })
    }

    /// A value of the descriptor, bounded so that sums of them cannot overflow.
    #[inline(always)]
    pub fn get(self, word: usize) -> usize {
        self.descriptor[word].load(Relaxed) as u32 as usize
    }

    #[inline(always)]
    pub fn find(
        self,
        id: RecordId,
        read: impl Fn(&Word) -> u64,
    ) -> Result<Option<StoredRecord<'a>>, Damage> {
        let mut position = spread(id.0, self.index.len());
        for _ in 0..self.index.len() {
            let entry = IndexEntry(read(&self.index[position]));
            if entry.0 == 0 {
                return Ok(None);
            }
            if entry.may_hold(id) {
                let record = self.get_record(&self.index[position], entry)?;
                if record.get_id() == id {
                    return Ok(Some(record));
                }
            }
            position = if position + 1 == self.index.len() {
                0
            } else {
                position + 1
            };
        }
        // An index is never full.
        if self.index.is_empty() {
            Ok(None)
        } else {
            Err(Damage)
        }
    }

    /// The unused index entry where `id` belongs.
    #[inline]
    pub fn find_vacancy(self, id: RecordId) -> Option<&'a Word> {
        let (before, after) = self.index.split_at(spread(id.0, self.index.len()));
        after.iter().chain(before).find(|entry| load(entry) == 0)
    }

    /// The records whose index entries have all of `flags`.
    pub fn iter(self, flags: u64) -> impl Iterator<Item = Result<StoredRecord<'a>, Damage>> {
        self.index.iter().filter_map(move |word| {
            let entry = IndexEntry(load(word));
            (entry.0 != 0 && entry.0 & flags == flags).then(|| self.get_record(word, entry))
        })
    }

    #[inline(always)]
    fn get_record(self, word: &'a Word, entry: IndexEntry) -> Result<StoredRecord<'a>, Damage> {
        let (offset, word_count) = (entry.get_offset(), entry.get_word_count());
        let words = self.words.get(offset..offset + word_count);
        let words = words
            .filter(|_| word_count >= RECORD_HEAD_WORDS)
            .ok_or(Damage)?;
        Ok(StoredRecord { entry: word, words })
    }
}
