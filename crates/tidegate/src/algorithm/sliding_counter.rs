//! Admits while previous × (1 − elapsed / window) + current + cost ≤ limit, on aligned windows.

use super::{Algorithm, ChargePosition, MAX_USED, Refund};
use crate::time::Micros;

pub(crate) struct SlidingCounter {
    pub window: Micros,
}

/// What was used in the window that begins at `start`, and in the one before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub start: Micros,
    pub previous: u64,
    pub current: u64,
}

impl SlidingCounter {
    /// The counts moved on to the window that holds `now`.
    #[inline(always)]
    fn advanced(&self, counts: &Counts, now: Micros) -> Counts {
        let elapsed = now.saturating_sub(counts.start);
        if elapsed < self.window {
            *counts
        } else if elapsed < 2 * self.window {
            Counts {
                start: counts.start + self.window,
                previous: counts.current,
                current: 0,
            }
        } else {
            Counts {
                start: now - now % self.window,
                previous: 0,
                current: 0,
            }
        }
    }

    /// What the previous window still weighs, times the window.
    #[inline(always)]
    fn weight(&self, counts: &Counts, now: Micros) -> u128 {
        let overlap = self.window - now.saturating_sub(counts.start);
        u128::from(counts.previous) * u128::from(overlap)
    }

    /// The longest overlap at which a previous window of `count` weighs at most `room`.
    fn overlap_within(&self, count: u64, room: u64) -> Micros {
        (u128::from(room) * u128::from(self.window) / u128::from(count)) as Micros
    }
}

impl Algorithm<Counts> for SlidingCounter {
    #[inline(always)]
    fn used(&self, counts: &Counts, now: Micros) -> u64 {
        let counts = self.advanced(counts, now);
        match self.weight(&counts, now) {
            0 => counts.current,
            weight => counts.current + weight.div_ceil(self.window.into()) as u64,
        }
    }

    #[inline(always)]
    fn wait(&self, counts: &Counts, now: Micros, room: u64) -> Micros {
        let counts = self.advanced(counts, now);
        let ends = counts.start + self.window;
        match room.checked_sub(counts.current) {
            Some(room)
                if self.weight(&counts, now) <= u128::from(room) * u128::from(self.window) =>
            {
                0
            }
            Some(room) => ends - self.overlap_within(counts.previous, room) - now,
            None => ends + self.window - self.overlap_within(counts.current, room) - now,
        }
    }

    #[inline(always)]
    fn charge(&self, counts: &mut Counts, now: Micros, cost: u64) -> ChargePosition {
        *counts = self.advanced(counts, now);
        counts.current = (counts.current + cost).min(MAX_USED);
        ChargePosition {
            at: counts.start,
            ..ChargePosition::default()
        }
    }

    fn refund(&self, counts: &mut Counts, now: Micros, refund: &Refund) {
        if counts.start == refund.position.at && now < counts.start + self.window {
            counts.current = counts.current.saturating_sub(refund.amount);
        }
    }

    #[inline(always)]
    fn fresh_at(&self, counts: &Counts) -> Micros {
        counts.start
            + if counts.current > 0 {
                2 * self.window
            } else {
                self.window
            }
    }
}
