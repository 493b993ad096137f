//! A segment as a [`KeyTable`].

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use siphasher::sip128::SipHasher13;

use super::address::Address;
use super::area::load;
use super::header::NamespaceHeader;
use super::layout::{Digest, RecordId, RecordKind, area, control, namespace};
use super::lock::{LockTimeout, LockedShard, Waiter};
use super::locked::LockedShards;
use super::rebuild::Expiry;
use super::saver;
use super::segment::Segment;
use super::shard::Shard;
use crate::clock;
use crate::error::{Error, ErrorCode, Result};
use crate::store::arity::Arity;
use crate::store::capacity::SlotPlan;
use crate::store::key::HashedKey;
use crate::store::memory::Memory;
use crate::store::namespace::{Namespace, NamespaceMap};
use crate::store::record::{Word, Words};
use crate::store::sweep::Sweeper;
use crate::store::table::{CallTime, KeyTable};
use crate::time::{MILLISECOND, Micros, Now, SECOND};

/// A shard that any process has swept this recently is skipped.
const MIN_SWEEP_INTERVAL: Micros = 30 * SECOND;
/// A limit that holds `max_keys` keys is not counted again for this long.
const RECOUNT_INTERVAL: Micros = 10 * MILLISECOND;

/// One store's use of a segment, in one process.
pub(super) struct SegmentTable {
    pub segment: Arc<Segment>,
    pub address: Address,
    pub waiter: Waiter,
    pub max_keys: u64,
    /// The ceiling of one shard, in bytes.
    pub shard_ceiling: u64,
    /// Takes the counts that the segment has no space for.
    pub fallback: Arc<Memory>,
    pub namespaces: NamespaceMap<ShmNamespace>,
}

/// What a process keeps about one limit in a segment.
pub(super) struct ShmNamespace {
    pub id: Digest,
    pub sweeper: Sweeper,
    /// How many keys this process may add before it counts the limit's keys again.
    pub key_allowance: AtomicU64,
    /// Until then, by the process's clock, the limit is taken to hold `max_keys` keys.
    full_until: AtomicU64,
}

#[derive(Clone, Copy)]
pub(in crate::store) struct Location<'a> {
    pub(super) namespace: &'a Namespace,
    pub(super) shm_namespace: &'a ShmNamespace,
    pub(super) id: RecordId,
    pub(super) shard: usize,
}

impl SegmentTable {
    #[inline(always)]
    pub fn get_namespace(&self, namespace: &Namespace) -> &ShmNamespace {
        self.namespaces.get_or_create(namespace, || {
            let digest =
                SipHasher13::new_with_keys(namespace.owner, 0).hash(namespace.name.as_bytes());
            ShmNamespace {
                id: Digest(digest.h1, digest.h2),
                sweeper: Sweeper::default(),
                key_allowance: AtomicU64::new(0),
                full_until: AtomicU64::new(0),
            }
        })
    }

    /// The id of the overflow slot of the key at `location`. It is in the key's shard.
    pub fn get_slot_id(&self, location: &Location, plan: SlotPlan) -> RecordId {
        let region = &self.segment.region;
        let hash = region
            .digest(
                location.shm_namespace.id,
                &plan.get_slot_index(location.id.0).to_le_bytes(),
            )
            .0;
        let shard_width = u64::MAX / region.geometry.shard_count as u64;
        RecordId::new(
            Digest(hash, location.shard as u64 * shard_width + shard_width / 2),
            RecordKind::OverflowSlot,
        )
    }

    /// Whether the limit at `location`, which has `shard_keys` in the shard that the caller holds,
    /// has fewer than `max_keys` in all. Each process adds only a small part of what is left before
    /// it counts again, so together they can pass the bound only slightly.
    pub fn is_below_max_keys(&self, location: &Location, shard_keys: u64) -> bool {
        let (limit, region) = (location.shm_namespace, &self.segment.region);
        if limit.key_allowance.load(Relaxed) > 0 {
            return true;
        }
        let now = clock::now().monotonic;
        if now < limit.full_until.load(Relaxed) {
            return false;
        }
        let count_keys = |index| match (index != location.shard)
            .then(|| region.try_lock(index))
            .flatten()
        {
            Some(shard) => shard
                .find_header(limit.id)
                .map_or(0, |it| it.get_count(namespace::KEY_COUNT)),
            // Keys spread evenly, so a busy shard has about as many as this one.
            None => shard_keys,
        };
        let keys_left = self
            .max_keys
            .saturating_sub((0..region.geometry.shard_count).map(count_keys).sum());
        limit.key_allowance.store(keys_left / 64, Relaxed);
        limit.full_until.store(
            if keys_left == 0 {
                now + RECOUNT_INTERVAL
            } else {
                0
            },
            Relaxed,
        );
        keys_left > 0
    }

