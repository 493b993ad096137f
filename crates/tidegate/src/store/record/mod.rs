//! A key's ban and states as a run of words: the same in memory, in a segment and in a state file.
//!
//! A record is a sequence of `field`s: metadata first, then one for each algorithm that has charged
//! the key. Each field has its own expiry, so a record can be swept without knowing its rules.

mod codec;
mod field;
mod journal;
mod key_state;
mod ring;

use std::sync::atomic::Ordering::Relaxed;

pub(super) use self::codec::Codec;
pub(super) use self::field::{Field, Scalar, Words, get_time_left};
pub(super) use self::journal::{Journal, Word, Writer};
pub(super) use self::ring::{Ring, RingLayout};
use crate::rule::{Quota, Rule, SpecId};
use crate::time::{GRACE, Micros, Now};
use crate::validate::MAX_WINDOWS;

/// The expiry is the end of the ban.
const BAN: SpecId = SpecId::reserve(1);
/// The value is the number of resets. The expiry is that of the usage that they deleted.
const GENERATION: SpecId = SpecId::reserve(2);
/// Until the expiry, the states may hold more usage than the key has had.
const APPROXIMATE: SpecId = SpecId::reserve(3);

/// The generation of every overflow slot, which no key's own entry has.
const OVERFLOW_GENERATION: u32 = u32::MAX;

/// One key's record, opened for a call. It is changed in place while its fields keep their sizes.
/// Otherwise it is rebuilt, and its table must store the new words.
pub(super) struct Record<'a> {
    stored: &'a [Word],
    journal: Option<&'a Journal<'a>>,
    rebuilt: Option<Words>,
    ban_end: Micros,
    approximate_until: Micros,
    generation: u32,
    is_modified: bool,
    /// A log grows only while the record stays within this many words.
    max_words: usize,
}

/// The time until all of `words` has expired; negative once it has.
#[inline]
pub(super) fn get_record_time_left(words: &[Word], now: Now) -> i64 {
    Field::iter(words).fold(i64::MIN, |most, field| most.max(field.get_time_left(now)))
}

impl<'a> Record<'a> {
    /// `base_generation` is added to the record's own count of resets.
    #[inline(always)]
    pub fn open(
        stored: &'a [Word],
        journal: Option<&'a Journal<'a>>,
        base_generation: u32,
    ) -> Self {
        let mut record = Self {
            stored,
            journal,
            rebuilt: None,
            ban_end: 0,
            approximate_until: 0,
            generation: base_generation,
            is_modified: false,
            max_words: usize::MAX,
        };
        for field in Field::iter(stored) {
            match field.get_id() {
                BAN => record.ban_end = field.get_expiry(),
                APPROXIMATE => record.approximate_until = field.get_expiry(),
                GENERATION => {
                    record.generation =
                        base_generation.wrapping_add(field.read_scalar().values[0] as u32);
                }
                _ => break,
            }
        }
        record
    }

    /// A record that owns `words`, which its table stores only if it is modified.
    #[inline]
    pub fn from_words(words: Words, base_generation: u32) -> Self {
        let Record {
            ban_end,
            approximate_until,
            generation,
            ..
        } = Record::open(&words, None, base_generation);
        Self {
            rebuilt: Some(words),
            ban_end,
            approximate_until,
            generation,
            ..Self::open(&[], None, 0)
        }
    }

    /// The first record of a key that may have been counted in the overflow slot `slot`.
    pub fn inherit(slot: &Record, base_generation: u32, now: Now) -> Self {
        let mut record = Self::from_words(copy_words(slot.get_words()), base_generation);
        record.mark_approximate(now);
        record.is_modified = false;
        record
    }

    /// Makes it an overflow slot of at most `max_words`.
    pub fn into_overflow_slot(self, max_words: usize) -> Self {
        Self {
            approximate_until: Micros::MAX,
            generation: OVERFLOW_GENERATION,
            max_words,
            ..self
        }
    }

    #[inline(always)]
    pub fn is_overflow_slot(&self) -> bool {
        self.approximate_until == Micros::MAX
    }

    #[inline(always)]
    pub fn limit_growth(&mut self, bytes: u64) {
        self.max_words = self
            .get_words()
            .len()
            .saturating_add(bytes as usize / size_of::<Word>());
    }

    #[inline(always)]
    pub fn is_modified(&self) -> bool {
        self.is_modified
    }

    /// The words that its table must store, if it was modified other than in place.
    #[inline(always)]
    pub fn take_rebuilt(&mut self) -> Option<Words> {
        self.rebuilt.take_if(|_| self.is_modified)
    }

    #[inline(always)]
    pub fn get_words(&self) -> &[Word] {
        self.rebuilt.as_deref().unwrap_or(self.stored)
    }

