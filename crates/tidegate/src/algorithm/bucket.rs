//! Admits while level + cost ≤ capacity; the level drains at the rate.
//!
//! A token bucket's level is its missing tokens. A leaky bucket's is its queue, so a request
//! also waits until the level before it has drained.

use super::{Algorithm, ChargePosition, Refund};
use crate::rule::Rate;
use crate::time::{Micros, YEAR};

/// Debt stops growing at what drains in this time, which keeps every moment exact in a double.
pub(crate) const MAX_DRAIN: Micros = 50 * YEAR;
/// [`Level::refunded`] wraps here, for the same reason.
pub(crate) const REFUNDED_WRAP: Micros = 1 << 52;

pub(crate) struct Bucket {
    pub rate: Rate,
    pub queues: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Level {
    /// The level at `at`, in the units of [`Rate`].
    pub level: u128,
    pub at: Micros,
    /// All refunds so far, as time to drain.
    pub refunded: Micros,
    /// Until then, a charge made before the latest refund may still be settled.
    pub refunds_matter_until: Micros,
}

impl Bucket {
    #[inline(always)]
    fn level(&self, state: &Level, now: Micros) -> u128 {
        state
            .level
            .saturating_sub(self.rate.drained_in(now.saturating_sub(state.at)))
    }

    /// The time until no more than `rest` is left.
    #[inline(always)]
    fn time_until(&self, state: &Level, now: Micros, rest: u128) -> Micros {
        match self.level(state, now).saturating_sub(rest) {
            0 => 0,
            excess => state.at.saturating_sub(now) + self.rate.time_to_drain(excess),
        }
    }

    /// How much of the level can be owed to `refund`'s charge at `now`.
    fn still_held(&self, state: &Level, now: Micros, refund: &Refund) -> u128 {
        let ChargePosition {
            at,
            level,
            refunded,
        } = refund.position;
        let drained = self.rate.drained_in(now.saturating_sub(at));
        let untouched = level.saturating_sub(drained);
        if self.queues {
            let is_last = self.level(state, now) == untouched;
            return if is_last { untouched } else { 0 };
        }
        // Other refunds may have let the bucket fill up since, and what overflowed then must not
        // be given twice. Even so, the charge cannot have drained faster than on its own.
        let others = self
            .rate
            .drained_in(state.refunded.wrapping_sub(refunded) % REFUNDED_WRAP);
        let alone = self.rate.level_of(refund.charged).saturating_sub(drained);
        untouched.saturating_sub(others).max(alone)
    }
}

impl Algorithm<Level> for Bucket {
    #[inline(always)]
    fn used(&self, state: &Level, now: Micros) -> u64 {
        self.rate.cost_of(self.level(state, now))
    }

    #[inline(always)]
    fn wait(&self, state: &Level, now: Micros, room: u64) -> Micros {
        self.time_until(state, now, self.rate.level_of(room))
    }

    #[inline(always)]
    fn charge(&self, state: &mut Level, now: Micros, cost: u64) -> ChargePosition {
        let level = self.level(state, now) + self.rate.level_of(cost);
        state.level = level.min(self.rate.drained_in(MAX_DRAIN));
        state.at = state.at.max(now);
        ChargePosition {
            at: state.at,
            level: state.level,
            refunded: state.refunded,
        }
    }

    fn refund(&self, state: &mut Level, now: Micros, refund: &Refund) {
        let now = now.max(state.at);
        let level = self.level(state, now);
        let given = self
            .rate
            .level_of(refund.amount)
            .min(self.still_held(state, now, refund))
            .min(level);
        if given > 0 {
            *state = Level {
                level: level - given,
                at: now,
                refunded: (state.refunded + self.rate.time_to_drain(given)) % REFUNDED_WRAP,
                refunds_matter_until: self.needed_until(state),
            };
        }
    }

    #[inline(always)]
    fn fresh_at(&self, state: &Level) -> Micros {
        state.at + self.rate.time_to_drain(state.level)
    }

    #[inline(always)]
    fn needed_until(&self, state: &Level) -> Micros {
        self.fresh_at(state).max(state.refunds_matter_until)
    }

    #[inline(always)]
    fn delay(&self, state: &Level, now: Micros) -> Micros {
        if self.queues {
            self.time_until(state, now, 0)
        } else {
            0
        }
    }
}
