//! Admits while used + cost ≤ limit in the current window, aligned to the epoch or a calendar.

use super::{Algorithm, ChargePosition, MAX_USED, Refund};
use crate::rule::Calendar;
use crate::time::Micros;

pub(crate) enum FixedWindow<'a> {
    Aligned(Micros),
    Calendar(&'a Calendar),
}

/// What was used in the window that ends at `ends`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Count {
    pub ends: Micros,
    pub used: u64,
}

impl FixedWindow<'_> {
    fn end_of_window(&self, now: Micros) -> Micros {
        match self {
            Self::Aligned(window) => now - now % window + window,
            Self::Calendar(calendar) => calendar.end_of_period(now),
        }
    }
}

impl Algorithm<Count> for FixedWindow<'_> {
    #[inline(always)]
    fn used(&self, count: &Count, now: Micros) -> u64 {
        if now < count.ends { count.used } else { 0 }
    }

    #[inline(always)]
    fn wait(&self, count: &Count, now: Micros, room: u64) -> Micros {
        if self.used(count, now) <= room {
            0
        } else {
            count.ends - now
        }
    }

    #[inline(always)]
    fn charge(&self, count: &mut Count, now: Micros, cost: u64) -> ChargePosition {
        if now >= count.ends {
            *count = Count {
                ends: self.end_of_window(now),
                used: 0,
            };
        }
        count.used = (count.used + cost).min(MAX_USED);
        ChargePosition {
            at: count.ends,
            ..ChargePosition::default()
        }
    }

    fn refund(&self, count: &mut Count, now: Micros, refund: &Refund) {
        if count.ends == refund.position.at && now < count.ends {
            count.used = count.used.saturating_sub(refund.amount);
        }
    }

    #[inline(always)]
    fn fresh_at(&self, count: &Count) -> Micros {
        count.ends
    }
}
