//! What the table holds for a key, in 16 bytes.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use crate::rule::SpecId;
use crate::store::capacity::ENTRY_BYTES;
use crate::store::record::{self, Field, Record, Scalar, Word, Words};
use crate::time::{Micros, Now};

/// What the allocator adds to a block, on average.
const BLOCK_OVERHEAD: u64 = 16;

pub(super) enum Slot {
    /// A record of one single-value field, whose id is the table's `packed_id`.
    Packed {
        expiry: Time,
        value: u64,
    },
    Record(Block),
}

const _: () = assert!(size_of::<Slot>() == 16);

/// A time in seven bytes, which leaves one for the slot's tag.
#[derive(Clone, Copy)]
pub(super) struct Time([u8; 7]);

impl Time {
    #[inline(always)]
    pub fn new(time: Micros) -> Self {
        let [bytes @ .., _] = time.to_le_bytes();
        Self(bytes)
    }

    #[inline(always)]
    pub fn get(self) -> Micros {
        let mut bytes = [0; 8];
        bytes[..7].copy_from_slice(&self.0);
        Micros::from_le_bytes(bytes)
    }
}

impl Slot {
    #[inline]
    pub fn new(words: &[Word], packed_id: SpecId) -> Self {
        let is_packable = |field: &Field| {
            field.get_id() == packed_id
                && field.words.len() == words.len()
                && field.get_ring_layout().is_none()
        };
        let scalar = Field::parse(words)
            .filter(is_packable)
            .map(Field::read_scalar);
        scalar
            .and_then(Self::pack)
            .unwrap_or_else(|| Self::Record(Block::copy(words)))
    }

    #[inline(always)]
    pub fn pack(scalar: Scalar) -> Option<Self> {
        scalar.has_single_value().then(|| Self::Packed {
            expiry: Time::new(scalar.expiry),
            value: scalar.values[0],
        })
    }

    #[inline(always)]
    pub fn open(&self, packed_id: SpecId, base_generation: u32) -> Record<'_> {
        match self {
            Self::Packed { expiry, value } => {
                let mut words = Words::new();
                Scalar::new(expiry.get(), *value).append_field(packed_id, &mut words);
                Record::from_words(words, base_generation)
            }
            Self::Record(block) => Record::open(block.get_words(), None, base_generation),
        }
    }

    /// The time until it has expired; negative once it has.
    #[inline]
    pub fn get_time_left(&self, packed_id: SpecId, now: Now) -> i64 {
        match self {
            Self::Packed { expiry, .. } => record::get_time_left(packed_id, expiry.get(), now),
            Self::Record(block) => record::get_record_time_left(block.get_words(), now),
        }
    }

    #[inline]
    pub fn count_bytes(&self) -> u64 {
        match self {
            Self::Packed { .. } => ENTRY_BYTES,
            Self::Record(block) => {
                ENTRY_BYTES + BLOCK_OVERHEAD + size_of_val(block.get_words()) as u64
            }
        }
    }
}

/// A `Box<[Word]>` in 12 bytes.
#[repr(C, packed(4))]
pub(super) struct Block {
    length: u32,
    pointer: NonNull<Word>,
}

#[expect(unsafe_code, reason = "a boxed slice would make every slot 24 bytes")]
mod block {
    use super::{Block, NonNull, Relaxed, Word};

    // SAFETY: a block owns its words, as the box that it was made from did.
    unsafe impl Send for Block {}
    // SAFETY: shared access gives only shared references to atomics.
    unsafe impl Sync for Block {}

    impl Block {
        pub fn copy(words: &[Word]) -> Self {
            let length = u32::try_from(words.len()).expect("a record is far below 32 GiB");
            let copy: Box<[Word]> = words.iter().map(|it| Word::new(it.load(Relaxed))).collect();
            let pointer = NonNull::from(Box::leak(copy)).cast();
            Self { length, pointer }
        }

        #[inline(always)]
        pub fn get_words(&self) -> &[Word] {
            // SAFETY: `pointer` and `length` are those of a live allocation that `self` owns.
            unsafe { self.get_raw_slice().as_ref() }
        }

        #[inline(always)]
        fn get_raw_slice(&self) -> NonNull<[Word]> {
            NonNull::slice_from_raw_parts(self.pointer, self.length as usize)
        }
    }

    impl Drop for Block {
        fn drop(&mut self) {
            // SAFETY: this is the box that `copy` leaked, and nothing borrows it any more.
            drop(unsafe { Box::from_raw(self.get_raw_slice().as_ptr()) });
        }
    }
}
