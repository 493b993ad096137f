//! The changes that one limit's store certainly did not receive, merged by key until it recovers.
//!
//! A key's changes accumulate in its [`OpenBatch`], which is sealed into an immutable [`Batch`] to
//! be sent. A batch is kept until the store has acknowledged it.

mod batch;
mod charges;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(super) use self::batch::{Batch, Change, ChangeTime, OpenBatch, ReplayStep};
use crate::error::Error;
use crate::fork::PerProcess;
use crate::metrics::Throttle;
use crate::rule::Rule;
use crate::time::{Micros, Now};

/// The most bytes that one limit's backlog holds in one process.
pub(super) const MAX_SIZE: usize = 64 << 20;

/// A forked child starts with an empty backlog, since its parent replays the inherited one.
pub(super) struct Backlog {
    /// False only if there are no keys, so that a healthy call takes no lock.
    is_pending: AtomicBool,
    state: PerProcess<Mutex<State>>,
    pub overflow_log: Throttle,
}

#[derive(Default)]
struct State {
    keys: HashMap<Arc<[u8]>, KeyBacklog>,
    /// Each of `keys` once, in the order of their next flush. Only this queue's reader removes keys.
    queue: VecDeque<Arc<[u8]>>,
    size: usize,
    has_flusher: bool,
}

/// A key that has changes, with the arguments for a call that probes the store.
#[derive(Clone)]
pub(super) struct PendingKey {
    pub key: Arc<[u8]>,
    pub rule: Rule,
    /// The time of the latest change, if its caller supplied it.
    pub now_override: Option<Micros>,
}

struct KeyBacklog {
    pending_key: PendingKey,
    sealed: Vec<Arc<Batch>>,
    open: OpenBatch,
    /// Why the store is unavailable for this key; `None` once it has acknowledged a batch.
    outage: Option<Error>,
}

impl KeyBacklog {
    fn is_empty(&self) -> bool {
        self.sealed.is_empty() && self.open.is_empty()
    }

    fn get_time(&self, now: Now) -> ChangeTime {
        let now_override = self.pending_key.now_override;
        ChangeTime {
            now: now_override.map_or(now, Now::fixed),
            is_override: now_override.is_some(),
        }
    }

    fn get_size(&self) -> usize {
        let sealed_size: usize = self.sealed.iter().map(|batch| batch.get_size()).sum();
        sealed_size + self.open.get_size()
    }
}

fn get_entry_size(key: &[u8]) -> usize {
    // A hash table is between half full and full, and `outage` has a message.
    2 * size_of::<KeyBacklog>() + 128 + key.len()
}

impl State {
    fn update<T>(&mut self, key: &[u8], change: impl FnOnce(&mut KeyBacklog) -> T) -> Option<T> {
        let entry = self.keys.get_mut(key)?;
        self.size -= entry.get_size();
        let output = change(entry);
        self.size += entry.get_size();
        Some(output)
    }
}

impl Backlog {
    pub fn new() -> Self {
        Self {
            is_pending: AtomicBool::new(false),
            state: PerProcess::new(),
            overflow_log: Throttle::default(),
        }
    }

    #[inline(always)]
    pub fn is_pending(&self) -> bool {
        self.is_pending.load(Relaxed)
    }

    /// Applies `change` to the open batch of `key`. `outage` is why the store did not take it.
    /// Returns false, with nothing changed, if the backlog holds [`MAX_SIZE`] bytes.
    pub fn record(
        &self,
        key: &[u8],
        rule: &Rule,
        time: ChangeTime,
        outage: Option<&Error>,
        change: impl FnOnce(&mut OpenBatch),
    ) -> bool {
        let mut state = self.lock();
        if state.size >= MAX_SIZE {
            return false;
        }
        if !state.keys.contains_key(key) {
            let key = Arc::<[u8]>::from(key);
            let pending_key = PendingKey {
                key: Arc::clone(&key),
                rule: rule.clone(),
                now_override: None,
            };
            let entry = KeyBacklog {
                pending_key,
                sealed: Vec::new(),
                open: OpenBatch::default(),
                outage: outage.cloned(),
            };
            state.size += get_entry_size(&key);
            state.queue.push_back(Arc::clone(&key));
            state.keys.insert(key, entry);
        }
        state.update(key, |entry| {
            entry.pending_key.now_override = time.is_override.then_some(time.now.monotonic);
            change(&mut entry.open);
        });
        self.is_pending.store(true, Relaxed);
        true
    }

