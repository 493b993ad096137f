//! A table's counters, laid out so that counting slows no thread.
//!
//! Each shard's are written under that shard's lock, which saves an atomic read-modify-write.
//! Threads write to different copies where they can, so that cores do not share cache lines.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::metrics::Counters;
use crate::store::sweep::MAX_SHARDS as SHARDS;

const COPIES: usize = 8;

#[derive(Default)]
pub(super) struct ShardCounters([OnceLock<Box<[Counters; SHARDS]>>; COPIES]);

thread_local! {
    /// Out of range until the thread first counts.
    static OWN_COPY: Cell<usize> = const { Cell::new(COPIES) };
}

impl ShardCounters {
    /// This thread's counters for `shard`, whose lock the caller holds.
    #[inline(always)]
    pub fn own(&self, shard: usize) -> &Counters {
        match self.0.get(OWN_COPY.get()).and_then(OnceLock::get) {
            Some(copy) => &copy[shard],
            None => &self.first_use()[shard],
        }
    }

    #[cold]
    fn first_use(&self) -> &[Counters; SHARDS] {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        if OWN_COPY.get() == COPIES {
            OWN_COPY.set(THREADS.fetch_add(1, Relaxed) % COPIES);
        }
        self.0[OWN_COPY.get()]
            .get_or_init(|| Box::new(std::array::from_fn(|_| Counters::default())))
    }

    /// Every thread's counters for `shard`.
    pub fn all(&self, shard: usize) -> impl Iterator<Item = &Counters> {
        self.0
            .iter()
            .filter_map(OnceLock::get)
            .map(move |copy| &copy[shard])
    }
}