    /// Lifts the ban and deletes the states of `rule`, or else all. The new generation stays for as
    /// long as a charge made before it could be refunded.
    pub fn reset(&mut self, rule: Option<&Rule>) {
        let is_deleted = |id: SpecId| match rule {
            Some(rule) => {
                id == BAN || id == GENERATION || rule.quotas().iter().any(|quota| quota.id == id)
            }
            None => true,
        };
        let deleted = Field::iter(self.get_words()).filter(|field| is_deleted(field.get_id()));
        let Some(expiry) = deleted.map(Field::get_expiry).max() else {
            return;
        };
        let reset_count = self
            .find_field(GENERATION)
            .map_or(0, |it| it.read_scalar().values[0]);
        let mut words = Words::new();
        Scalar::new(expiry, reset_count.wrapping_add(1)).append_field(GENERATION, &mut words);
        for field in Field::iter(self.get_words()).filter(|field| !is_deleted(field.get_id())) {
            append_words(&mut words, field.words);
        }
        (self.rebuilt, self.is_modified) = (Some(words), true);
    }

    /// Whether a charge under `rule` would add a window, and make more than [`MAX_WINDOWS`]. A record
    /// that holds other keys' usage is exempt.
    #[inline(always)]
    pub fn exceeds_max_windows(&self, rule: &Rule, now: Now) -> bool {
        // A field has at least one word.
        self.get_words().len() + rule.quotas().len() > MAX_WINDOWS
            && now.monotonic >= self.approximate_until
            && self.count_windows_if_added(rule, now) > MAX_WINDOWS
    }

    /// 0 if `rule` adds no window.
    #[inline(never)]
    fn count_windows_if_added(&self, rule: &Rule, now: Now) -> usize {
        let is_new = |quota: &&Quota| self.find_field(quota.id).is_none();
        let is_live = |field: &Field| {
            !field.get_id().is_reserved() && field.get_time_left(now) > -(GRACE as i64)
        };
        match rule.quotas().iter().filter(is_new).count() {
            0 => 0,
            new_count => new_count + Field::iter(self.get_words()).filter(is_live).count(),
        }
    }

    #[inline(always)]
    fn get_writer(&self) -> Writer<'a> {
        Writer(self.journal.filter(|_| self.rebuilt.is_none()))
    }

    #[inline(always)]
    fn find_field(&self, id: SpecId) -> Option<Field<'_>> {
        let mut words = self.get_words();
        while let Some(field) = Field::parse(words) {
            if field.get_id() == id {
                return Some(field);
            }
            words = &words[field.words.len()..];
        }
        if let Some(journal) = self.journal.filter(|_| !words.is_empty()) {
            journal.set_damaged(true);
        }
        None
    }

    fn get_max_field_words(&self, id: SpecId) -> usize {
        let current = self.find_field(id).map_or(0, |field| field.words.len());
        current.saturating_add(self.max_words.saturating_sub(self.get_words().len()))
    }

    /// Marks all the usage that it holds as possibly too high.
    #[cold]
    fn mark_approximate(&mut self, now: Now) {
        let time_left = get_record_time_left(self.get_words(), now);
        if time_left > 0 && !self.is_overflow_slot() {
            self.approximate_until = now.monotonic + time_left as u64;
            self.put_metadata(APPROXIMATE, self.approximate_until, 0);
        }
    }

    fn put_metadata(&mut self, id: SpecId, expiry: Micros, value: u64) {
        self.put_scalar(id, &Scalar::new(expiry, value), Now::fixed(0));
    }

    fn put_scalar(&mut self, id: SpecId, scalar: &Scalar, now: Now) {
        let field = self.find_field(id);
        if !field.is_some_and(|field| field.try_write_scalar(scalar, self.get_writer())) {
            self.replace_scalar(id, scalar, now);
        }
        self.is_modified = true;
    }

    #[inline(never)]
    fn replace_scalar(&mut self, id: SpecId, scalar: &Scalar, now: Now) {
        let mut field = Words::new();
        scalar.append_field(id, &mut field);
        self.replace_field(id, &field, now);
    }

    /// Rebuilds the record with `new_field` as the field of `id`, and without expired fields.
    fn replace_field(&mut self, id: SpecId, new_field: &[Word], now: Now) {
        let mut words = Words::with_capacity(self.get_words().len() + new_field.len());
        let mut pending = Some(new_field);
        for field in Field::iter(self.get_words()) {
            if let Some(new_field) = pending.take_if(|_| id.is_reserved() || field.get_id() == id) {
                append_words(&mut words, new_field);
            }
            let is_live =
                field.get_id() == GENERATION || field.get_time_left(now) > -(GRACE as i64);
            if field.get_id() != id && is_live {
                append_words(&mut words, field.words);
            }
        }
        append_words(&mut words, pending.unwrap_or_default());
        (self.rebuilt, self.is_modified) = (Some(words), true);
    }
}

#[inline]
fn append_words(words: &mut Words, source: &[Word]) {
    words.extend(source.iter().map(|word| Word::new(word.load(Relaxed))));
}

pub(super) fn copy_words(source: &[Word]) -> Words {
    let mut words = Words::new();
    append_words(&mut words, source);
    words
}
