//! Time in whole microseconds.

use std::time::Duration;

/// A span, or a moment since the Unix epoch, in microseconds.
pub type Micros = u64;

/// The wait of a call that no wait would help.
pub const NEVER: Micros = Micros::MAX;

pub(crate) const MILLISECOND: Micros = 1_000;
pub(crate) const SECOND: Micros = 1_000 * MILLISECOND;
pub(crate) const MINUTE: Micros = 60 * SECOND;
pub(crate) const HOUR: Micros = 60 * MINUTE;
pub(crate) const DAY: Micros = 24 * HOUR;
pub(crate) const WEEK: Micros = 7 * DAY;
pub(crate) const MONTH: Micros = 30 * DAY;
pub(crate) const YEAR: Micros = 365 * DAY;

/// How long state outlives its last effect, and so how far out of order calls may come.
pub(crate) const GRACE: Micros = MINUTE;

/// One moment, on the two clocks that rules follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Now {
    /// Unix time that does not jump when the system clock is stepped.
    pub monotonic: Micros,
    /// Unix time as the system clock tells it, for calendar rules.
    pub wall: Micros,
}

impl Now {
    /// A caller's own time, which stands for both clocks.
    pub fn fixed(now: Micros) -> Self {
        Self {
            monotonic: now,
            wall: now,
        }
    }
}

/// `span` to the nearest microsecond.
#[inline]
pub(crate) fn micros(span: Duration) -> Micros {
    let fraction = Micros::from((span.subsec_nanos() + 500) / 1_000);
    span.as_secs()
        .saturating_mul(SECOND)
        .saturating_add(fraction)
}

/// `span` as a `Duration`; [`NEVER`] is `Duration::MAX`.
#[inline]
pub(crate) fn duration(span: Micros) -> Duration {
    match span {
        NEVER => Duration::MAX,
        _ => Duration::from_micros(span),
    }
}
