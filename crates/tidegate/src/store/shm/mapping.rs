//! Mapped memory as atomic words. This is all of the store's `unsafe`.
#![allow(unsafe_code, reason = "shared memory has no safe interface")]

use std::io;
use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw};

use crate::metrics::DeniedKeys;
use crate::store::record::Word;

pub(super) struct Mapping(MmapRaw);

impl Mapping {
    /// Only the pages of `file` that have been allocated may be touched.
    #[cfg(target_os = "linux")]
    pub fn map_file(file: &std::fs::File, bytes: usize) -> io::Result<Self> {
        let mapping = MmapOptions::new().len(bytes).map_raw(file)?;
        // A core dump would otherwise allocate every hole. A kernel may ignore the advice.
        let _ = mapping.advise(memmap2::Advice::DontDump);
        Ok(Self(mapping))
    }

    /// Zeroed memory of this process alone.
    pub fn map_private(bytes: usize) -> io::Result<Self> {
        Ok(Self(
            MmapOptions::new()
                .len(bytes)
                .no_reserve_swap()
                .map_anon()?
                .into(),
        ))
    }

    #[inline(always)]
    pub fn get_words(&self) -> &[Word] {
        let length = self.0.len() / size_of::<Word>();
        // SAFETY: the mapping is page-aligned, writable and lives as long as `self`. Any bits are
        // a valid atomic, and atomics may change at any time, as other processes make them.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), length) }
    }

    /// Returns the whole pages among `bytes` of a private mapping to the system, where that is
    /// possible. Their contents become arbitrary.
    pub fn release_private(&self, bytes: Range<usize>) {
        /// No system has larger pages.
        const MAX_PAGE_BYTES: usize = 64 << 10;
        let start = bytes.start.next_multiple_of(MAX_PAGE_BYTES);
        let length = bytes.end.saturating_sub(start) / MAX_PAGE_BYTES * MAX_PAGE_BYTES;
        #[cfg(unix)]
        if length > 0 {
            // SAFETY: the range is inside the mapping, which is only ever accessed as atomics.
            let _ = unsafe {
                self.0
                    .unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, length)
            };
        }
        #[cfg(not(unix))]
        let _ = length;
    }
}

/// Starts loading `word` into the cache. It does not touch the page, which may be a hole.
#[inline(always)]
pub(super) fn prefetch(word: &Word) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(word.as_ptr().cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = word;
}

pub(super) const DENIED_KEYS_WORDS: usize = 122;

#[inline]
pub(super) fn cast_denied_keys(words: &[Word; DENIED_KEYS_WORDS]) -> &DeniedKeys {
    const _: () = assert!(size_of::<DeniedKeys>() == DENIED_KEYS_WORDS * size_of::<Word>());
    const _: () = assert!(align_of::<DeniedKeys>() == align_of::<Word>());
    // SAFETY: `DeniedKeys` is `repr(C)`, holds nothing but such words, and has the same size.
    unsafe { &*words.as_ptr().cast() }
}

/// Calls `handler` when the process exits normally.
pub(super) fn call_at_exit(handler: extern "C" fn()) {
    // SAFETY: `handler` is a safe function that is valid for as long as this library is loaded,
    // and the C library calls or discards it when the library is unloaded.
    unsafe { libc::atexit(handler) };
}

/// Keeps a file open, and so its locks held, for exactly as long as this process has it and lives.
///
/// A descriptor would not do: a forked child inherits it, and would keep a dead parent's locks.
#[cfg(target_os = "linux")]
pub(super) struct LockHolder {
    page: Option<MmapRaw>,
    generation: u64,
}

#[cfg(target_os = "linux")]
impl LockHolder {
    pub fn new(file: std::fs::File) -> io::Result<Self> {
        let page = MmapOptions::new().len(1).map_raw(&file)?;
        page.advise(memmap2::Advice::DontFork)?;
        Ok(Self {
            page: Some(page),
            generation: crate::fork::generation(),
        })
    }
}

#[cfg(target_os = "linux")]
impl Drop for LockHolder {
    fn drop(&mut self) {
        // A child has no such page, and may have something else at its address.
        if self.generation != crate::fork::generation() {
            std::mem::forget(self.page.take());
        }
    }
}
