//! The exact rate at which a bucket refills or drains.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use num_integer::Integer;

use super::units::Span;
use crate::error::{Error, ErrorCode, Result};
use crate::time::{DAY, HOUR, MINUTE, Micros, SECOND, micros};
use crate::validate::{self, MAX_COUNT, MAX_SPAN};

/// So many in such a time, as an exact fraction: `"5/s"`, `"100 per minute"`.
//
// A bucket's level is kept in units that make both steps whole: one cost is `period` units, and
// `count` units drain each microsecond.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    pub(crate) count: u64,
    pub(crate) period: Micros,
}

impl Rate {
    /// `count` in every `period`.
    pub fn new(count: u64, period: Duration) -> Result<Self> {
        Self::reduced(count, micros(period))
    }

    /// So many a second. `0.1` and `1.0 / 3.0` mean exactly a tenth and a third.
    pub fn per_second(rate: f64) -> Result<Self> {
        let Some((count, seconds)) = simplest_fraction(rate) else {
            let message =
                format!("invalid rate {rate}: it must be above 0 and at most 10^12 a second");
            return Err(Error::invalid(ErrorCode::InvalidRate, message));
        };
        Self::reduced(count, seconds * SECOND)
    }

    pub(super) fn reduced(count: u64, period: Micros) -> Result<Self> {
        if validate::whole_count("rate", count)? == 0 {
            let message =
                "a bucket with a rate of 0 never refills; write \"0/s\" alone to deny everything";
            return Err(Error::invalid(ErrorCode::InvalidRate, message));
        }
        if !(1..=MAX_SPAN).contains(&period) {
            let message = "a rate's period must be above 0 and at most 10 years";
            return Err(Error::invalid(ErrorCode::InvalidRate, message));
        }
        let divisor = count.gcd(&period);
        Ok(Self {
            count: count / divisor,
            period: period / divisor,
        })
    }

    pub(super) fn per_second_value(self) -> f64 {
        self.count as f64 * SECOND as f64 / self.period as f64
    }

    /// The level that `cost` adds.
    #[inline(always)]
    pub(crate) fn level_of(self, cost: u64) -> u128 {
        u128::from(cost) * u128::from(self.period)
    }

    /// The cost that `level` stands for, rounded up.
    #[inline(always)]
    pub(crate) fn cost_of(self, level: u128) -> u64 {
        divide_up(level, self.period)
    }

    /// The level that drains in `span`.
    #[inline(always)]
    pub(crate) fn drained_in(self, span: Micros) -> u128 {
        u128::from(span) * u128::from(self.count)
    }

    /// How long `level` takes to drain, rounded up.
    #[inline(always)]
    pub(crate) fn time_to_drain(self, level: u128) -> Micros {
        divide_up(level, self.count)
    }
}

/// Division is the dearest step of a decision, and most rates need none or a narrow one. It cannot
/// panic, so the compiler drops it where nobody reads the result.
#[inline(always)]
fn divide_up(value: u128, divisor: u64) -> u64 {
    let divisor = divisor.max(1);
    match u64::try_from(value) {
        Ok(value) if divisor == 1 => value,
        Ok(value) if value <= divisor => u64::from(value > 0),
        Ok(value) => (value - 1) / divisor + 1,
        Err(_) => u64::try_from((value - 1) / u128::from(divisor) + 1).unwrap_or(u64::MAX),
    }
}

/// The first continued-fraction convergent that equals `value`, else the last within the limits.
fn simplest_fraction(value: f64) -> Option<(u64, u64)> {
    let (mut previous, mut best) = ((0.0, 1.0), (1.0, 0.0));
    let mut rest = value;
    while rest >= 0.0 && best.0 / best.1 != value {
        let whole = rest.floor();
        let next = (whole * best.0 + previous.0, whole * best.1 + previous.1);
        if !(next.0 <= MAX_COUNT as f64 && next.1 <= (MAX_SPAN / SECOND) as f64) {
            break;
        }
        (previous, best, rest) = (best, next, (rest - whole).recip());
    }
    (best.0 > 0.0 && best.1 > 0.0).then_some((best.0 as u64, best.1 as u64))
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        super::parse::rate(text)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole_count_in = |span: Micros| {
            let (count, rest) = self.drained_in(span).div_rem(&self.period.into());
            (rest == 0 && count <= MAX_COUNT.into()).then_some((count, span))
        };
        let usual = [SECOND, MINUTE, HOUR, DAY]
            .into_iter()
            .find_map(whole_count_in);
        let (count, span) = usual.unwrap_or((self.count.into(), self.period));
        write!(out, "{count}/{}", Span(span))
    }
}
