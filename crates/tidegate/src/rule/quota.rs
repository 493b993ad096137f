//! One part of a rule: how use is measured, and how much of it is allowed.

use std::fmt;

use siphasher::sip::SipHasher13;

use super::units::Span;
use super::{Calendar, Rate};
use crate::error::{Error, ErrorCode, Result};
use crate::time::{Micros, Now};
use crate::validate::{self, MAX_SPAN, MIN_SPAN};

/// About how many entries a key's log holds under a plain rule.
pub(super) const PLAIN_LOG: u64 = 100;
/// The same under the `log` modifier.
pub(super) const FINE_LOG: u64 = 10_000;

/// How use is measured. Quotas with equal specs share a key's state, whatever their limits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum AlgorithmSpec {
    Fixed(Micros),
    Calendar(Calendar),
    Log(Micros),
    Counter(Micros),
    Tokens(Rate),
    Queue(Rate),
}

impl AlgorithmSpec {
    /// A kind and two parameters that tell it from any other. Stored formats depend on them.
    fn get_signature(&self) -> [u64; 3] {
        match self {
            Self::Fixed(window) => [1, *window, 0],
            Self::Calendar(calendar) => {
                let zone = SipHasher13::new().hash(calendar.zone_name().as_bytes());
                [CALENDAR_KIND, calendar.period(), zone]
            }
            Self::Log(window) => [3, *window, 0],
            Self::Counter(window) => [4, *window, 0],
            Self::Tokens(rate) => [5, rate.period, rate.count],
            Self::Queue(rate) => [6, rate.period, rate.count],
        }
    }
}

const CALENDAR_KIND: u64 = 2;

/// The 40 bits by which a local store finds the state of an [`AlgorithmSpec`] among a key's fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SpecId(pub u64);

impl SpecId {
    /// Set in the id of every algorithm.
    const ALGORITHM: u64 = 1 << 39;
    const WALL_CLOCK: u64 = 1 << 38;

    pub fn from_signature(signature: [u64; 3]) -> Self {
        let hash = SipHasher13::new().hash(signature.map(u64::to_le_bytes).as_flattened());
        let clock = if signature[0] == CALENDAR_KIND {
            Self::WALL_CLOCK
        } else {
            0
        };
        Self(Self::ALGORITHM | clock | (hash % Self::WALL_CLOCK))
    }

    /// An id that no algorithm has.
    pub const fn reserve(number: u8) -> Self {
        Self(number as u64)
    }

    #[inline(always)]
    pub fn is_reserved(self) -> bool {
        self.0 & Self::ALGORITHM == 0
    }

