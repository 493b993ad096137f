//! A short-lived cache of denials, so that a flood on one key does not reach the server.
//!
//! It stores the states that a denied call read, and evaluates later calls against them. The table
//! is direct-mapped: an insert replaces a colliding entry.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::client::lock;
use super::decode::{Snapshot, StepReply};
use crate::store::arity::Many;
use crate::store::evaluate::{self, Effect};
use crate::store::operation::{Decisions, LimitCheck, Mode};
use crate::time::{Micros, Now, micros};

const TTL: Duration = Duration::from_millis(100);
const BUCKET_COUNT: usize = 4096;

pub(super) struct DenialCache {
    buckets: Box<[Mutex<Bucket>]>,
    hasher: ahash::RandomState,
    /// Incremented by each invalidation.
    epoch: AtomicU64,
}

#[derive(Default)]
struct Bucket {
    entry: Option<Box<CacheEntry>>,
    /// A reply requested before this epoch may predate a reset or a refund.
    valid_from: u64,
}

/// One key's state, as a denied call read it.
struct CacheEntry {
    redis_key: String,
    snapshot: Snapshot,
    cost: u64,
    /// The store's time in the reply.
    now: Micros,
    /// The store read `now` between `requested_at` and `replied_at`.
    requested_at: Instant,
    replied_at: Instant,
}

/// The time and epoch at which a call started.
#[derive(Clone, Copy)]
pub(super) struct RequestStart {
    at: Instant,
    epoch: u64,
}

impl DenialCache {
    pub fn new() -> Self {
        Self {
            buckets: (0..BUCKET_COUNT).map(|_| Mutex::default()).collect(),
            hasher: ahash::RandomState::new(),
            epoch: AtomicU64::new(0),
        }
    }

    pub fn start_request(&self, at: Instant) -> RequestStart {
        let epoch = self.epoch.load(Relaxed);
        RequestStart { at, epoch }
    }

    /// Returns the decisions and the cached states if those suffice to deny the call.
    pub fn get(
        &self,
        mode: Mode,
        checks: &[LimitCheck],
        redis_keys: &[String],
        at: Instant,
    ) -> Option<(Decisions, SmallVec<[Snapshot; 2]>)> {
        let mut cached = SmallVec::<[Option<Snapshot>; 2]>::new();
        let mut denied_at = None;
        for (check, redis_key) in checks.iter().zip(redis_keys) {
            let bucket = lock(self.get_bucket(redis_key));
            let entry = bucket.entry.as_ref().filter(|entry| {
                at < entry.requested_at + TTL
                    && entry.redis_key == *redis_key
                    && entry.snapshot.rule == *check.rule
                    && (check.cost == entry.cost
                        || entry
                            .snapshot
                            .has_exact_wait(Now::fixed(entry.now), check.cost))
            });
            if let Some(entry) = entry.filter(|_| !check.handle.shadow) {
                // The denial must hold at the upper bound of the store's time. Waits are computed
                // from the lower bound, so that they are never too short.
                let time_since =
                    |instant| entry.now + micros(at.saturating_duration_since(instant));
                if entry.snapshot.compute_wait(
                    Now::fixed(time_since(entry.requested_at)),
                    check.cost.min(entry.cost),
                ) > 0
                {
                    denied_at = Some(time_since(entry.replied_at));
                }
            }
            cached.push(entry.map(|entry| entry.snapshot.clone()));
        }
        let now = denied_at?;
        let or_empty = |(cached, check): (Option<_>, &LimitCheck)| {
            cached.unwrap_or_else(|| Snapshot::empty(check.rule))
        };
        let mut snapshots: SmallVec<[_; 2]> =
            cached.into_iter().zip(checks).map(or_empty).collect();
        let now = Now::fixed(now);
        let effects = evaluate::plan::<Many>(mode, checks, &snapshots, now, false);
        // A ban has to be started on the server.
        let changes_nothing = effects.iter().all(|effect| *effect == Effect::None);
        changes_nothing
            .then(|| evaluate::apply::<Many>(checks, &mut snapshots, now, &effects, false))
            .map(|decisions| (decisions, snapshots))
    }

    /// Caches the states that a denied call read.
    pub fn insert(
        &self,
        reply: StepReply,
        checks: &[LimitCheck],
        redis_keys: &[String],
        request_start: RequestStart,
    ) {
        let replied_at = Instant::now();
        for ((snapshot, check), redis_key) in
            reply.snapshots.into_iter().zip(checks).zip(redis_keys)
        {
            let mut bucket = lock(self.get_bucket(redis_key));
            if bucket.valid_from <= request_start.epoch {
                bucket.entry = Some(Box::new(CacheEntry {
                    redis_key: redis_key.clone(),
                    snapshot,
                    cost: check.cost,
                    now: reply.now,
                    requested_at: request_start.at,
                    replied_at,
                }));
            }
        }
    }

    /// Removes the entry of a key that was just charged, for example at a lower cost.
    pub fn remove(&self, redis_key: &str) {
        lock(self.get_bucket(redis_key))
            .entry
            .take_if(|entry| entry.redis_key == redis_key);
    }

    /// Removes the entry of a key that may have gained capacity, and rejects replies in flight.
    pub fn invalidate(&self, redis_key: &str) {
        self.invalidate_bucket(self.get_bucket(redis_key));
    }

    pub fn invalidate_all(&self) {
        self.buckets
            .iter()
            .for_each(|bucket| self.invalidate_bucket(bucket));
    }

    fn invalidate_bucket(&self, bucket: &Mutex<Bucket>) {
        let mut bucket = lock(bucket);
        bucket.entry = None;
        bucket.valid_from = self.epoch.fetch_add(1, Relaxed) + 1;
    }

    fn get_bucket(&self, redis_key: &str) -> &Mutex<Bucket> {
        &self.buckets[self.hasher.hash_one(redis_key) as usize % BUCKET_COUNT]
    }
}
