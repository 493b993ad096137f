//! Values that a forked child must not take over from its parent.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

static GENERATION: AtomicU64 = AtomicU64::new(0);

/// A number that is higher in a child than in the process that made a [`PerProcess`] value.
#[inline]
pub(crate) fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

#[cfg(unix)]
#[allow(unsafe_code, reason = "fork handlers have no safe interface")]
fn count_forks() {
    use std::sync::atomic::AtomicBool;

    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    // Not a `Once`, which a fork could leave locked. A second handler does no harm.
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);
    if !IS_COUNTING.load(Relaxed) {
        // SAFETY: the handler only adds to an atomic, which is allowed in a child of any process.
        unsafe { nix::libc::pthread_atfork(None, None, Some(in_child)) };
        IS_COUNTING.store(true, Relaxed);
    }
}

/// A value that each process makes for itself on first use. It takes no lock.
pub(crate) struct PerProcess<T>(OnceBox<Made<T>>);

struct Made<T> {
    generation: u64,
    value: T,
    in_child: PerProcess<T>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        let mut made = self.0.get()?;
        while made.generation != generation() {
            made = made.in_child.0.get()?;
        }
        Some(&made.value)
    }

    /// Keeps `value`, unless another thread was first, and returns what is kept.
    #[cold]
    pub fn keep(&self, value: T) -> &T {
        #[cfg(unix)]
        count_forks();
        let mut place = self;
        while let Some(inherited) = place.0.get().filter(|made| made.generation != generation()) {
            place = &inherited.in_child;
        }
        let made = || Made {
            generation: generation(),
            value,
            in_child: Self::new(),
        };
        &place.0.get_or_init(|| Box::new(made())).value
    }

    pub fn get_or_default(&self) -> &T
    where
        T: Default,
    {
        self.get().unwrap_or_else(|| self.keep(T::default()))
    }
}