    /// Whether `key` has changes to replay; an error if the last attempt to send them failed.
    pub fn check_key(&self, key: &[u8]) -> Result<bool, Error> {
        if !self.is_pending() {
            return Ok(false);
        }
        match self.lock().keys.get(key).filter(|entry| !entry.is_empty()) {
            Some(entry) => entry.outage.clone().map_or(Ok(true), Err),
            None => Ok(false),
        }
    }

    /// Returns the batches of `key`, oldest first, after sealing the open one. `now` is on this
    /// host's clock, and `skew` is the store's clock minus that.
    pub fn seal(&self, key: &[u8], now: Now, skew: i64) -> Vec<Arc<Batch>> {
        let batches = self.lock().update(key, |entry| {
            // While replays fail, changes must keep merging instead of forming more batches.
            if !entry.open.is_empty() && (entry.sealed.is_empty() || entry.outage.is_none()) {
                let time = entry.get_time(now);
                let batch = std::mem::take(&mut entry.open).seal(time, skew);
                entry.sealed.push(Arc::new(batch));
            }
            entry.sealed.clone()
        });
        batches.unwrap_or_default()
    }

    /// Removes `batches`, which the store has applied.
    pub fn acknowledge(&self, key: &[u8], batches: &[Arc<Batch>]) {
        self.lock().update(key, |entry| {
            let is_applied = |id| batches.iter().any(|batch| batch.id == id);
            entry.sealed.retain(|batch| !is_applied(batch.id));
            entry.outage = None;
        });
    }

    #[cfg(feature = "redis")]
    pub fn set_outage(&self, key: &[u8], error: &Error) {
        if self.is_pending() {
            let set = |entry: &mut KeyBacklog| entry.outage = Some(error.clone());
            self.lock().update(key, set);
        }
    }

    /// Drops the ban and the usage of `key`: that under `rule`, or else all.
    pub fn discard(&self, key: &[u8], rule: Option<&Rule>) {
        if self.is_pending() {
            self.lock().update(key, |entry| discard_entry(entry, rule));
        }
    }

    pub fn discard_all(&self) {
        if self.is_pending() {
            let mut state = self.lock();
            for key in state.queue.clone() {
                state.update(&key, |entry| discard_entry(entry, None));
            }
        }
    }

    /// Whether the caller must start a flusher, which runs until [`list_next`](Self::list_next)
    /// returns no key.
    pub fn claim_flusher(&self) -> bool {
        self.is_pending() && !std::mem::replace(&mut self.lock().has_flusher, true)
    }

    /// The next keys to flush, in rotation: as many as have about `max_size` bytes of changes.
    /// Keys whose changes are all acknowledged, or have expired by `now`, are removed.
    pub fn list_next(&self, max_size: usize, now: Now) -> Vec<PendingKey> {
        let (mut state, mut next, mut size) = (self.lock(), Vec::new(), 0);
        for _ in 0..state.queue.len() {
            let Some(key) = (size < max_size).then(|| state.queue.pop_front()).flatten() else {
                break;
            };
            let pending = state.update(&key, |entry| {
                let now = entry.get_time(now).now;
                entry.open.remove_expired(now);
                entry
                    .sealed
                    .retain(|batch| batch.expires_at > now.monotonic);
                (!entry.is_empty()).then(|| (entry.pending_key.clone(), entry.get_size()))
            });
            if let Some((pending_key, key_size)) = pending.flatten() {
                size += key_size + get_entry_size(&key);
                state.queue.push_back(key);
                next.push(pending_key);
            } else {
                state.keys.remove(&key);
                state.size -= get_entry_size(&key);
            }
        }
        if next.is_empty() {
            *state = State::default();
            self.is_pending.store(false, Relaxed);
        }
        next
    }

    pub fn list_keys(&self) -> Vec<PendingKey> {
        let state = self.lock();
        let entries = state.keys.values().filter(|entry| !entry.is_empty());
        entries.map(|entry| entry.pending_key.clone()).collect()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let state = self.state.get_or_default();
        state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn discard_entry(entry: &mut KeyBacklog, rule: Option<&Rule>) {
    let is_kept = |other: &Rule| {
        let spec = &other.quotas()[0].spec;
        rule.is_some_and(|rule| rule.quotas().iter().all(|quota| quota.spec != *spec))
    };
    entry.open.retain(is_kept);
    for batch in &mut entry.sealed {
        *batch = Arc::new(batch.filter(is_kept));
    }
    entry.sealed.retain(|batch| !batch.steps.is_empty());
}
