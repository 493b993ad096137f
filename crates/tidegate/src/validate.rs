//! The stated limits, and checks that hold numbers from any language to them.

use std::fmt::Display;

use crate::error::{Error, ErrorCode, Result};
use crate::time::{MILLISECOND, Micros, SECOND, YEAR};

/// The largest limit, capacity or cost.
pub const MAX_COUNT: u64 = 1_000_000_000_000;
/// The shortest window, ban or time to refill.
pub const MIN_SPAN: Micros = MILLISECOND;
/// The longest window, ban or time to refill.
pub const MAX_SPAN: Micros = 10 * YEAR;
/// The most windows that one key of one limit holds, over all the rules that calls give for it.
pub const MAX_WINDOWS: usize = 64;
/// The latest `now`: the start of the year 2200.
pub const MAX_NOW: Micros = 7_258_118_400 * SECOND;

/// The unit in which a language counts time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// As Python's `time.time()`.
    Seconds,
    /// As JavaScript's `Date.now()`.
    Milliseconds,
}

impl Unit {
    fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Milliseconds => "milliseconds",
        }
    }

    #[inline]
    fn micros(self) -> Micros {
        match self {
            Self::Seconds => SECOND,
            Self::Milliseconds => MILLISECOND,
        }
    }

    /// `span` in this unit; [`NEVER`](crate::NEVER) is infinity.
    #[inline]
    pub fn express(self, span: Micros) -> f64 {
        match span {
            crate::NEVER => f64::INFINITY,
            _ => span as f64 / self.micros() as f64,
        }
    }

    /// The whole part is scaled apart, since a product of today's size would round twice.
    #[inline]
    fn round(self, value: f64) -> Option<Micros> {
        let whole = value as u64;
        let fraction = ((value - whole as f64) * self.micros() as f64 + 0.5) as u64;
        (value >= 0.0).then(|| whole.saturating_mul(self.micros()).saturating_add(fraction))
    }
}

#[cold]
fn bad_count(what: &str, value: impl Display) -> Error {
    let message = format!("invalid {what} {value}: it must be a whole number from 0 to 10^12");
    Error::invalid(ErrorCode::InvalidCount, message)
}

#[cold]
fn bad_now(value: impl Display, unit: Unit, too_large: bool) -> Error {
    let unit = unit.name();
    let hint = if too_large {
        "; a larger one is probably in the wrong unit"
    } else {
        ""
    };
    let range = format!("{unit} since the Unix epoch, from 0 to the year 2200");
    Error::invalid(
        ErrorCode::InvalidNow,
        format!("invalid now {value}: it must be {range}{hint}"),
    )
}

/// A limit, capacity or cost, called `what` in the error.
#[inline]
pub fn count(what: &str, value: f64) -> Result<u64> {
    let whole = value as u64;
    if whole as f64 == value && whole <= MAX_COUNT {
        return Ok(whole);
    }
    Err(bad_count(what, value))
}

#[inline]
pub(crate) fn whole_count(what: &str, value: u64) -> Result<u64> {
    if value <= MAX_COUNT {
        Ok(value)
    } else {
        Err(bad_count(what, value))
    }
}

/// A caller's `now`, to the nearest microsecond.
#[inline]
pub fn now(value: f64, unit: Unit) -> Result<Micros> {
    let rounded = unit.round(value).filter(|now| *now <= MAX_NOW);
    rounded.ok_or_else(|| bad_now(value, unit, value > 0.0))
}

#[inline]
pub(crate) fn whole_now(now: Micros) -> Result<Micros> {
    if now <= MAX_NOW {
        Ok(now)
    } else {
        Err(bad_now(now / SECOND, Unit::Seconds, true))
    }
}

/// A span that is not negative, called `what` in the error. Infinity is a span too.
pub fn duration(what: &str, value: f64, unit: Unit) -> Result<std::time::Duration> {
    unit.round(value).map(crate::time::duration).ok_or_else(|| {
        let unit = unit.name();
        let message =
            format!("invalid {what} {value}: it must be a number of {unit}, not negative");
        Error::invalid(ErrorCode::InvalidDuration, message)
    })
}

/// A window, ban or timeout, called `what` in the error.
pub(crate) fn span(what: &str, span: Micros) -> Result<Micros> {
    if (MIN_SPAN..=MAX_SPAN).contains(&span) {
        return Ok(span);
    }
    let seconds = Unit::Seconds.express(span);
    let message = format!("invalid {what} of {seconds} s: it must be from 1 ms to 10 years");
    Err(Error::invalid(ErrorCode::InvalidDuration, message))
}

/// The range of `max_memory`, in bytes.
pub(crate) const MEMORY_SIZES: std::ops::RangeInclusive<u64> = 64 << 10..=64 << 30;

fn invalid_max_memory(value: impl Display) -> Error {
    let message = format!(
        "invalid max_memory {value}: it must be from 64KiB to 64GiB; write a number of bytes, or text such as \"256MiB\""
    );
    Error::invalid(ErrorCode::InvalidOption, message)
}

pub(crate) fn max_memory(bytes: u64) -> Result<u64> {
    if MEMORY_SIZES.contains(&bytes) {
        Ok(bytes)
    } else {
        Err(invalid_max_memory(bytes))
    }
}

/// A `max_memory` such as `256MiB`, `1 gb` or `1048576`, in bytes.
pub fn parse_max_memory(text: &str) -> Result<u64> {
    let bytes = parse_size::parse_size(text.trim()).ok();
    bytes
        .filter(|bytes| MEMORY_SIZES.contains(bytes))
        .ok_or_else(|| invalid_max_memory(crate::error::quoted(text)))
}

/// The error for a call whose rule would give a key more than [`MAX_WINDOWS`] windows.
#[cold]
pub(crate) fn build_window_count_error() -> Error {
    let message = format!(
        "invalid rule: with it, the key would hold more than {MAX_WINDOWS} distinct windows; use a \
         fixed set of windows and rates, and vary only the limit"
    );
    Error::invalid(ErrorCode::InvalidRule, message)
}
