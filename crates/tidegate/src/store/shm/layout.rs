//! Where everything lies in a segment. Any change here needs a new [`VERSION`].
//!
//! A segment is a sparse array of 64-bit words: a header, a control block for each shard, and two
//! *areas* for each shard. One area is active, and holds a hash index followed by records; only its
//! start is backed by memory. All zeros is an empty shard.

pub(super) const VERSION: u64 = 2;
pub(super) const MAGIC: u64 = u64::from_le_bytes(*b"tidegate");

pub(super) const WORD_BYTES: u64 = 8;
pub(super) const PAGE_WORDS: usize = 512;
pub(super) const HEADER_WORDS: usize = 16;
pub(super) const CONTROL_WORDS: usize = 256;
/// A shard is added for each this many bytes of the ceiling.
const SHARD_BYTES: u64 = 256 << 10;
const MAX_AREA_WORDS: u64 = 1 << OFFSET_BITS;

pub(super) mod header {
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    /// The shard count, over the words of an area (32 bits).
    pub const GEOMETRY: usize = 2;
    /// Two words.
    pub const SECRET: usize = 3;
    /// Unix microseconds less the kernel's monotonic ones, when the segment was created.
    pub const CLOCK_OFFSET: usize = 5;
    /// Of the words before it, which never change.
    pub const CHECKSUM: usize = 6;
    pub const OWNER_COUNT: usize = 7;
    /// The owner id of the process that is writing the state file, or 0.
    pub const SAVER: usize = 8;
    /// The length of the state file if it can be appended to, or 0.
    pub const SAVED_BYTES: usize = 9;
    /// Its length when it was last written whole.
    pub const SNAPSHOT_BYTES: usize = 10;
    /// Set when records were deleted that the state file holds.
    pub const NEEDS_SNAPSHOT: usize = 11;
}

pub(super) mod control {
    pub const LOCK: usize = 0;
    pub const JOURNAL_LENGTH: usize = 1;
    /// Set from when an impossible value is found in the shard until it has been emptied.
    pub const DAMAGED: usize = 2;
    /// 0 or 1.
    pub const ACTIVE_AREA: usize = 3;
    /// The bytes that the file system's free space allows the shard, or 0 for no bound.
    pub const SPACE_LIMIT: usize = 4;
    /// Set while a record has a change that the state file lacks.
    pub const UNSAVED: usize = 5;
    pub const DENIED_TABLE_COUNT: usize = 6;
    /// A descriptor for each area.
    pub const AREAS: usize = 8;
    /// Pairs of words, to the end of the block.
    pub const JOURNAL: usize = 24;
}

/// The descriptor of an area.
pub(super) mod area {
    pub const WORDS: usize = 8;
    /// The words that are backed by memory.
    pub const BACKED_WORDS: usize = 0;
    pub const INDEX_CAPACITY: usize = 1;
    pub const RECORD_COUNT: usize = 2;
    /// The offset of the next record.
    pub const END: usize = 3;
    /// The words of the records that the index refers to.
    pub const LIVE_WORDS: usize = 4;
    /// The part of those that is overflow slots.
    pub const OVERFLOW_WORDS: usize = 5;
    /// The bytes set aside for the overflow slots of all namespaces.
    pub const RESERVED_BYTES: usize = 6;
}

/// The body of a namespace's header: one limit's presence in one shard.
pub(super) mod namespace {
    /// Two words.
    pub const ID: usize = 0;
    pub const KEY_COUNT: usize = 2;
    pub const KEY_WORDS: usize = 3;
    /// If its last write had a time of its own, that time plus 1, and the segment's time then.
    pub const OVERRIDE_TIME: usize = 4;
    pub const OVERRIDE_SEEN_AT: usize = 5;
    pub const GENERATION: usize = 6;
    pub const DENIED_TABLE: usize = 7;
    /// Six words: allowed, denied, would deny, evictions, store errors, overflows.
    pub const COUNTS: usize = 8;
    /// By its own time.
    pub const SWEPT_AT: usize = 14;
    pub const SLOT_PLAN: usize = 15;
    pub const WORDS: usize = 16;
}

/// A record starts with its [`RecordId`], whose second word also has the offset of its namespace's header.
pub(super) const RECORD_HEAD_WORDS: usize = 2;
const OFFSET_BITS: u32 = 27;
pub(super) const OFFSET_MASK: u64 = (1 << OFFSET_BITS) - 1;
pub(super) const MAX_RECORD_WORDS: usize = (1 << 20) - 1;

/// The 128 bits by which a namespace or a key is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::store) struct Digest(pub u64, pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RecordKind {
    Key,
    OverflowSlot,
    NamespaceHeader,
    DeniedTable,
}

