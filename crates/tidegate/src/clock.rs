//! The process's own clock: Unix time that does not jump when the system clock is stepped.
//!
//! It is the kernel's monotonic clock. Between readings of that, it follows the processor's cycle
//! counter where the kernel does too, which takes less than half the time. The counter's rate is
//! learnt from those readings, so nothing ever waits for a calibration.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::time::{MILLISECOND, Micros, Now, micros};

/// The counter drifts by seconds a day, so it is trusted for only this long.
const RESYNC_AFTER: Micros = 50 * MILLISECOND;
/// A kernel reading that took more cycles was interrupted, and would set a wrong offset.
const CLEAN_READING: u64 = 5_000;
/// The counter is scaled to "fine" units, this many to the microsecond.
const FINE: u64 = 256;

static CLOCK: Clock = Clock::new();

/// The time by the process's own clock.
#[inline(always)]
pub(crate) fn now() -> Now {
    CLOCK.now(cycles())
}

/// `given`, or else the time by the process's own clock.
#[inline(always)]
pub(crate) fn resolve_now(now_override: Option<Micros>) -> Now {
    match now_override {
        Some(now_override) => Now::fixed(now_override),
        None => now(),
    }
}

#[cfg(target_arch = "x86_64")]
#[expect(
    unsafe_code,
    reason = "the standard library has no safe reading of the cycle counter"
)]
#[inline(always)]
fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn cycles() -> u64 {
    0
}

/// Linux keeps time by the counter only if it runs evenly, and alike on every core.
fn counter_is_sound() -> bool {
    std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource")
        .is_ok_and(|source| source == b"tsc\n")
}

pub(crate) fn system_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

struct Start {
    instant: Instant,
    unix: Duration,
    counter_is_sound: bool,
}

static START: LazyLock<Start> = LazyLock::new(|| Start {
    instant: Instant::now(),
    unix: system_time(),
    counter_is_sound: counter_is_sound(),
});

#[derive(Clone, Copy)]
struct Reading {
    cycles: u64,
    fine: u64,
}

struct Clock {
    /// The counter at the last clean reading.
    synced_at: AtomicU64,
    /// For how many cycles after that the counter may be followed: none until its rate is known.
    trusted_for: AtomicU64,
    /// Fine units a cycle, times 2^64. It is set once, so it always matches `offset`.
    rate: AtomicU64,
    /// Fine Unix time less the scaled counter, wrapping.
    offset: AtomicU64,
    /// Wall microseconds less steady ones, wrapping.
    skew: AtomicU64,
    /// The reading that the rate is measured from. Nobody waits for this lock.
    baseline: Mutex<Option<Reading>>,
}

#[inline(always)]
fn scaled(cycles: u64, rate: u64) -> u64 {
    ((u128::from(cycles) * u128::from(rate)) >> 64) as u64
}

impl Clock {
    const fn new() -> Self {
        Self {
            synced_at: AtomicU64::new(0),
            trusted_for: AtomicU64::new(0),
            rate: AtomicU64::new(0),
            offset: AtomicU64::new(0),
            skew: AtomicU64::new(0),
            baseline: Mutex::new(None),
        }
    }

    #[inline(always)]
    fn now(&self, cycles: u64) -> Now {
        if cycles.wrapping_sub(self.synced_at.load(Acquire)) >= self.trusted_for.load(Acquire) {
            return self.ask_kernel(cycles);
        }
        let monotonic =
            scaled(cycles, self.rate.load(Relaxed)).wrapping_add(self.offset.load(Relaxed)) / FINE;
        Now {
            monotonic,
            wall: monotonic.wrapping_add(self.skew.load(Relaxed)),
        }
    }

    #[inline(never)]
    fn ask_kernel(&self, before: u64) -> Now {
        let unix = START.unix + START.instant.elapsed();
        let fine =
            unix.as_secs() * (1_000_000 * FINE) + u64::from(unix.subsec_nanos()) * FINE / 1_000;
        let reading = Reading {
            cycles: cycles(),
            fine,
        };
        let now = Now {
            monotonic: fine / FINE,
            wall: micros(system_time()),
        };
        if START.counter_is_sound && cycles().wrapping_sub(before) < CLEAN_READING {
            self.resync(reading, now);
        }
        now
    }

    fn resync(&self, reading: Reading, now: Now) {
        let Some(mut baseline) = self.baseline.try_lock() else {
            return;
        };
        if self.rate.load(Relaxed) == 0 {
            let from = *baseline.get_or_insert(reading);
            let (fine, cycles) = (
                reading.fine.saturating_sub(from.fine),
                reading.cycles.saturating_sub(from.cycles),
            );
            if fine < RESYNC_AFTER * FINE {
                return;
            }
            // A long pause may hide a suspend, during which only one of the two clocks ran.
            if fine > 200 * RESYNC_AFTER * FINE || cycles <= fine {
                *baseline = Some(reading);
                return;
            }
            self.rate.store(
                ((u128::from(fine) << 64) / u128::from(cycles)) as u64,
                Relaxed,
            );
        }
        let rate = self.rate.load(Relaxed);
        self.offset.store(
            reading.fine.wrapping_sub(scaled(reading.cycles, rate)),
            Relaxed,
        );
        self.skew
            .store(now.wall.wrapping_sub(now.monotonic), Relaxed);
        self.synced_at.store(reading.cycles, Release);
        self.trusted_for.store(
            ((u128::from(RESYNC_AFTER * FINE) << 64) / u128::from(rate)) as u64,
            Release,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A clock that has seen a counter of 2,000 cycles a microsecond, up to 1,100,000 µs.
    fn synced() -> Clock {
        let clock = Clock::new();
        for (cycles, monotonic) in [(0, 1_000_000), (200_000_000, 1_100_000)] {
            clock.resync(
                Reading {
                    cycles,
                    fine: monotonic * FINE + FINE / 2,
                },
                Now {
                    monotonic,
                    wall: monotonic + 7,
                },
            );
        }
        clock
    }

    #[test]
    fn between_readings_time_follows_the_counter() {
        assert_eq!(
            synced().now(280_000_000),
            Now {
                monotonic: 1_140_000,
                wall: 1_140_007
            }
        );
    }

    #[test]
    fn a_counter_that_runs_on_or_jumps_back_is_not_trusted() {
        for cycles in [301_000_000, 5] {
            assert!(
                synced()
                    .now(cycles)
                    .monotonic
                    .abs_diff(micros(system_time()))
                    < 60_000_000
            );
        }
    }
}
