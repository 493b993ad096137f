//! The memory that all the tables of one store use, under one ceiling.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

/// Freed memory is returned to the system once there is this much, and a sixteenth of the peak.
const MIN_TRIM_BYTES: u64 = 2 << 20;

pub(super) struct Pool {
    pub ceiling: u64,
    /// The keys of all tables.
    pub key_bytes: CachePadded<AtomicU64>,
    /// Set aside for the overflow slots of all tables.
    pub reserved_bytes: AtomicU64,
    /// The highest `key_bytes` that a sweep has seen since the last trim.
    peak_bytes: AtomicU64,
}

impl Pool {
    pub fn new(ceiling: u64) -> Self {
        Self {
            ceiling,
            key_bytes: CachePadded::default(),
            reserved_bytes: AtomicU64::new(0),
            peak_bytes: AtomicU64::new(0),
        }
    }

    /// Runs `sweep`, and then returns memory to the system if usage has fallen far enough.
    pub fn trim_after<T>(&self, sweep: impl FnOnce() -> T) -> T {
        self.peak_bytes
            .fetch_max(self.key_bytes.load(Relaxed), Relaxed);
        let output = sweep();
        let (peak, current) = (self.peak_bytes.load(Relaxed), self.key_bytes.load(Relaxed));
        if peak.saturating_sub(current) >= MIN_TRIM_BYTES.max(peak / 16) {
            self.peak_bytes.store(current, Relaxed);
            trim_heap();
        }
        output
    }
}

/// glibc keeps freed pages that lie below the top of its heap. Other allocators return them.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "malloc_trim has no safe interface")]
fn trim_heap() {
    // SAFETY: it takes no pointer, and is thread-safe.
    unsafe { nix::libc::malloc_trim(0) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn trim_heap() {}