/// The first word of a digest, which gives the index position; then the top 35 bits of the second,
/// which give the shard, over the kind (2 bits) and 27 zeros.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct RecordId(pub u64, pub u64);

impl RecordId {
    #[inline(always)]
    pub fn new(digest: Digest, kind: RecordKind) -> Self {
        let shift = OFFSET_BITS + 2;
        Self(
            digest.0,
            digest.1 >> shift << shift | (kind as u64) << OFFSET_BITS,
        )
    }

    #[inline(always)]
    pub fn get_kind(self) -> RecordKind {
        use RecordKind::{DeniedTable, Key, NamespaceHeader, OverflowSlot};
        [Key, OverflowSlot, NamespaceHeader, DeniedTable][(self.1 >> OFFSET_BITS & 3) as usize]
    }
}

/// An entry of the index, or 0: a record's offset (27 bits), its words (20), the low bits of its id
/// (15), and two flags.
#[derive(Clone, Copy)]
pub(super) struct IndexEntry(pub u64);

impl IndexEntry {
    /// The record belongs in the state file.
    pub const PERSISTENT: u64 = 1;
    /// The state file lacks its last change.
    pub const UNSAVED: u64 = 2;
    const TAG_MASK: u64 = 0x7FFF << 2;

    #[inline]
    pub fn new(id: RecordId, offset: usize, word_count: usize, flags: u64) -> Self {
        Self((offset as u64) << 37 | (word_count as u64) << 17 | id.0 & Self::TAG_MASK | flags)
    }

    #[inline(always)]
    pub fn may_hold(self, id: RecordId) -> bool {
        (self.0 ^ id.0) & Self::TAG_MASK == 0
    }

    #[inline(always)]
    pub fn get_offset(self) -> usize {
        (self.0 >> 37) as usize
    }

    #[inline(always)]
    pub fn get_word_count(self) -> usize {
        (self.0 >> 17) as usize & MAX_RECORD_WORDS
    }

    #[inline(always)]
    pub fn get_flags(self) -> u64 {
        self.0 & 3
    }
}

/// How a segment is divided. It is fixed when the segment is created.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Geometry {
    pub shard_count: usize,
    pub area_words: usize,
}

impl Geometry {
    pub fn count_shards(ceiling: u64) -> usize {
        (ceiling / SHARD_BYTES).clamp(1, crate::store::sweep::MAX_SHARDS as u64) as usize
    }

    /// Areas that together can grow to `capacity` bytes.
    pub fn new(shard_count: usize, capacity: u64) -> Self {
        let words = (capacity / WORD_BYTES / shard_count as u64).min(MAX_AREA_WORDS) as usize;
        let area_words = words.next_multiple_of(PAGE_WORDS);
        Self {
            shard_count,
            area_words,
        }
    }

    /// `None` if no segment has this geometry.
    pub fn from_bits(bits: u64) -> Option<Self> {
        let (shard_count, area_words) = ((bits >> 32) as usize, bits as u32 as usize);
        let is_valid = (1..=crate::store::sweep::MAX_SHARDS).contains(&shard_count)
            && (1..=MAX_AREA_WORDS as usize).contains(&area_words)
            && area_words.is_multiple_of(PAGE_WORDS);
        is_valid.then_some(Self {
            shard_count,
            area_words,
        })
    }

    pub fn to_bits(self) -> u64 {
        (self.shard_count as u64) << 32 | self.area_words as u64
    }

    /// The words of the header and the control blocks, which are always backed by memory.
    #[inline(always)]
    pub fn count_fixed_words(self) -> usize {
        (HEADER_WORDS + self.shard_count * CONTROL_WORDS).next_multiple_of(PAGE_WORDS)
    }

    #[inline(always)]
    pub fn get_area_start(self, shard: usize, area: usize) -> usize {
        self.count_fixed_words() + (2 * shard + area) * self.area_words
    }

    pub fn count_bytes(self) -> u64 {
        self.get_area_start(self.shard_count, 0) as u64 * WORD_BYTES
    }

    /// The most bytes that its records can take.
    pub fn get_capacity(self) -> u64 {
        (self.shard_count * self.area_words) as u64 * WORD_BYTES
    }

    /// One shard's part of `ceiling`. One more part is left for a shard that is being rebuilt.
    pub fn get_shard_ceiling(self, ceiling: u64) -> u64 {
        let fixed_bytes = self.count_fixed_words() as u64 * WORD_BYTES;
        ceiling.min(self.get_capacity()).saturating_sub(fixed_bytes) / (self.shard_count as u64 + 1)
    }

    #[inline(always)]
    pub fn get_shard_index(self, id: RecordId) -> usize {
        spread(id.1 >> 32 << 32, self.shard_count)
    }
}

/// Spreads `hash` evenly over `0..count`.
#[inline(always)]
pub(super) fn spread(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}
