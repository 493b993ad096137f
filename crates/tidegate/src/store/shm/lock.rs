//! A shard's lock, which outlives a holder that dies and gives up on one that is stopped.
//!
//! The lock is one word: the holder's owner id (0 if free) over a count of turns. Taking it is one
//! compare-and-swap, and releasing it one store. It is not a pthread mutex because those differ
//! between C libraries and keep pointers in the segment, which could not be checked.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::layout::control;
use super::region::Region;
use super::shard::Shard;
use crate::store::options::AroundWait;
use crate::store::sweep::MAX_SHARDS;

const TURN_BITS: u32 = 24;
const TURNS: u64 = (1 << TURN_BITS) - 1;
#[cfg(target_os = "linux")]
pub(super) const MAX_OWNER_ID: u64 = u64::MAX >> TURN_BITS;

/// About as long as a few decisions take.
const SPINS: usize = 100;
const MIN_SLEEP: Duration = Duration::from_micros(20);
const MAX_SLEEP: Duration = Duration::from_millis(1);

/// A shard that this thread holds. Dropping it undoes whatever was not committed.
pub(super) struct LockedShard<'a> {
    shard: Shard<'a>,
    word: u64,
}

impl<'a> Deref for LockedShard<'a> {
    type Target = Shard<'a>;

    #[inline(always)]
    fn deref(&self) -> &Shard<'a> {
        &self.shard
    }
}

impl DerefMut for LockedShard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.shard
    }
}

impl Drop for LockedShard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.shard.roll_back();
        if self.shard.journal.is_damaged() {
            self.shard.control[control::DAMAGED].store(1, Relaxed);
        }
        self.shard.control[control::LOCK].store(self.word.wrapping_add(1) & TURNS, Release);
    }
}

impl Region {
    /// Locks a shard if that takes no more than a moment.
    #[inline(always)]
    pub fn try_lock(&self, index: usize) -> Option<LockedShard<'_>> {
        let mut shard = Shard::new(self, index);
        for _ in 0..SPINS {
            let seen = shard.control[control::LOCK].load(Relaxed);
            if seen <= TURNS
                && let Some(word) = self.take_lock(&shard, seen)
            {
                shard.load_area();
                return Some(LockedShard { shard, word });
            }
            std::hint::spin_loop();
        }
        None
    }

    /// [`try_lock`](Self::try_lock), after releasing the lock of a holder that has died.
    pub fn try_lock_or_recover(&self, index: usize) -> Option<LockedShard<'_>> {
        self.try_lock(index)
            .or_else(|| match self.find_living_holder(index) {
                Some(_) => None,
                None => self.try_lock(index),
            })
    }

    #[inline(always)]
    fn take_lock(&self, shard: &Shard, seen: u64) -> Option<u64> {
        let word = self.owner_id << TURN_BITS | seen & TURNS;
        let lock = &shard.control[control::LOCK];
        lock.compare_exchange(seen, word, Acquire, Relaxed).ok()?;
        shard
            .journal
            .set_damaged(shard.control[control::DAMAGED].load(Relaxed) != 0);
        Some(word)
    }

    /// The lock's word while a living process holds it. A dead one's writes are undone here.
    fn find_living_holder(&self, index: usize) -> Option<u64> {
        let shard = Shard::new(self, index);
        let seen = shard.control[control::LOCK].load(Relaxed);
        if seen <= TURNS {
            return None;
        }
        if self.is_alive(seen >> TURN_BITS) {
            return Some(seen);
        }
        drop(
            self.take_lock(&shard, seen)
                .map(|word| LockedShard { shard, word }),
        );
        None
    }
}

/// A lock was not released within the timeout.
pub(super) struct LockTimeout;

/// How one store waits for locks.
pub(super) struct Waiter {
    pub timeout: Duration,
    around_wait: AroundWait,
    /// For each shard, the turn that outlasted a wait. Later calls do not wait for it again.
    timed_out_turns: [AtomicU64; MAX_SHARDS],
}

impl Waiter {
    pub fn new(timeout: Duration, around_wait: AroundWait) -> Self {
        Self {
            timeout,
            around_wait,
            timed_out_turns: [const { AtomicU64::new(0) }; MAX_SHARDS],
        }
    }

    pub fn lock<'a>(
        &self,
        region: &'a Region,
        index: usize,
    ) -> Result<LockedShard<'a>, LockTimeout> {
        self.retry(region, || region.try_lock(index).ok_or(index))
    }

    /// Repeats `attempt`, which fails with the shard that was busy, and holds no lock then.
    #[inline(never)]
    pub fn retry<T>(
        &self,
        region: &Region,
        mut attempt: impl FnMut() -> Result<T, usize>,
    ) -> Result<T, LockTimeout> {
        let mut deadline = None;
        loop {
            let busy = match attempt() {
                Ok(locked) => return Ok(locked),
                Err(busy) => busy,
            };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.timeout);
            if !self.wait(region, busy, deadline) {
                return attempt().map_err(|_| LockTimeout);
            }
        }
    }

    /// Waits for the present holder to release the lock. False if `deadline` passes first.
    #[cold]
    fn wait(&self, region: &Region, index: usize, deadline: Instant) -> bool {
        let started = Instant::now();
        let Some(holder) = region.find_living_holder(index) else {
            return started < deadline;
        };
        if self.timed_out_turns[index].load(Relaxed) == holder {
            return false;
        }
        let mut is_released = false;
        (self.around_wait)(&mut || {
            let mut sleep = MIN_SLEEP;
            while !is_released && let Some(left) = deadline.checked_duration_since(Instant::now()) {
                std::thread::sleep(sleep.min(left));
                sleep = MAX_SLEEP.min(sleep * 2);
                is_released = region.find_living_holder(index) != Some(holder);
            }
        });
        if !is_released && deadline.saturating_duration_since(started) >= self.timeout / 2 {
            self.timed_out_turns[index].store(holder, Relaxed);
        }
        is_released
    }
}
