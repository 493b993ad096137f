//! One of dashmap's shards, locked: what sweeping in steps needs beyond its usual API.
#![expect(
    unsafe_code,
    reason = "hashbrown's raw table can be walked only through raw buckets"
)]

use dashmap::{DashMap, RwLockWriteGuard, SharedValue};
use hashbrown::raw::RawTable;

use super::slot::Slot;
use crate::store::key::{HashedKey, Key, KeyHasher};

pub(super) type Map = DashMap<Key, Slot, ahash::RandomState>;

pub(super) struct Shard<'a>(RwLockWriteGuard<'a, RawTable<(Key, SharedValue<Slot>)>>);

impl<'a> Shard<'a> {
    #[inline(always)]
    pub fn lock(map: &'a Map, index: usize) -> Self {
        Self(map.shards()[index].write())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn get(&self, HashedKey { key, hash }: HashedKey) -> Option<&Slot> {
        #[cfg(target_arch = "x86_64")]
        self.prefetch(hash);
        self.0
            .get(hash, |(stored, _)| *stored == key)
            .map(|(_, slot)| slot.get())
    }

    #[inline(always)]
    pub fn get_mut(&mut self, HashedKey { key, hash }: HashedKey) -> Option<&mut Slot> {
        #[cfg(target_arch = "x86_64")]
        self.prefetch(hash);
        self.0
            .get_mut(hash, |(stored, _)| *stored == key)
            .map(|(_, slot)| slot.get_mut())
    }

    /// A key mostly sits at or next to its hash's first bucket. Fetching that while the control
    /// bytes load makes a large table cost one cache miss, not two in turn.
    #[inline(always)]
    #[cfg(target_arch = "x86_64")]
    fn prefetch(&self, hash: u64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let index = hash as usize & (self.0.buckets() - 1);
        let bucket = self.0.data_end().as_ptr().wrapping_sub(index + 1);
        // SAFETY: a prefetch never faults, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(bucket.cast()) };
    }

    /// Returns the slot that `slot` replaces.
    #[inline]
    pub fn put(&mut self, key: HashedKey, slot: Slot, hasher: &KeyHasher) -> Option<Slot> {
        if let Some(stored) = self.get_mut(key) {
            return Some(std::mem::replace(stored, slot));
        }
        let entry = (key.key, SharedValue::new(slot));
        self.0
            .insert(key.hash, entry, |(key, _)| hasher.rehash(*key).hash);
        None
    }

    /// Removes the entries that `should_remove`, and shrinks the table if few are left.
    pub fn remove_all(
        &mut self,
        hasher: &KeyHasher,
        mut should_remove: impl FnMut(Key, &Slot) -> bool,
    ) {
        // SAFETY: the table is locked and outlives the iterator; it is not resized meanwhile, and
        // erasing a bucket that the iterator has yielded is allowed.
        unsafe {
            for bucket in self.0.iter() {
                let (key, slot) = bucket.as_ref();
                if should_remove(*key, slot.get()) {
                    self.0.erase(bucket);
                }
            }
        }
        let kept = self.len();
        if kept < self.0.buckets() / 8 || kept == 0 {
            self.0
                .shrink_to(2 * kept, |(key, _)| hasher.rehash(*key).hash);
        }
    }
}
