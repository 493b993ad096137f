//! The most denied keys, in fixed memory.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const CAPACITY: usize = 8;
/// A tracked key gives way once untracked keys have been denied this many times as often.
const OUTVOTED: u64 = 8;
const LABEL_WORDS: usize = 12;
const LABEL_BYTES: usize = 8 * LABEL_WORDS;

/// A key and how often it was denied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Denied {
    /// The key; past 96 bytes, its start and `…`.
    pub key: String,
    /// Denials since the key was first tracked: exact while few keys are denied, never too high.
    pub count: u64,
}

impl Denied {
    /// The `count` most denied of `keys`, most first. A key may be listed in several parts.
    pub(crate) fn top(parts: Vec<Self>, count: usize) -> Vec<Self> {
        let mut totals = HashMap::<String, u64>::new();
        for Self { key, count } in parts {
            let total = totals.entry(key).or_default();
            *total = total.saturating_add(count);
        }
        let mut keys = Vec::from_iter(totals.into_iter().map(|(key, count)| Self { key, count }));
        keys.sort_by(|one, other| {
            other
                .count
                .cmp(&one.count)
                .then_with(|| one.key.cmp(&other.key))
        });
        keys.truncate(count);
        keys
    }
}

/// The heavy hitters of one stripe of keys. Its user holds the stripe's lock.
#[derive(Default)]
#[repr(C)]
pub(crate) struct DeniedKeys {
    hashes: [AtomicU64; CAPACITY],
    counts: [AtomicU64; CAPACITY],
    /// Denials of untracked keys since a tracked key was last replaced.
    untracked: AtomicU64,
    /// No tracked key can be replaced before `untracked` reaches this.
    next_vote: AtomicU64,
    lengths: [AtomicU64; CAPACITY],
    labels: [[AtomicU64; LABEL_WORDS]; CAPACITY],
}

impl DeniedKeys {
    #[inline]
    pub fn note(&self, hash: u64, key: &[u8]) {
        if let Some(index) = self
            .hashes
            .iter()
            .position(|held| held.load(Relaxed) == hash)
        {
            self.counts[index].store(self.counts[index].load(Relaxed).saturating_add(1), Relaxed);
            return;
        }
        let untracked = self.untracked.load(Relaxed).saturating_add(1);
        self.untracked.store(untracked, Relaxed);
        if untracked >= self.next_vote.load(Relaxed) {
            self.vote(untracked, hash, key);
        }
    }

    /// Tracks `key` with `count` denials, in place of a key that has fewer.
    #[cfg(target_os = "linux")]
    pub fn restore(&self, hash: u64, key: &[u8], count: u64) {
        let index = self.find_least_denied();
        if self.counts[index].load(Relaxed) < count {
            self.track(index, hash, key, count);
        }
    }

    fn find_least_denied(&self) -> usize {
        (0..CAPACITY)
            .min_by_key(|index| self.counts[*index].load(Relaxed))
            .unwrap_or(0)
    }

    #[cold]
    fn vote(&self, untracked: u64, hash: u64, key: &[u8]) {
        let index = self.find_least_denied();
        let needed = self.counts[index].load(Relaxed).saturating_mul(OUTVOTED);
        self.next_vote.store(needed, Relaxed);
        if untracked < needed {
            return;
        }
        self.untracked.store(0, Relaxed);
        self.next_vote.store(needed.min(OUTVOTED), Relaxed);
        self.track(index, hash, key, 1);
    }

    fn track(&self, index: usize, hash: u64, key: &[u8], count: u64) {
        self.hashes[index].store(hash, Relaxed);
        self.counts[index].store(count, Relaxed);
        self.lengths[index].store(key.len() as u64, Relaxed);
        for (word, bytes) in self.labels[index].iter().zip(key.chunks(8)) {
            word.store(
                bytes
                    .iter()
                    .rev()
                    .fold(0, |word, byte| word << 8 | u64::from(*byte)),
                Relaxed,
            );
        }
    }

    pub fn list(&self) -> Vec<Denied> {
        let denied = |index: usize| {
            let bytes = self.labels[index]
                .each_ref()
                .map(|word| word.load(Relaxed).to_le_bytes());
            let length = self.lengths[index].load(Relaxed) as usize;
            let start = String::from_utf8_lossy(&bytes.as_flattened()[..length.min(LABEL_BYTES)]);
            let key = format!("{start}{}", if length > LABEL_BYTES { "…" } else { "" });
            Denied {
                key,
                count: self.counts[index].load(Relaxed),
            }
        };
        (0..CAPACITY)
            .map(denied)
            .filter(|denied| denied.count > 0)
            .collect()
    }

    pub fn clear(&self) {
        let words = self
            .hashes
            .iter()
            .chain(&self.counts)
            .chain([&self.untracked, &self.next_vote]);
        words.for_each(|word| word.store(0, Relaxed));
    }
}