    pub fn get_expiry(&self, limit: &ShmNamespace, now: Option<Now>) -> Expiry {
        Expiry::new(self.shard_ceiling, Some((limit.id, now)))
    }

    pub fn lock_shard(&self, index: usize) -> Result<LockedShard<'_>> {
        self.waiter
            .lock(&self.segment.region, index)
            .map_err(|timeout| self.describe_timeout(timeout))
    }

    /// Removes expired records from `shard`, and returns the number of keys that `limit` lost.
    pub fn sweep_shard(
        &self,
        shard: &mut Shard,
        limit: &ShmNamespace,
        expiry: Expiry,
    ) -> Result<usize> {
        let removed_count = shard.sweep(expiry);
        limit.full_until.store(0, Relaxed);
        self.check_damage(shard)?;
        removed_count.map_err(|_| {
            let message = format!("the file system of {} is full", self.address.describe());
            Error::store(ErrorCode::StoreFull, message)
        })
    }

    /// Fails if an impossible value was read from `shard`, which then starts empty.
    #[inline(always)]
    pub fn check_damage(&self, shard: &mut Shard) -> Result<()> {
        if shard.journal.is_damaged() {
            return Err(self.repair(shard));
        }
        Ok(())
    }

    /// Calls `read` with the limit's header in each shard that can be locked.
    pub fn read_headers(
        &self,
        namespace: &Namespace,
        mut read: impl FnMut(&Shard, NamespaceHeader),
    ) {
        let (id, region) = (self.get_namespace(namespace).id, &self.segment.region);
        for index in 0..region.geometry.shard_count {
            let (locked, mut unlocked) = (self.lock_shard(index), Shard::new(region, index));
            // A shard that a stopped process holds is read as it is.
            let shard = locked.as_deref().unwrap_or_else(|_| {
                unlocked.load_area();
                &unlocked
            });
            shard.find_header(id).inspect(|header| read(shard, *header));
        }
    }

    /// The record of the key at `location` at its shard's last commit, read without the lock.
    pub fn read_committed(&self, location: &Location) -> Option<Words> {
        let shard = Shard::new(&self.segment.region, location.shard);
        let read = |word: &Word| shard.journal.read_committed(word);
        let read_record = || {
            let area = shard.get_area(shard.get_active_number(), read).ok()?;
            let record = area.find(location.id, read).ok()?.or_else(|| {
                let header_id =
                    RecordId::new(location.shm_namespace.id, RecordKind::NamespaceHeader);
                let header = area.find(header_id, read).ok()??;
                let plan = SlotPlan::from_bits(read(header.get_body().get(namespace::SLOT_PLAN)?))?;
                area.find(self.get_slot_id(location, plan), read).ok()?
            })?;
            Some(Vec::from_iter(record.get_body().iter().map(read)))
        };
        // The holder may resume at any moment, so only two equal readings are believed.
        let mut readings = std::iter::repeat_with(read_record).take(8);
        let mut previous = readings.next()?;
        let stable =
            readings.find(|reading| std::mem::replace(&mut previous, reading.clone()) == *reading);
        Some(stable??.into_iter().map(Word::new).collect())
    }

    pub fn describe_timeout(&self, _: LockTimeout) -> Error {
        let message = format!(
            "another process has kept {} locked for over timeout={:?}; it may be stopped",
            self.address.describe(),
            self.waiter.timeout
        );
        Error::store(ErrorCode::StoreTimeout, message)
    }

    #[cold]
    fn repair(&self, shard: &mut Shard) -> Error {
        shard.empty();
        let message = format!(
            "something else has written to {}; the counts in the damaged part start from zero",
            self.address.describe()
        );
        Error::store(ErrorCode::StoreDamaged, message)
    }

    /// Sweeps shard `index` if it is free and `should_sweep` says so. Returns the records scanned.
    fn try_sweep(
        &self,
        index: usize,
        limit: &ShmNamespace,
        expiry: Expiry,
        should_sweep: impl Fn(&Shard) -> bool,
    ) -> usize {
        let region = &self.segment.region;
        let shard = (index < region.geometry.shard_count)
            .then(|| region.try_lock(index))
            .flatten();
        let Some(mut shard) = shard
            .filter(|shard| should_sweep(shard) && load(&shard.control[control::DAMAGED]) == 0)
        else {
            return 0;
        };
        let record_count = shard.area.get(area::RECORD_COUNT);
        // Damage is reported by the next call on the shard, and a full file system by the next write.
        let _ = shard.sweep(expiry);
        limit.full_until.store(0, Relaxed);
        record_count
    }

    #[cold]
    fn sweep_due_shards(&self, location: Location, time: CallTime) {
        let (limit, now) = (location.shm_namespace, time.now);
        let is_due = |shard: &Shard| {
            shard.find_header(limit.id).is_some_and(|header| {
                load(&header.words[namespace::SWEPT_AT]).abs_diff(now.monotonic)
                    >= MIN_SWEEP_INTERVAL
            })
        };
        let expiry = self.get_expiry(limit, Some(now));
        limit.sweeper.sweep_due_shards(now, false, |index| {
            self.try_sweep(index, limit, expiry, is_due)
        });
        self.fallback.sweep_idle(
            location.namespace,
            time.is_override.then_some(now.monotonic),
        );
        self.segment.maintain();
    }
}

