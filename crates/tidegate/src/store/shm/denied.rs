//! The tables of most denied keys. A shard has a bounded number, which its limits take in turn.

use std::sync::atomic::Ordering::Relaxed;

use super::area::load;
use super::header::NamespaceHeader;
use super::layout::{Digest, RecordId, RecordKind, WORD_BYTES, control, namespace};
use super::mapping::{DENIED_KEYS_WORDS, cast_denied_keys};
use super::rebuild::Expiry;
use super::shard::Shard;
use crate::metrics::DeniedKeys;
use crate::store::record::Word;

/// The first word of the id of its namespace, then its [`DeniedKeys`].
const TABLE_WORDS: usize = 1 + DENIED_KEYS_WORDS;

fn get_table_id(number: u64) -> RecordId {
    // Fibonacci hashing spreads consecutive numbers over the index.
    RecordId::new(
        Digest(number.wrapping_mul(0x9E37_79B9_7F4A_7C15), 0),
        RecordKind::DeniedTable,
    )
}

impl<'a> Shard<'a> {
    #[inline]
    pub fn find_denied_keys(&self, header: NamespaceHeader) -> Option<&'a DeniedKeys> {
        let table = self.find(get_table_id(load(&header.words[namespace::DENIED_TABLE])))?;
        let (owner, words) = table.get_body().split_first()?;
        (load(owner) == header.get_id().0).then_some(cast_denied_keys(words.try_into().ok()?))
    }

    /// Gives the limit `id` an empty table: a new one, or else the one taken longest ago. Records
    /// may move.
    #[cold]
    pub fn take_denied_keys(&mut self, id: Digest, expiry: Expiry) -> Option<&'a DeniedKeys> {
        let max_count = (expiry.ceiling / 32 / (TABLE_WORDS as u64 * WORD_BYTES)).clamp(1, 256);
        let taken_count = &self.control[control::DENIED_TABLE_COUNT];
        let number = load(taken_count) % max_count;
        if self.find(get_table_id(number)).is_none() {
            self.reserve(TABLE_WORDS, expiry).ok()?;
            self.put(
                get_table_id(number),
                None,
                &[const { Word::new(0) }; TABLE_WORDS],
            )?;
        }
        let (table, header) = (self.find(get_table_id(number))?, self.find_header(id)?);
        taken_count.store(load(taken_count).wrapping_add(1), Relaxed);
        table.get_body().first()?.store(id.0, Relaxed);
        header.words[namespace::DENIED_TABLE].store(number, Relaxed);
        self.find_denied_keys(header).inspect(|keys| keys.clear())
    }
}
