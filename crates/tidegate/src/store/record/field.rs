//! The fields of a record. This layout is part of the segment and state file formats.
//!
//! A field is a tag word (id: 40 bits, kind: 2, payload: 22), an expiry word, and what its kind
//! adds. Nothing read here is trusted: every value is bounded, so that damage cannot overflow an
//! algorithm's arithmetic.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::journal::{Word, Writer};
use super::ring::RingLayout;
use crate::rule::SpecId;
use crate::time::{Micros, Now};

/// The words of a record that is being built.
pub(in crate::store) type Words = SmallVec<[Word; 8]>;

const ID_SHIFT: u32 = 24;
const KIND_SHIFT: u32 = 22;
const MAX_PAYLOAD: u64 = (1 << KIND_SHIFT) - 1;
/// Past the year 4000.
const MAX_TIME: Micros = (1 << 56) - 1;
pub(super) const HEAD_WORDS: usize = 2;

/// The payload is the first value, and the others are 0.
const SHORT: u64 = 0;
/// The payload is the number of value words, and further values are 0.
const LONG: u64 = 1;
/// The payload is a [`RingLayout`].
const RING: u64 = 2;

/// A state of fixed size.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::store) struct Scalar {
    /// When the state stops affecting any decision or refund.
    pub expiry: Micros,
    pub values: [u64; 4],
}

impl Scalar {
    #[inline(always)]
    pub fn new(expiry: Micros, value: u64) -> Self {
        let values = [value, 0, 0, 0];
        Self { expiry, values }
    }

    #[inline(always)]
    pub fn has_single_value(&self) -> bool {
        self.values[1] | self.values[2] | self.values[3] == 0
    }

    #[inline(always)]
    fn is_short(&self) -> bool {
        self.has_single_value() && self.values[0] <= MAX_PAYLOAD
    }

    #[inline(always)]
    fn count_values(&self) -> usize {
        let is_used = |index: usize| usize::from(self.values[index] != 0) * (index + 1);
        is_used(3).max(is_used(2)).max(is_used(1)).max(1)
    }

    /// Appends the shortest field that holds it.
    #[inline]
    pub fn append_field(&self, id: SpecId, words: &mut Words) {
        if self.is_short() {
            return append_head(words, id, SHORT, self.values[0], self.expiry);
        }
        let values = &self.values[..self.count_values()];
        append_head(words, id, LONG, values.len() as u64, self.expiry);
        words.extend(values.iter().copied().map(Word::new));
    }
}

#[inline]
fn append_head(words: &mut Words, id: SpecId, kind: u64, payload: u64, expiry: Micros) {
    words.push(Word::new(id.0 << ID_SHIFT | kind << KIND_SHIFT | payload));
    words.push(Word::new(expiry));
}

/// Appends a ring field with no entries.
pub(super) fn append_ring(words: &mut Words, id: SpecId, layout: RingLayout) {
    append_head(words, id, RING, layout.to_bits(), 0);
    words.extend((0..layout.count_words()).map(|_| Word::new(0)));
}

/// The time from `now` until `expiry`, on the clock that `id` follows; negative once it has passed.
#[inline(always)]
pub(in crate::store) fn get_time_left(id: SpecId, expiry: Micros, now: Now) -> i64 {
    let now = if id.follows_wall_clock() {
        now.wall
    } else {
        now.monotonic
    };
    expiry.wrapping_sub(now) as i64
}

#[derive(Clone, Copy)]
pub(in crate::store) struct Field<'a> {
    tag: u64,
    /// At least [`HEAD_WORDS`].
    pub words: &'a [Word],
}

impl<'a> Field<'a> {
    /// The field at the start of `words`. `None` at the end, or if it is malformed.
    #[inline(always)]
    pub fn parse(words: &'a [Word]) -> Option<Self> {
        let tag = words.first()?.load(Relaxed);
        let body_words = match tag >> KIND_SHIFT & 3 {
            SHORT => 0,
            LONG => (tag & MAX_PAYLOAD) as usize,
            RING => RingLayout::from_bits(tag & MAX_PAYLOAD).count_words(),
            _ => return None,
        };
        let words = words.get(..HEAD_WORDS + body_words)?;
        Some(Self { tag, words })
    }

    #[inline(always)]
    pub fn iter(mut words: &'a [Word]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let field = Self::parse(words)?;
                words = &words[field.words.len()..];
                Some(field)
            },
        )
    }

    #[inline(always)]
    pub fn get_id(self) -> SpecId {
        SpecId(self.tag >> ID_SHIFT)
    }

    #[inline(always)]
    pub fn get_expiry(self) -> Micros {
        self.words[1].load(Relaxed) & MAX_TIME
    }

    #[inline(always)]
    pub fn get_time_left(self, now: Now) -> i64 {
        get_time_left(self.get_id(), self.get_expiry(), now)
    }

    #[inline(always)]
    pub fn get_ring_layout(self) -> Option<RingLayout> {
        (self.get_kind() == RING).then(|| RingLayout::from_bits(self.tag & MAX_PAYLOAD))
    }

    #[inline(always)]
    pub fn read_scalar(self) -> Scalar {
        if self.get_kind() == SHORT {
            return Scalar::new(self.get_expiry(), self.tag & MAX_PAYLOAD);
        }
        let read = |index: usize| {
            self.words
                .get(HEAD_WORDS + index)
                .map_or(0, |it: &Word| it.load(Relaxed))
        };
        Scalar {
            expiry: self.get_expiry(),
            values: [read(0), read(1), read(2), read(3)],
        }
    }

    /// Overwrites the field with `scalar`. False, with nothing written, if it does not fit.
    #[inline(always)]
    pub fn try_write_scalar(self, scalar: &Scalar, writer: Writer) -> bool {
        let value_words = &self.words[HEAD_WORDS..];
        writer.checkpoint();
        match self.get_kind() {
            SHORT if scalar.is_short() => {
                writer.write(&self.words[0], self.tag & !MAX_PAYLOAD | scalar.values[0]);
            }
            LONG if scalar.count_values() <= value_words.len() => {
                for (word, value) in value_words.iter().zip(scalar.values) {
                    writer.write(word, value);
                }
            }
            _ => return false,
        }
        writer.write(&self.words[1], scalar.expiry);
        true
    }

    #[inline(always)]
    fn get_kind(self) -> u64 {
        self.tag >> KIND_SHIFT & 3
    }
}