    #[inline(always)]
    pub fn follows_wall_clock(self) -> bool {
        self.0 & Self::WALL_CLOCK != 0
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Quota {
    pub id: SpecId,
    pub spec: AlgorithmSpec,
    /// The limit, or a bucket's capacity.
    pub limit: u64,
    /// In a log, hits within one slice of this width merge. 1 is exact.
    pub slice: Micros,
}

impl Quota {
    fn new(limit: u64, spec: AlgorithmSpec) -> Result<Self> {
        let limit = validate::whole_count("limit", limit)?;
        Ok(Self {
            id: SpecId::from_signature(spec.get_signature()),
            spec,
            limit,
            slice: 1,
        })
    }

    pub(super) fn fixed(limit: u64, window: Micros) -> Result<Self> {
        Self::new(
            limit,
            AlgorithmSpec::Fixed(validate::span("window", window)?),
        )
    }

    pub(super) fn calendar(limit: u64, calendar: Calendar) -> Result<Self> {
        Self::new(limit, AlgorithmSpec::Calendar(calendar))
    }

    pub(super) fn counter(limit: u64, window: Micros) -> Result<Self> {
        Self::new(
            limit,
            AlgorithmSpec::Counter(validate::span("window", window)?),
        )
    }

    pub(super) fn log(limit: u64, window: Micros, entries: u64) -> Result<Self> {
        let quota = Self::new(limit, AlgorithmSpec::Log(validate::span("window", window)?))?;
        let slice = log_slice(limit, window, entries);
        Ok(Self { slice, ..quota })
    }

    pub(super) fn bucket(
        capacity: u64,
        rate: Rate,
        spec: fn(Rate) -> AlgorithmSpec,
    ) -> Result<Self> {
        let quota = Self::new(validate::whole_count("capacity", capacity)?, spec(rate))?;
        let allowed = rate.drained_in(MIN_SPAN)..=rate.drained_in(MAX_SPAN);
        if capacity > 0 && !allowed.contains(&rate.level_of(capacity)) {
            let seconds = capacity as f64 / rate.per_second_value();
            let message = format!(
                "a bucket of {capacity} at {rate} refills in {seconds} s: \
                 that must take from 1 ms to 10 years"
            );
            return Err(Error::invalid(ErrorCode::InvalidRule, message));
        }
        Ok(quota)
    }

    #[inline(always)]
    pub fn is_queue(&self) -> bool {
        matches!(self.spec, AlgorithmSpec::Queue(_))
    }

    /// The reading in `now` of the clock that this quota follows.
    pub fn select_time(&self, now: Now) -> Micros {
        match self.spec {
            AlgorithmSpec::Calendar(_) => now.wall,
            _ => now.monotonic,
        }
    }

    /// Converts `time` to a clock that is `skew` ahead. A window's boundary stays a boundary.
    pub fn shift_time(&self, time: Micros, skew: i64) -> Micros {
        time.saturating_add_signed(match self.spec {
            AlgorithmSpec::Calendar(_) => 0,
            AlgorithmSpec::Fixed(window) | AlgorithmSpec::Counter(window) => {
                let window_count = (skew.unsigned_abs() + window / 2) / window;
                skew.signum() * (window_count * window) as i64
            }
            _ => skew,
        })
    }

    /// The span over which the limit holds; for a bucket, its time to refill.
    #[inline(always)]
    pub fn window(&self) -> Micros {
        match &self.spec {
            AlgorithmSpec::Fixed(window)
            | AlgorithmSpec::Log(window)
            | AlgorithmSpec::Counter(window) => *window,
            AlgorithmSpec::Calendar(calendar) => calendar.period(),
            AlgorithmSpec::Tokens(rate) | AlgorithmSpec::Queue(rate) => {
                rate.time_to_drain(rate.level_of(self.limit))
            }
        }
    }
}

fn log_slice(limit: u64, window: Micros, entries: u64) -> Micros {
    if limit <= entries {
        1
    } else {
        window.div_ceil(entries)
    }
}

/// Part of stored names, so the format is fixed.
impl fmt::Display for AlgorithmSpec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(window) => write!(out, "{} fixed", Span(*window)),
            Self::Calendar(calendar) => {
                let period = Span(calendar.period());
                write!(out, "{period} calendar {}", calendar.zone_name())
            }
            Self::Log(window) => Span(*window).fmt(out),
            Self::Counter(window) => write!(out, "{} counter", Span(*window)),
            Self::Tokens(rate) => write!(out, "{rate} burst"),
            Self::Queue(rate) => write!(out, "{rate} queue"),
        }
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (limit, window) = (self.limit, Span(self.window()));
        match &self.spec {
            AlgorithmSpec::Fixed(_) => write!(out, "{limit}/{window} fixed"),
            AlgorithmSpec::Calendar(calendar) => {
                write!(out, "{limit}/{window} calendar {}", calendar.zone_name())
            }
            AlgorithmSpec::Log(_) if self.slice == log_slice(limit, window.0, PLAIN_LOG) => {
                write!(out, "{limit}/{window}")
            }
            AlgorithmSpec::Log(_) => write!(out, "{limit}/{window} log"),
            AlgorithmSpec::Counter(_) => write!(out, "{limit}/{window} counter"),
            AlgorithmSpec::Tokens(rate) => write!(out, "{rate} burst {limit}"),
            AlgorithmSpec::Queue(rate) => write!(out, "{rate} queue {limit}"),
        }
    }
}