impl KeyTable for SegmentTable {
    type Location<'a> = Location<'a>;
    type Locked<'a, A: Arity> = LockedShards<'a, A>;

    #[inline(always)]
    fn locate<'a>(&'a self, namespace: &'a Namespace, key: &[u8], _: HashedKey) -> Location<'a> {
        let (shm_namespace, region) = (self.get_namespace(namespace), &self.segment.region);
        let id = RecordId::new(region.digest(shm_namespace.id, key), RecordKind::Key);
        let shard = region.geometry.get_shard_index(id);
        Shard::new(region, shard).prefetch(id);
        Location {
            namespace,
            shm_namespace,
            id,
            shard,
        }
    }

    #[inline(always)]
    fn read_clock(&self) -> Now {
        self.segment.region.read_clock()
    }

    #[inline(always)]
    fn sweep_if_due(&self, location: Location, time: CallTime) {
        if location.shm_namespace.sweeper.is_due(time.now) {
            self.sweep_due_shards(location, time);
        }
    }

    fn reclaim(&self, location: Location, time: CallTime) {
        let limit = location.shm_namespace;
        let expiry = Expiry {
            grace: 0,
            ..self.get_expiry(limit, Some(time.now))
        };
        limit.sweeper.reclaim(time.now, location.shard, |index| {
            self.try_sweep(index, limit, expiry, |_| true)
        });
    }

    #[inline(always)]
    fn select<'t: 'a, 'a, A: Arity>(
        &'t self,
        locations: &'a [Location<'t>],
    ) -> LockedShards<'a, A> {
        LockedShards::new(self, locations)
    }

    fn clear(&self, namespace: &Namespace) -> Result<()> {
        let limit = self.get_namespace(namespace);
        let expiry = Expiry {
            clears_caller: true,
            ..self.get_expiry(limit, None)
        };
        for index in 0..self.segment.region.geometry.shard_count {
            let mut shard = self.lock_shard(index)?;
            if let Some(header) = shard.find_header(limit.id) {
                header.words[namespace::GENERATION].fetch_add(1 << 16, Relaxed);
                header
                    .get_counters()
                    .iter()
                    .for_each(|counter| counter.store(0, Relaxed));
                shard.find_denied_keys(header).inspect(|keys| keys.clear());
                self.sweep_shard(&mut shard, limit, expiry)?;
            }
        }
        if self.segment.saver.is_some() {
            saver::request_snapshot(&self.segment.region);
            self.segment.start_saving();
        }
        Ok(())
    }
}
